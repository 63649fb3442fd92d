"""The first pass over files: each is decoded once, into scratch blocks that any process can read."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import pyarrow as pa

from diwift_dist.errors import InputError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.storage import Location
from diwift_dist.tables.ingest.fingerprint import Stamp, map_where_readable
from diwift_dist.tables.ingest.parts import Part, read_batch, write_batches
from diwift_dist.tables.ingest.plan import Plan
from diwift_dist.tables.ingest.splits import TEST, TRAIN, VALID
from diwift_dist.tables.io.reader import Block, TableFile
from diwift_dist.tables.limits import block_rows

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
