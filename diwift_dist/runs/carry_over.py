"""What a run takes from its `--previous` run: that run's safeguards, and no other setting."""

import json
import shlex
from contextlib import suppress
from typing import Any

from diwift_dist.config import Settings
from diwift_dist.config.flags import as_flag, flattened
from diwift_dist.config.run import known_positive
from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.model.format import format_of, load_model, load_with_estimator
from diwift_dist.runs.folder import CONFIG, METRICS, MODEL, read_config
from diwift_dist.runs.registry import resolve_run
from diwift_dist.storage import Location
from diwift_dist.tables.ingest.plan import make_plan
from diwift_dist.tables.ingest.splits import DROPPED

_EXPECTED_TO_CHANGE = ("seed", "workers", "device", "engine", "stability", "tuning")
_FILES = ("tables", "valid", "test", "query", "valid_query", "test_query")
_FILE_FORMAT = ("header", "names", "decimal", "date_order", "timezone", "first_year", "encoding", "sheet")
_DESCRIBES_THE_FILES = {f"data.{name}" for name in (*_FILES, *_FILE_FORMAT)}
_THRESHOLD = ("false_positive_cost", "false_negative_cost", "alert_budget")


def safeguards(settings: Settings) -> dict[str, Any]:
    """The previous run's settings that must not lapse by being forgotten, by dotted key.

    They are the columns kept from the model, the directions, the positive class and the threshold. Left out is whatever
    cannot apply: a column that is gone or has a new role, the decisions of another target, and those for which
    an older version guessed the positive class.
    """
    if settings.stability.previous is None:
        return {}
    try:
        folder = resolve_run(Location.of(settings.stability.previous))
        run = _configured_run(folder)
        previous = _settings_of_run(run) if run else _settings_of_model(folder, settings)
        positive = known_positive(load_model(folder).encoder.classes, previous.decision)
        plan = make_plan(settings.data)
    except DiwiftError:
        return {}  # the run's own checks name the fault
    free = set(plan.roles.features) - {*settings.reading_stakes().selection.always, *settings.selection.monotone}
    free -= {*plan.data.categorical, *plan.data.numeric, *plan.data.dates, *plan.data.text}
    carried: dict[str, Any] = {
        "data.drop": [name for name in previous.data.drop if name in free],
        "data.audit_columns": [name for name in previous.data.audit_columns if name in free],
    }
    if positive is not None and (previous.data.target, previous.data.task) == (
        settings.data.target,
        settings.data.task,
    ):
        names = ("positive",) if settings.decision.sets_threshold else ("positive", *_THRESHOLD)
        carried |= {f"decision.{name}": getattr(previous.decision, name) for name in names}
        if previous.selection.objective == settings.selection.objective:
            flip = -1 if positive == 0 and format_of(folder) < 3 else 1  # directions then bound the second class
            directions = {name: flip * sign for name, sign in previous.selection.monotone.items() if name in free}
            carried["selection.monotone"] = directions
            confirmed = [name for name in previous.selection.confirmed_directions if name in directions]
            carried["selection.confirmed_directions"] = confirmed
    return {key: value for key, value in carried.items() if value}


def holds_out_the_same_rows(settings: Settings) -> bool:
    """Whether the previous run split by the same id or time column, and never trained on its validation rows."""
    run = settings.stability.previous and _configured_run(resolve_run(Location.of(settings.stability.previous)))
    if not run:
        return False
    before, now = ((each.data.id_column, each.data.time_column) for each in (_settings_of_run(run), settings))
    with suppress(FileNotFoundError):
        if "refit" in (run / METRICS).read_json():
            return False
    return any(now) and before == now


def previous_warnings(settings: Settings) -> list[str]:
    """A sentence for each setting that differs from the previous run's, with the flags that carry it over."""
    if settings.stability.previous is None:
        return []
    folder = resolve_run(Location.of(settings.stability.previous))
    if not (run := _configured_run(folder)):
        return _differences(_settings_of_model(folder, settings), settings) + _lost_threshold(folder, settings)
    warnings = _differences(_settings_of_run(run), settings)
    everything = shlex.join(["--config", str(run / CONFIG)])
    return [*warnings, f"To start from all of the previous run's settings, add {everything}"] if warnings else []


def _configured_run(folder: Location) -> Location | None:
    """The run folder that this is, or is the model of, if its settings can be read."""
    for run in (folder, *([folder.parent] if folder.name == MODEL else [])):
        with suppress(InputError):
            _settings_of_run(run)
            return run
    return None


def _settings_of_run(run: Location) -> Settings:
    return Settings().updated(read_config(run)["settings"])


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


def _settings_of_model(folder: Location, settings: Settings) -> Settings:
    """A saved model has no config, but knows its dropped columns and any estimator's parameters."""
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
    return previous


def _lost_threshold(folder: Location, settings: Settings) -> list[str]:
    model = load_model(folder)
    if not model.has_threshold or settings.decision.sets_threshold:
        return []
    threshold = "that follows the stake" if model.threshold is None else f"of {model.threshold:.3g}"
    return [
        f"The previous model decides at a threshold {threshold}, and this one at the likelier class. "
        "To carry it over, give its --false-positive-cost and --false-negative-cost, or its --alert-budget"
    ]


def _same(old: object, new: object) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return {*map(str, old)} == {*map(str, new)}
    return old == new


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(repr, value)) or "empty"
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)
