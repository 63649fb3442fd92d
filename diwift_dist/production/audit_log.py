"""Who changed a registry, when and why: one line of JSON for each event, in a file that is only appended to."""

import getpass
import os
import socket
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from diwift_dist.runs.registry import LOG, Event
from diwift_dist.storage import Location, storage_errors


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
