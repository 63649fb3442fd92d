"""Whether a table is still the same: stamps of its open files, and a hash of its content that survives a move."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.executor import Executor, Result, SerialExecutor
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Fingerprint
from diwift_dist.tables.io.files import Listed, list_files
from diwift_dist.tables.io.reader import reading

CHUNK_BYTES = 64 << 20
_READ_BYTES = 8 << 20
_Context = dict[str, str | None] | str  # what a file's folders or its Delta table's log add to its bytes


@dataclass(frozen=True)
class Stamp:
    """What a filesystem tells of a file without reading it."""

    location: Location
    size: int
    changed: int | None  # in nanoseconds

    @classmethod
    def of(cls, location: Location) -> "Stamp":
        with reading(location):
            if location.is_local:  # a copy may keep the time of modification, but never the time of change
                status = os.stat(location.path)
                return cls(location, status.st_size, status.st_ctime_ns)
            info = location.filesystem.get_file_info(location.path)
            return cls(location, info.size, info.mtime_ns)

    def is_readable_here(self) -> bool:
        """Whether this process can open the very same file."""
        try:
            self.location.filesystem.open_input_file(self.location.path).close()
            return Stamp.of(self.location) == self
        except (OSError, DiwiftError):
            return False


class Watch:
    """Notes the files of some tables now, so that a change to any of them can be refused later."""

    def __init__(self, tables: Iterable[str | Location]) -> None:
        self._stamps = {table: _stamps(table) for table in tables}

    def refuse_change(self) -> None:
        for table, before in self._stamps.items():
            try:
                same = _stamps(table) == before
            except InputError:  # it has been removed
                same = False
            if not same:
                raise InputError(f"{table} changed while it was being read; run again once it is complete") from None

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """A change is also reported in place of an error, as it is the likelier cause."""
        try:
            yield
        except InputError:
            self.refuse_change()
            raise
        self.refuse_change()


def _stamps(table: str | Location) -> list[tuple[Stamp, _Context]]:
    return [(Stamp.of(file.location), _context(file)) for file in list_files(table)]


def _context(file: Listed) -> _Context:
    return file.view.digest if file.view else file.partition


class FileJob(Protocol):
    @property
    def stamp(self) -> Stamp | None:
        """Of the file that the job reads, as the driver saw it; None if the job carries its rows."""


Job = TypeVar("Job", bound=FileJob)


def map_where_readable(
    executor: Executor, function: Callable[[Job], Result], jobs: Sequence[Job]
) -> list[Result | None]:
    """None for each job whose worker cannot read its file: a path on the driver's own disk, say, or one that takes
    the driver's credentials. The caller then reads that part itself."""
    return executor.map(partial(_if_readable, function), jobs)


def _if_readable(function: Callable[[Job], Result], job: Job) -> Result | None:
    return function(job) if job.stamp is None or job.stamp.is_readable_here() else None


@dataclass(frozen=True)
class _Chunk:
    stamp: Stamp
    start: int
    end: int
    context: _Context


def fingerprint_table(path: str | Location, executor: Executor | None = None) -> Fingerprint:
    """The SHA-256 of a file of one chunk; of a larger file or a folder, that of the list of its chunks' hashes."""
    files = _stamps(path)
    size = sum(stamp.size for stamp, _ in files)
    chunks = [
        _Chunk(stamp, start, min(start + CHUNK_BYTES, stamp.size), context)
        for stamp, context in files
        for start in range(0, max(stamp.size, 1), CHUNK_BYTES)
    ]
    found = map_where_readable(executor if executor and size > CHUNK_BYTES else SerialExecutor(), _hash, chunks)
    hashes = [digest or _hash(chunk) for digest, chunk in zip(found, chunks, strict=True)]
    if len(chunks) == 1 and not chunks[0].context:
        return Fingerprint(sha256=hashes[0], bytes=size)
    listing = json.dumps([[chunk.start, chunk.context, digest] for chunk, digest in zip(chunks, hashes, strict=True)])
    return Fingerprint(sha256=hashlib.sha256(listing.encode()).hexdigest(), bytes=size)


def _hash(chunk: _Chunk) -> str:
    location, digest = chunk.stamp.location, hashlib.sha256()
    with reading(location), location.filesystem.open_input_file(location.path) as source:
        for start in range(chunk.start, chunk.end, _READ_BYTES):
            digest.update(source.read_at(min(_READ_BYTES, chunk.end - start), start))
    return digest.hexdigest()
