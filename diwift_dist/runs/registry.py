"""A model registry, which users know as a schedule's home: dated runs, and one file that says which is current."""

from pydantic import BaseModel, ConfigDict, ValidationError

from diwift_dist.errors import InputError
from diwift_dist.storage import Location, storage_errors

FORMAT_VERSION = 1
STATE, LOG, RUNS, SCORES = "current.json", "history.jsonl", "runs", "scores"
VERDICT, PROFILE, BASELINE = "verdict.json", "profile.json", "baseline.json"
"""What a registry adds to each run folder."""
_FORMAT = "diwift-home"


class DamagedStateError(InputError):
    """A registry whose state file is lost or cannot be read."""


class RegistryState(BaseModel):
    """All of a registry's state, in one file, so that one write moves it. Runs are named by their folders."""

    model_config = ConfigDict(frozen=True)

    run: str | None = None
    """The current run."""
    earlier: list[str] = []
    """The runs that were current before, oldest first."""
    judged: list[str] = []
    """The runs on the latest data that have met the gates, whether or not they passed."""
    unfinished: str | None = None

    @classmethod
    def read(cls, home: Location) -> "RegistryState":
        if not (home / STATE).exists():
            return cls()
        try:
            with storage_errors(f"read {home / STATE}"):
                saved = (home / STATE).read_json()
            newer = saved["format_version"] > FORMAT_VERSION
            if saved["format"] == _FORMAT and not newer and {"run", "earlier"} <= saved.keys():
                return cls.model_validate(saved)
        except (ValueError, KeyError, TypeError, ValidationError):
            newer = False
        if newer:
            raise InputError(f"{home / STATE} was written by a newer diwift-dist; upgrade")
        raise DamagedStateError(f"{home / STATE} is damaged; repair it with `diwift rollback {home} --to RUN`")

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
