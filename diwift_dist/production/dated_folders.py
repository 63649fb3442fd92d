"""Folders named by a time and a key, such as 2027-01-04T020003Z-6d65285e8b4f09c1."""

import re
from datetime import UTC, datetime, timedelta

from diwift_dist.storage import Location

_FORMAT = "%Y-%m-%dT%H%M%SZ"


def dated_folders(parent: Location) -> list[Location]:
    """Oldest first."""
    return [entry for entry in parent.children() if re.fullmatch(r"\d{4}-\d\d-\d\dT\d{6}Z-[0-9a-f]+", entry.name)]


def time_of(name: str) -> datetime:
    return datetime.strptime(name.rpartition("-")[0], _FORMAT).replace(tzinfo=UTC)


def next_name(parent: Location, key: str) -> str:
    """A name that sorts after all others in `parent`, even within one second or after the clock is put back."""
    after = [time_of(folder.name) + timedelta(seconds=1) for folder in dated_folders(parent)[-1:]]
    return f"{max([datetime.now(UTC), *after]):{_FORMAT}}-{key}"
