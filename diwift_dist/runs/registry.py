"""A model registry, which users know as a schedule's home: dated runs, and one file that says which is current."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from diwift_dist.errors import InputError
from diwift_dist.storage import Location, storage_errors

FORMAT_VERSION = 1
STATE, LOG, RUNS, SCORES = "current.json", "history.jsonl", "runs", "scores"
VERDICT, PROFILE, BASELINE = "verdict.json", "profile.json", "baseline.json"
"""What a registry adds to each run folder."""
KEY_LENGTH = 8
"""A run's name ends in a key of this length for what was asked, then one for the data."""
_FORMAT = "diwift-home"

Action = Literal["promoted", "held", "rejected", "approved", "declined", "overrode", "rolled back", "restored"]
"""The first three are verdicts of the gates. A person approves or declines a held run, overrides a rejection, rolls
back one promotion, or restores a run by name."""


class DamagedStateError(InputError):
    """A registry whose state file is lost or cannot be read."""


class Event(BaseModel):
    """One entry of a registry's log. `run` is the run acted on, and `number` counts the entries from 1."""

    number: int
    time: datetime
    by: str
    action: Action
    run: str
    current_before: str | None
    reason: str


class RegistryState(BaseModel):
    """All of a registry's state, in one file, so that one write moves it. Runs are named by their folders."""

    run: str | None = None
    """The current run."""
    earlier: list[str] = []
    """The runs that were current before, oldest first."""
    judged: list[str] = []
    """The runs on the latest data that have met the gates, whether or not they passed."""
    unfinished: str | None = None
    held: str | None = None
    """The run that passed the gates against the current one, and waits for a person."""
    accepted: list[str] = []
    """The runs that a person made current whatever the gates said. Each sets a new standard for those after it."""
    last_event: Event | None = None

    def after(self, action: Action, run: str) -> "RegistryState":
        """The state that follows from an action on a run."""
        state = self.model_copy()
        if action in ("promoted", "held", "rejected"):
            state.judged = [*(other for other in self.judged if other[-KEY_LENGTH:] == run[-KEY_LENGTH:]), run]
            state.unfinished = None
        if action != "rejected":
            state.held = run if action == "held" else None
        if action not in ("held", "rejected", "declined"):
            replaced = self.earlier if action == "rolled back" else [*self.earlier, self.run]
            state.run, state.earlier = run, [name for name in replaced if name and name != run]
        if action in ("overrode", "restored"):
            state.accepted = [*(name for name in self.accepted if name != run), run]
        return state

    @classmethod
    def read(cls, home: Location) -> "RegistryState":
        repair = f"repair it with `diwift rollback {home} --to RUN`; `diwift history` lists the runs"
        if not (home / STATE).exists():
            runs = (home / RUNS).children() if (home / RUNS).is_folder() else []
            if any(run.is_folder() and (run / VERDICT).exists() for run in runs):
                raise DamagedStateError(f"{home / STATE} is missing; {repair}")
            return cls()
        try:
            with storage_errors(f"read {home / STATE}"):
                saved = (home / STATE).read_json()
            newer = saved["format_version"] > FORMAT_VERSION
            if saved["format"] == _FORMAT and not newer and {"run", "earlier"} <= saved.keys():
                return cls.model_validate(saved)
        except (ValueError, KeyError, TypeError):
            newer = False
        if newer:
            raise InputError(f"{home / STATE} was written by a newer diwift-dist; upgrade")
        raise DamagedStateError(f"{home / STATE} is damaged; {repair}")

    def write(self, home: Location) -> None:
        header = {"format": _FORMAT, "format_version": FORMAT_VERSION}
        (home / STATE).write_json(header | self.model_dump(mode="json"))


def is_registry(folder: Location) -> bool:
    return (folder / RUNS).exists() and ((folder / STATE).exists() or (folder / LOG).exists())


def current_run(home: Location) -> Location:
    run = RegistryState.read(home).run
    if run is None:
        raise InputError(f"{home} has no current model: no retraining into it has been promoted yet")
    return home / RUNS / run


def resolve_run(folder: Location) -> Location:
    """A registry's current run; any other folder is itself."""
    return current_run(folder) if is_registry(folder) else folder
