"""A table in parts, which are blocks of files or frames in memory, and the scratch files that carry them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.seeds import derive_seed
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.ingest.splits import Roles
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.kinds import Column, ColumnKind
from diwift_dist.tables.text import as_array, as_text, quoted


class Stored(Protocol):
    def read(self, names: Collection[str] | None = None) -> Block:
        """The block, with at least those of the named columns that it has; by default, with all."""


@dataclass(frozen=True)
class Part:
    """Consecutive rows of one source, not yet parsed. Each pass of the ingest has a job for each part."""

    stored: Stored
    index: int
    source: int  # which file or frame
    split: int  # that source's split; rows of TRAIN may still go to the other splits
    first_id: int
    rows: int
    whole: bool = False  # a frame, which is one part however long it is
    copies: NDArray[np.bool_] | None = None  # the rows that are left out for being copies of others

    @property
    def ids(self) -> NDArray[np.int64]:
        return self.first_id + np.arange(self.rows)

    def seed(self, seed: int, purpose: str) -> int:
        return derive_seed(seed, purpose) if self.whole else derive_seed(seed, purpose, self.index)


class Table(Protocol):
    """All that differs between files and frames."""

    @property
    def roles(self) -> Roles: ...

    @property
    def parts(self) -> Sequence[Part]: ...

    @property
    def delimiters(self) -> Sequence[str | None]:
        """For each source, the delimiter that says which decimal mark is customary there."""

    @property
    def held_out(self) -> Sequence[int]:
        """The splits to take from the training rows, unless they are given."""

    def classes(self, groups: list[list[str]]) -> NDArray:
        """The sorted classes, in the user's own type, given the spellings of each."""


def refuse_cells(
    block: Block, name: str, faulty: NDArray[np.bool_], cause: str | None = None, kind: ColumnKind = "number"
) -> None:
    """Raise for the first faulty cell of a column. Without a cause, it says why the cell is not of its `kind`."""
    if faulty.any():
        row = int(faulty.argmax())
        cell, python = as_array(block.table[name][row : row + 1]), block.origin.startswith("X")
        value = as_text(cell)[0].as_py() or ""
        cause = cause or Column(name, kind).why_refused(cell, python)
        raise InputError(f"{block.place(row)}, column {name!r}: {quoted([value])} {cause}")


def write_batches(location: Location, batches: Sequence[pa.RecordBatch], compression: str | None = None) -> None:
    """Not synced to disk, since an interrupted ingest starts afresh."""
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with (
        storage_errors(f"write {location}"),
        location.filesystem.open_output_stream(location.path, compression=None) as sink,
        pa.ipc.new_file(sink, batches[0].schema, options=options) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)


def read_batch(location: Location, index: int, positions: list[int] | None = None) -> pa.RecordBatch:
    """Reads only that batch's bytes, and only the columns at `positions`."""
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=positions)
    with storage_errors(f"read {location}"), location.filesystem.open_input_file(location.path) as source:
        return pa.ipc.open_file(source, options=options).get_batch(index)
