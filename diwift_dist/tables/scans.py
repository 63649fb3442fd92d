"""A source's rows in parts, each of which one job reads for itself, a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.executor import Executor, Result
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.limits import block_rows
from diwift_dist.tables.rows import Rows, RowSource

_SHARDS_PER_PART = 4  # from which parts of whole shards are about equally large; a job of a scan has so many
_JOBS_PER_WORKER = 4  # whose results the driver holds at once


@dataclass(frozen=True)
class Part:
    """Some rows of some shards.

    chances: [strata], that a row of these shards is in any part. span: this part's share of that, within 0 and 1.
    scale: on the weights, which makes their mean over all the parts one.
    """

    source: RowSource
    shards: Sequence[int]
    chances: Float64s
    span: tuple[float, float]
    scale: float
    seed: int

    def blocks(self) -> Iterator[Rows]:
        """In random order, with weights that undo the chances."""
        for index in self.shards:
            rows, rng = self.source.shard(index), np.random.default_rng(derive_seed(self.seed, "part", index))
            draws = rng.random(len(rows)) / self.chances[rows.strata]
            kept = rng.permutation(
                np.flatnonzero((draws >= self.span[0]) & (draws < self.span[1]) & (rows.weights > 0))
            )
            step = block_rows(rows.cells.shape[1])
            for start in range(0, len(kept), step):
                block = rows.take(kept[start : start + step])
                weights = block.weights * (self.scale / self.chances[block.strata])
                yield replace(block, weights=weights.astype(np.float32))

    def rows(self) -> Rows:
        return Rows.concatenate(list(self.blocks()) or [self.source.shard(0).take(slice(0))])


def divide(source: RowSource, rows: int, count: int, seed: int) -> list[Part]:
    """`count` parts that share no row, with about `rows` between them.

    Where that is not all, the commonest strata are thinned first, so a rare class keeps every row.
    """
    rows = min(rows, len(source))
    chances = _chances(source.stratum_counts, rows)
    order = np.random.default_rng(seed).permutation(source.shard_count)
    shards = order[: int(np.ceil(chances[source.stratum_counts > 0].max() * len(order)))].tolist()
    chances = np.minimum(chances * len(order) / len(shards), 1.0)
    scale = rows / len(source) * len(order) / len(shards)
    if len(shards) >= _SHARDS_PER_PART * count or len(shards) % count == 0:
        return [Part(source, shards[at::count], chances, (0.0, 1.0), scale, seed) for at in range(count)]
    return [Part(source, shards, chances, (at / count, (at + 1) / count), scale, seed) for at in range(count)]


def _chances(counts: NDArray[np.int64], rows: int) -> Float64s:
    """[strata]: those under which no stratum gives more rows than it must."""
    ascending = np.sort(counts)
    room = (rows - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)
    return np.minimum(room.max() / np.maximum(counts, 1), 1.0)


def scan_parts(
    job: Callable[[Part], Result], source: RowSource, executor: Executor, rows: int | None = None, seed: int = 0
) -> Iterator[Result]:
    """The job's result for each of many small parts, which hold so many rows or all, in an order that is fixed."""
    rows = min(rows or len(source), len(source))
    # Rounded down, or parts would be too many for whole shards, and each would read them all.
    count = max(source.shard_count * rows // len(source) // _SHARDS_PER_PART, min(source.shard_count, 2))
    parts, step = divide(source, rows, count, seed), executor.parallelism * _JOBS_PER_WORKER
    for start in range(0, count, step):
        yield from executor.map(job, parts[start : start + step])
