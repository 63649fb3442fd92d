"""The input files of a run, and the first pass over them: each is decoded once, into blocks for any process.

Audit columns are read from the input when a report is made, and are no part of a dataset. So naming another retrains
nothing.
"""

import difflib
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.storage import Location
from diwift_dist.tables.ingest.fingerprint import Stamp, map_where_readable
from diwift_dist.tables.ingest.parts import Part, read_batch, write_batches
from diwift_dist.tables.ingest.segments import Segments
from diwift_dist.tables.ingest.splits import TEST, TRAIN, VALID, Roles, assign_roles, named_columns, with_exact_names
from diwift_dist.tables.io.files import open_table
from diwift_dist.tables.io.reader import Block, TableFile
from diwift_dist.tables.io.sql import Sources
from diwift_dist.tables.limits import block_rows
from diwift_dist.tables.log_columns import LOG_COLUMNS, log_columns
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import gather_evidence, training_notations
from diwift_dist.tables.text import as_array, clean_name, locate, loose_name, quoted, stack


@dataclass(frozen=True)
class Input:
    file: TableFile
    split: int  # TRAIN for the main tables, whose rows may still be dealt to the other splits
    columns: dict[str, int]  # the position of each column that the ingest reads
    audited: dict[str, int]  # and of each audit column


@dataclass(frozen=True)
class Plan:
    roles: Roles
    inputs: list[Input]

    @property
    def data(self) -> DataSettings:
        return self.roles.data

    @property
    def first(self) -> TableFile:
        return self.inputs[0].file


def make_plan(data: DataSettings) -> Plan:
    """Opens every file, and reads only its beginning."""
    if not data.tables:
        raise InputError("Name a table to read")
    sources = Sources.of(data)
    files = [(file, TRAIN) for file in open_table(sources.tables[0], data, named_columns(data))]
    first = files[0][0]
    others = [*((path, TRAIN) for path in sources.tables[1:]), (sources.valid, VALID), (sources.test, TEST)]
    files += [(file, split) for path, split in others if path for file in open_table(path, data, first.names)]
    locations = [file.location for file, _ in files]
    if len(set(locations)) < len(locations):
        raise InputError(f"{max(locations, key=locations.count)} is given twice, so its rows would be in two splits")

    data = with_exact_names(data, lambda name, flag: find_column(name, first, flag))
    roles = assign_roles(data, first.names, data.tables[0], f"{data.tables[0]}, column {data.target!r}")
    roles = replace(roles, header=tuple(first.names) if first.headerless else (), typed=first.typed, coded=first.coded)
    everywhere = [*roles.features, *(name for name in (data.target, data.segment_column, data.weight_column) if name)]
    inputs = [
        Input(
            file,
            split,
            _columns(file, everywhere + roles.splitting if split == TRAIN else everywhere, first)
            | _dropped_keys(file, roles)
            | log_columns(file.names),
            _columns(file, list(data.audit_columns), first),
        )
        for file, split in files
    ]
    known = set(map(loose_name, [*first.names, *LOG_COLUMNS]))
    for at, source in enumerate(inputs):
        if source.file.names != first.names and (extra := [n for n in source.file.names if loose_name(n) not in known]):
            notice = f"Left out {quoted(extra)}, which {first.location.name} lacks; the first file sets the columns."
            inputs[at] = replace(source, file=replace(source.file, notices=(*source.file.notices, notice)))
    return Plan(roles, inputs)


def find_column(name: str, file: TableFile, option: str) -> str:
    """By name, or else by number from 1, or "last"."""
    name, names = clean_name(name), file.names
    if name in names:
        return name
    if found := locate([name], names):
        return names[found[name]]
    if name == "last" or (name.isdecimal() and 1 <= int(name) <= len(names)):
        return names[-1 if name == "last" else int(name) - 1]
    hint = ""
    if file.headerless and names[0] == "c1":
        hint = f". The file has no header: give a number from 1 to {len(names)} or 'last', or add --names"
    elif close := difflib.get_close_matches(name, names, 1):
        hint = f". Did you mean {close[0]!r}?"
    raise InputError(f"{file.location} has no column {name!r} for {option}; it has {quoted(names, 20)}{hint}")


def _dropped_keys(file: TableFile, roles: Roles) -> dict[str, int]:
    """A file need not have them."""
    return {name: file.names.index(name) for name in roles.dropped_keys if name in file.names}


def _columns(file: TableFile, wanted: list[str], first: TableFile) -> dict[str, int]:
    try:
        columns = locate(wanted, file.names)
    except InputError as error:
        raise InputError(f"{file.location}: {error}") from None
    if absent := [name for name in wanted if name not in columns]:
        raise InputError(f"{file.location} lacks {quoted(absent)}, which {first.location.name} has")
    return columns


@dataclass(frozen=True)
class Groups:
    """A column's commonest values or, where it holds many numbers or dates, its fifths. A group may have no rows."""

    names: list[str]
    codes: NDArray[np.int32]  # [rows]: positions in `names`


def groups_of(
    name: str, values: ArrayLike | pa.Array, data: DataSettings | None = None, delimiter: str | None = ","
) -> Groups:
    """From a column's values, one for each row."""
    array = as_array(values if isinstance(values, pd.Series | pa.Array | pa.ChunkedArray) else np.asarray(values))
    found = gather_evidence(pa.table({name: array}), {name})
    notation = training_notations(found, delimiter, data or DataSettings()).get(name, Notation())
    segments = Segments.fit(name, array, notation)
    return Groups(segments.names, segments.codes(array, notation))


