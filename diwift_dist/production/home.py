"""Changes to a home's pointer. Each is one atomic write, under a lock that is held only for that write."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from diwift_dist.errors import InputError
from diwift_dist.runs.folder import holds_model
from diwift_dist.runs.lock import hold
from diwift_dist.runs.registry import RUNS, STATE, RegistryState
from diwift_dist.storage import Location, storage_errors

VERDICT = "verdict.json"


def dated_name(key: str) -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H%M%SZ}-{key}"


def dated_folders(parent: Location) -> list[Location]:
    """Those that `dated_name` named, oldest first."""
    return [entry for entry in parent.children() if re.fullmatch(r"[\d-]{10}T\d{6}Z-[0-9a-f]+", entry.name)]


def update_pointer(home: Location, change: Callable[[RegistryState], RegistryState]) -> RegistryState:
    with storage_errors(f"update {home}"), hold(home):
        pointer = change(RegistryState.read(home))
        pointer.write(home)
    return pointer


def with_current(pointer: RegistryState, run: str) -> RegistryState:
    earlier = [name for name in (*pointer.earlier, pointer.run) if name and name != run]
    return pointer.model_copy(update={"run": run, "earlier": earlier})


def roll_back(home: Location, to: str | None = None) -> str:
    """Make the model before the current one current again; or a named run, even one that failed its gates."""
    _read_existing(home)

    def change(pointer: RegistryState) -> RegistryState:
        if to is None and not pointer.earlier:
            raise InputError(f"{home} has no earlier model to go back to")
        run = pointer.earlier[-1] if to is None else to
        if run == pointer.unfinished or run not in [entry.name for entry in dated_folders(home / RUNS)]:
            raise InputError(f"{home / RUNS} has no finished run called {run!r}")
        _require_loadable(home / RUNS / run)
        return (
            pointer.model_copy(update={"run": run, "earlier": pointer.earlier[:-1]})
            if to is None
            else with_current(pointer, run)
        )

    return str(update_pointer(home, change).run)


def describe_runs(home: Location) -> list[str]:
    """A line for each run, oldest first."""
    pointer, lines = _read_existing(home), []
    for run in dated_folders(home / RUNS):
        verdict = (run / VERDICT).read_json() if (run / VERDICT).exists() else {"outcome": "unfinished", "reasons": []}
        mark = "current" if run.name == pointer.run else ""
        lines.append(f"{mark:7}  {run.name}  {verdict['outcome']}  {' '.join(verdict['reasons'])}".rstrip())
    return lines


def _read_existing(home: Location) -> RegistryState:
    if not (home / STATE).exists():
        raise InputError(f"{home} has no {STATE}, so no schedule has retrained into it")
    return RegistryState.read(home)


def _require_loadable(run: Location) -> None:
    if not holds_model(run):
        raise InputError(f"{run} holds no finished model")
    from diwift_dist.runs.model_format import load_model

    load_model(run)
