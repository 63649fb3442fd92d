"""What a registry records: each run's verdict, and the log of who changed it, when and why."""

import getpass
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from typing_extensions import TypedDict

from diwift_dist.errors import InputError
from diwift_dist.runs.registry import LOG, VERDICT, Event
from diwift_dist.storage import Location, storage_errors


class Figures(TypedDict, total=False):
    """On the new run's test rows. `current_` marks the current model's, and `promoted_` those that it had then."""

    rows: int
    auc: float | None
    current_auc: float | None
    promoted_auc: float | None
    r2: float | None
    current_r2: float | None
    promoted_r2: float | None
    d2: float | None
    current_d2: float | None
    promoted_d2: float | None
    rmse: float | None
    current_rmse: float | None
    mae: float | None
    current_mae: float | None
    cost_per_row: float | None
    current_cost_per_row: float | None
    total_cost: float | None
    current_total_cost: float | None
    decision_change: float
    stability: float | None
    share_of_rows_changed: float
    columns_came: list[str]
    columns_went: list[str]


class Verdict(BaseModel):
    """outcome: "held" passed and waits for a person; "unchanged" trained nothing, and names the earlier run."""

    model_config = ConfigDict(frozen=True)

    format_version: int = 1
    outcome: Literal["promoted", "held", "rejected", "unchanged"]
    run: str
    compared_with: str | None = None
    reasons: list[str]
    warnings: list[str] = []
    figures: Figures = {}

    @classmethod
    def read(cls, run: Location) -> "Verdict":
        try:
            with storage_errors(f"read {run / VERDICT}"):
                return cls.model_validate_json((run / VERDICT).read_bytes())
        except ValidationError:
            raise InputError(f"{run / VERDICT} is damaged") from None

    def write(self, run: Location) -> None:
        (run / VERDICT).write_json(self.model_dump(mode="json"))


def this_user() -> str:
    """As user@host. A container's user may have a number and no name."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def read_log(home: Location) -> list[Event]:
    """Oldest first. A line that cannot be read is left out, which shows as a gap in the events' numbers."""
    events = []
    for line in _content(home).splitlines():
        with suppress(ValidationError):
            events.append(Event.model_validate_json(line))
    return events


def append(home: Location, event: Event) -> None:
    """Add the event unless it is the last already. The caller holds the registry's lock."""
    content, line = _content(home), event.model_dump_json().encode() + b"\n"
    if event in read_log(home)[-1:]:
        return
    if content and not content.endswith(b"\n"):  # a write was cut short
        line = b"\n" + line
    if not home.is_local:  # an object cannot grow, so it is replaced by itself and one more line
        (home / LOG).write_bytes(content + line)
        return
    with storage_errors(f"write {home / LOG}"), Path((home / LOG).path).open("ab") as file:
        file.write(line)
        file.flush()
        os.fsync(file.fileno())


def _content(home: Location) -> bytes:
    with storage_errors(f"read {home / LOG}"):
        return (home / LOG).read_bytes() if (home / LOG).exists() else b""