def read_groups(data: DataSettings, ids: NDArray[np.int64]) -> dict[str, Groups]:
    """For the rows with these `Rows.ids`, in any order. Only their values are held."""
    if not data.audit_columns:
        return {}
    plan = make_plan(data)
    wanted, index = np.unique(ids, return_inverse=True)
    tables, first = [], 0
    for block in (block for source in plan.inputs for block in source.file.blocks(source.audited)):
        start, end = np.searchsorted(wanted, [first, first + len(block.lines)])
        tables.append(block.table.take(wanted[start:end] - first))
        first += len(block.lines)
    if sum(map(len, tables)) < len(wanted):
        raise InputError(f"{data.tables[0]} has fewer rows than when it was read for training; run again")
    return {
        name: groups_of(name, stack([table[name] for table in tables]).take(index), plan.data, plan.first.delimiter)
        for name in plan.data.audit_columns
    }


logger = logging.getLogger(__name__)

BLOCKS_WORTH_SPREADING = 3
"""A table of no more is ingested in the driver, since a new worker takes seconds to start."""
_SPANS_A_WORKER = 16
_BLOCKS_BETWEEN_MESSAGES = 32


@dataclass(frozen=True)
class Span:
    """Whole blocks, cut exactly as if the file were read from its start. So no result depends on its row groups."""

    file: TableFile
    stamp: Stamp
    columns: Mapping[str, int]
    block_rows: int
    rows: range

    def blocks(self) -> Iterator[Block]:
        return self.file.blocks(self.columns, self.block_rows, self.rows)


def spans_of(
    file: TableFile, columns: Mapping[str, int], block_rows: int, fewest: int, most: int | None = None
) -> list[Span]:
    """Spans of `fewest` to `most` blocks that cover a Parquet file; none for another format."""
    stamp = Stamp.of(file.location)
    return [
        Span(file, stamp, columns, block_rows, rows) for rows in cut_rows(file.row_groups, block_rows, fewest, most)
    ]


def cut_rows(row_groups: Sequence[int], block_rows: int, fewest: int, most: int | None = None) -> list[range]:
    """A row group is decoded from its start, so a span starts at a group's first whole block, unless `most` forbids."""
    total, cuts = sum(row_groups), [0]  # in blocks
    for end in accumulate(row_groups):
        blocks = -(-end // block_rows)
        while most and blocks - cuts[-1] > most:
            cuts.append(cuts[-1] + most)
        if blocks - cuts[-1] >= (1 if end == total else fewest):
            cuts.append(blocks)
    return [range(first * block_rows, min(last * block_rows, total)) for first, last in pairwise(cuts)]


@dataclass(frozen=True)
class Spooled:
    """A block in a scratch file. Its first column is each row's line in the input."""

    location: Location
    origin: str
    rows: int
    positions: dict[str, int]  # of the columns that are ever read alone

    @classmethod
    def write(cls, block: Block, location: Location, alone: Collection[str]) -> "Spooled":
        table = block.table.add_column(0, "line", pa.array(block.lines))
        write_batches(location, table.combine_chunks().to_batches(), "lz4")
        positions = {name: at for at, name in enumerate(block.table.column_names, 1) if name in alone}
        return cls(location, block.origin, len(table), positions)

    def read(self, names: Collection[str] | None = None) -> Block:
        table = pa.table(read_batch(self.location, 0, None if names is None else [0, *self.positions.values()]))
        return Block(table.remove_column(0), table.column(0).to_numpy(), self.origin)


def spool(plan: Plan, place: Location, executor: Executor) -> list[Part]:
    """Every file's blocks, in order. Workers decode the Parquet files that they can read, and the driver the rest."""
    place.make_folder()
    write = _Writer(place, plan.roles.deciding, {source.file.location: at for at, source in enumerate(plan.inputs)})
    spans = _spans(plan, executor.parallelism)
    if sum(len(span.rows) / span.block_rows for span in spans) <= BLOCKS_WORTH_SPREADING:
        executor = SerialExecutor()
    found: list[list[Spooled]] = [[] for _ in plan.inputs]
    for span, blocks in zip(spans, map_where_readable(executor, write.span, spans), strict=True):
        found[write.sources[span.file.location]] += write.span(span) if blocks is None else blocks

    parts: list[Part] = []
    rows = 0
    for at, source in enumerate(plan.inputs):
        in_order = found[at] if source.file.row_groups else write.blocks(source.file.blocks(source.columns), str(at))
        for stored in in_order:
            parts.append(Part(stored, len(parts), at, source.split, rows, stored.rows))
            rows += stored.rows
            if not source.file.row_groups and len(parts) % _BLOCKS_BETWEEN_MESSAGES == 0:
                logger.info("Read %s rows", f"{rows:,}")
    for split, path in ((TRAIN, plan.data.tables[0]), (VALID, plan.data.valid), (TEST, plan.data.test)):
        if path and not any(part.split == split for part in parts):
            raise InputError(f"{path} has no rows")
    return parts


def _spans(plan: Plan, workers: int) -> list[Span]:
    """A bounded number for each file, since every job parses the file's whole footer."""
    spans = []
    for source in (source for source in plan.inputs if source.file.row_groups):
        rows = block_rows(len(source.columns))
        fewest = max(2, sum(source.file.row_groups) // (rows * workers * _SPANS_A_WORKER))
        spans += spans_of(source.file, source.columns, rows, fewest)
    return spans


@dataclass(frozen=True)
class _Writer:
    place: Location
    alone: Collection[str]
    sources: dict[Location, int]

    def span(self, span: Span) -> list[Spooled]:
        return list(self.blocks(span.blocks(), f"{self.sources[span.file.location]}-{span.rows.start}"))

    def blocks(self, blocks: Iterable[Block], name: str) -> Iterator[Spooled]:
        for at, block in enumerate(blocks):
            yield Spooled.write(block, self.place / f"{name}-{at}.arrow", self.alone)
