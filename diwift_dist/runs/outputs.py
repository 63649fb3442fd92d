"""The guard that every command passes its output through: nothing that is read may be written over."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from os.path import normpath
from pathlib import Path
from typing import Any

from diwift_dist.config import Settings
from diwift_dist.config.data import database_file, engine_of
from diwift_dist.errors import InputError
from diwift_dist.runs.folder import CONFIG, METRICS, MODEL, MODEL_MANIFEST, REPORT, STAGES, is_run_folder, read_config
from diwift_dist.runs.registry import BASELINE, LOG, PROFILE, RUNS, STATE, VERDICT, is_registry, resolve_run
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.ingest.fingerprint import fingerprint_table

Inputs = Iterable[str | Location | None]

_RUN_FILES = (MODEL, METRICS, REPORT, CONFIG, STAGES, "logs", ".diwift-checkpoints", VERDICT, PROFILE, BASELINE)
_STUDY_FILES = ("compare.csv", "compare.png", "tradeoff.json", "tradeoff.png", "front.json", "front.png", "rfe.json")
"""What other commands write beside a run's files."""


def check_output_file(out: Location, inputs: Inputs = (), model: Location | None = None) -> None:
    """Refuse a file that would replace an input, join a folder of inputs, or replace part of a saved run.

    `model` is the run, registry or model folder that the command reads. The tables that it was trained on count as
    inputs too.
    """
    with storage_errors(f"write {out}"):
        for source in _locations(inputs):
            if _holds(source, out):
                raise InputError(f"The output {out} would overwrite or join the input {source}; choose another place")
        if model is not None and _trained_on(resolve_run(model), out):
            raise InputError(
                f"The output {out} would overwrite or join one of the input tables of {model}; choose another place"
            )
        if owner := _owner(out, registry_runs=False):
            raise InputError(f"The output {out} would overwrite or join the files of {owner}; choose another place")


def check_output_folder(out: Location, inputs: Inputs = ()) -> None:
    """Refuse a run folder whose files would replace or join an input, or hide the model that `load` finds there."""
    with storage_errors(f"write {out}"):
        if is_registry(out):
            raise InputError(
                f"--out {out} is the home of a schedule, whose model changes only by promotion; choose another --out"
            )
        if (out / MODEL_MANIFEST).exists():
            raise InputError(f"--out {out} holds a saved model, which a run there would hide; choose another --out")
        if owner := _owner(out, registry_runs=True):
            raise InputError(f"--out {out} lies among the files of {owner}; choose another --out")
    check_folder_spares_inputs(out, (*_RUN_FILES, *_STUDY_FILES), inputs)


def check_folder_spares_inputs(out: Location, written: Iterable[str], inputs: Inputs) -> None:
    """Refuse a folder that lies inside an input, or in which an input lies under one of the `written` names."""
    places = [out / name for name in written]
    with storage_errors(f"write {out}"):
        for source in _locations(inputs):
            if _holds(source, out):
                raise InputError(f"{out} is inside the table {source}, so a later run would read this one's files")
            for place in places:
                if _holds(place, source):
                    raise InputError(f"Writing {place} would overwrite the input {source}; choose another place")


def input_files(settings: Settings) -> list[str]:
    """Every table and list that these settings tell a command to read."""
    return _input_files(settings.model_dump(mode="json"))


def _input_files(settings: Mapping[str, Any]) -> list[str]:
    data = settings["data"]
    names = data["names"] if len(data["names"]) == 1 else []  # one name may be a file that lists them
    others = [data["valid"], data["test"], *names, settings["selection"].get("costs")]
    others.append(settings.get("review", {}).get("reason_codes"))
    paths = [database_file(path) if engine_of(path) else path for path in (*data["tables"], *others)]
    return [str(path) for path in paths if isinstance(path, str | Path)]


def _locations(inputs: Inputs) -> list[Location]:
    return [location for location in (Location.of(path) for path in inputs if path) if location.exists()]


def _holds(outer: Location, inner: Location) -> bool:
    """Whether `inner` is `outer` or lies below it, however either is spelled or linked."""
    if not (outer.is_local and inner.is_local):
        schemes = {location.uri.partition("://")[0] for location in (outer, inner)}
        return len(schemes) == 1 and f"{inner.path}/".startswith(f"{outer.path}/")
    container, target = Path(outer.path), Path(inner.path).resolve()
    if not container.exists():
        return False
    above = (target, *target.parents, *Path(normpath(inner.path)).parents)
    if any(place.exists() and place.samefile(container) for place in above):
        return True
    return target.is_file() and any(entry.is_file() and entry.samefile(target) for entry in container.rglob("*"))


def _trained_on(run: Location, out: Location) -> bool:
    """Whether `out` is, or lies in, an input of the run in this folder or in the one above."""
    for folder in (run, *(parent for parent, name in _ancestors(run) if name == MODEL)):
        with suppress(InputError):
            config = read_config(folder)
            break
    else:
        return False
    # A relative path started where the run did. If the project has moved since, that is a folder above the run.
    bases = [config.get("working_directory", "."), ".", *(parent.path for parent, _ in _ancestors(folder))]
    for path in _input_files(config["settings"]):
        places = [path] if "://" in path else [str(Path(base, Path(path).expanduser())) for base in bases]
        if any(_holds(Location.of(place), out) for place in places):
            return True
    if not out.exists() or out.is_folder():
        return False
    size = out.filesystem.get_file_info(out.path).size
    recorded = [table for part in config["inputs"].values() for table in (part if isinstance(part, list) else [part])]
    hashes = {table["sha256"] for table in recorded if table["bytes"] == size}
    # The first release hashed a large file in one piece.
    return bool(hashes) and (fingerprint_table(out)["sha256"] in hashes or out.checksum() in hashes)


def _owner(place: Location, registry_runs: bool) -> Location | None:
    """The saved run, model or registry to whose own files `place` belongs. Other names in their folders are free."""
    registry_files = (STATE, LOG, RUNS) if registry_runs else (STATE, LOG)
    for folder, name in _ancestors(place):
        of_model = name in (MODEL_MANIFEST, "estimator.json") or name.startswith("weights-")
        if (
            (name in _RUN_FILES and is_run_folder(folder))
            or (name in registry_files and is_registry(folder))
            or (of_model and (folder / MODEL_MANIFEST).exists())
        ):
            return folder
    return None


def _ancestors(place: Location) -> Iterator[tuple[Location, str]]:
    """Each folder above `place`, nearest first, with the name in it that leads to `place`."""
    place = Location(str(Path(place.path).resolve())) if place.is_local else place
    while place.parent != place:
        yield place.parent, place.name
        place = place.parent
