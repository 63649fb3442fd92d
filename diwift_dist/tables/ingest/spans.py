"""Runs of a Parquet file's rows, which workers read for themselves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from diwift_dist.tables.ingest.stamps import Stamp
from diwift_dist.tables.io.reader import Block, TableFile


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
