"""What a run with `--previous` does not inherit. It starts from that run's model, and takes none of its settings."""

import json
import shlex
from contextlib import suppress

from diwift_dist.config import Settings
from diwift_dist.config.flags import as_flag, flattened
from diwift_dist.errors import InputError
from diwift_dist.runs.folder import CONFIG, MODEL, read_config
from diwift_dist.runs.model_format import load_with_estimator
from diwift_dist.runs.registry import resolve_run
from diwift_dist.storage import Location
from diwift_dist.tables.ingest.roles import DROPPED

_EXPECTED_TO_CHANGE = ("seed", "workers", "device", "engine", "stability", "tuning")
_FILES = ("tables", "valid", "test")
_FILE_FORMAT = ("header", "names", "decimal", "date_order", "timezone", "first_year", "encoding", "sheet")
_DESCRIBES_THE_FILES = {f"data.{name}" for name in (*_FILES, *_FILE_FORMAT)}


def previous_warnings(settings: Settings) -> list[str]:
    """A sentence for each setting that differs from the previous run's, with the flags that carry it over."""
    if settings.stability.previous is None:
        return []
    folder = resolve_run(Location.of(settings.stability.previous))
    for run in (folder, *([folder.parent] if folder.name == MODEL else [])):
        with suppress(InputError):
            warnings = _differences(Settings().updated(read_config(run)["settings"]), settings)
            everything = shlex.join(["--config", str(run / CONFIG)])
            return (
                [*warnings, f"To start from all of the previous run's settings, add {everything}"] if warnings else []
            )
    return _differences_from_model(folder, settings)


def _differences(previous: Settings, settings: Settings) -> list[str]:
    before, now, defaults = flattened(previous), flattened(settings), flattened(Settings())
    warnings = []
    for key, old in before.items():
        new = now[key]
        if key in _DESCRIBES_THE_FILES or key.partition(".")[0] in _EXPECTED_TO_CHANGE or _same(old, new):
            continue
        change = f"{key} was {_shown(old)} in the previous run, and is {_shown(new)} in this one"
        if key == "data.drop" and (back := [name for name in old if name not in new]):
            change += f", so {_shown(back)} can be read again"
        remedy = "leave it out" if old == defaults[key] else f"give {shlex.join(as_flag(key, old))}"
        warnings.append(f"{change}. To carry it over, {remedy}")
    return warnings


def _differences_from_model(folder: Location, settings: Settings) -> list[str]:
    """A saved model has no config, but knows its dropped columns, its threshold and any estimator's parameters."""
    (model, estimator), keys = load_with_estimator(folder), flattened(settings)
    dropped = [name for name, why in model.encoder.set_aside.items() if why == DROPPED]
    known = {"data.drop": dropped or settings.data.drop, "selection.objective": model.objective}
    if estimator is not None:
        parameters = estimator["parameters"]
        known |= {key: parameters[name] for key in keys if (name := key.rpartition(".")[2]) in parameters}
        known |= parameters.get("settings") or {}
    previous = settings
    for key, value in known.items():
        with suppress(InputError):  # a parameter that is not spelled as its setting is
            previous = previous.updated({key: value})
    warnings = _differences(previous, settings)
    if model.threshold is not None and not settings.decision.sets_threshold:
        warnings.append(
            f"The previous model decides at a threshold of {model.threshold:.3g}, and this one at the likelier class. "
            "To carry it over, give its --false-positive-cost and --false-negative-cost, or its --alert-budget"
        )
    return warnings


def _same(old: object, new: object) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return {*map(str, old)} == {*map(str, new)}
    return old == new


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(repr, value)) or "empty"
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)
