"""The first pass over files: each is decoded once, into scratch blocks that any process can read."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from diwift_dist.errors import InputError
from diwift_dist.executor import Executor
from diwift_dist.storage import Location
from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.plan import Plan
from diwift_dist.tables.ingest.scratch import read_batch, write_batches
from diwift_dist.tables.ingest.splits import TEST, TRAIN, VALID
from diwift_dist.tables.io.reader import Block

logger = logging.getLogger(__name__)

_BLOCKS_BETWEEN_MESSAGES = 32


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
    """Every file's blocks, in order."""
    place.make_folder()
    parts: list[Part] = []
    rows = 0
    for source, each in enumerate(plan.inputs):
        for stored in _spooled(each.file.blocks(each.columns), place, f"{source}-0", plan.roles.deciding):
            parts.append(Part(stored, len(parts), source, each.split, rows, stored.rows))
            rows += stored.rows
            if len(parts) % _BLOCKS_BETWEEN_MESSAGES == 0:
                logger.info("Read %s rows", f"{rows:,}")
    for split, path in ((TRAIN, plan.data.tables[0]), (VALID, plan.data.valid), (TEST, plan.data.test)):
        if path and not any(part.split == split for part in parts):
            raise InputError(f"{path} has no rows")
    return parts


def _spooled(blocks: Iterable[Block], place: Location, name: str, alone: Collection[str]) -> Iterator[Spooled]:
    return (Spooled.write(block, place / f"{name}-{at}.arrow", alone) for at, block in enumerate(blocks))
