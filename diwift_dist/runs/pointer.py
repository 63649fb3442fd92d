"""A home: dated runs, and one file that says which of them is current."""

from dataclasses import asdict, dataclass, field

from diwift_dist.errors import InputError
from diwift_dist.storage import Location

FORMAT_VERSION = 1
POINTER, RUNS = "current.json", "runs"
_FORMAT = "diwift-home"


@dataclass(frozen=True)
class Pointer:
    """All of a home's state, in one file, so that one write moves it."""

    run: str | None = None
    earlier: list[str] = field(default_factory=list)
    """The runs that were current before, oldest first."""
    judged: list[str] = field(default_factory=list)
    """The runs on the latest data that have met the gates, whether or not they passed."""
    unfinished: str | None = None

    @classmethod
    def read(cls, home: Location) -> "Pointer":
        if not (home / POINTER).exists():
            return cls()
        try:
            state = (home / POINTER).read_json()
            if state["format"] == _FORMAT and state["format_version"] <= FORMAT_VERSION:
                return cls(state["run"], state["earlier"], state["judged"], state["unfinished"])
        except (ValueError, KeyError, TypeError):
            pass
        raise InputError(f"{home / POINTER} is damaged, or was not written by this version of diwift-dist")

    def write(self, home: Location) -> None:
        (home / POINTER).write_json({"format": _FORMAT, "format_version": FORMAT_VERSION, **asdict(self)})


def current_run(home: Location) -> Location:
    run = Pointer.read(home).run
    if run is None:
        raise InputError(f"{home} has no current model: no retraining into it has passed its gates yet")
    return home / RUNS / run


def follow_pointer(folder: Location) -> Location:
    """A home's current run; any other folder is itself."""
    return current_run(folder) if (folder / POINTER).exists() and (folder / RUNS).exists() else folder
