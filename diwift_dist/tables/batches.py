"""Seeded samples and batches from any row source.

Rows are drawn in proportion to their weight, and those of rare strata or far targets more often than that. The
weights that come back undo the tilt, so a weighted mean over the drawn rows estimates that over the source.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.tables.rows import Cells, DerivedSource, Rows, RowSource

RARE_STRATUM_SHARE = 0.1
"""Rare strata are drawn until together they could fill this share of a batch."""
_FAR_LABEL = 5.0  # standard deviations, beyond which a target is drawn in proportion to its square
_MAX_SAMPLED_SHARDS = 8


def stratum_boosts(totals: NDArray) -> NDArray[np.float64]:
    """How many times more often than its share each stratum is drawn."""
    shares = np.where(totals > 0, totals / totals.sum(), 1.0)
    return np.maximum(1.0, RARE_STRATUM_SHARE / max(len(shares) - 1, 1) / shares)


@dataclass(frozen=True)
class Focused(DerivedSource):
    """A source whose rows are also drawn more often for looking like a rare class, as those set its border."""

    boost: Callable[[Cells], NDArray[np.float64]]  # for each row, whatever its label
    _latest: dict[int, NDArray[np.float64]] = field(default_factory=dict, compare=False, repr=False)

    def boosts(self, index: int, rows: Rows) -> NDArray[np.float64]:
        if index not in self._latest:
            self._latest.clear()
            self._latest[index] = self.boost(rows.cells)
        return self._latest[index]


def _boosted_shard(source: RowSource, index: int) -> tuple[Rows, NDArray[np.float64]]:
    rows = source.shard(index)
    boosts = stratum_boosts(source.stratum_counts)[rows.strata]
    if rows.bins is not None:  # in regression a rare group's large values hold most of the loss
        boosts = np.maximum(boosts, np.square(rows.labels / _FAR_LABEL))
    return rows, np.maximum(boosts, source.boosts(index, rows)) if isinstance(source, Focused) else boosts


def _systematic(expected: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.intp]:
    """Shuffled positions, each as often as expected, give or take one."""
    order = rng.permutation(len(expected))
    counts = np.diff(np.floor(np.cumsum(expected[order]) + rng.random()), prepend=0.0).astype(np.intp)
    return rng.permutation(np.repeat(order, counts))


def sample(source: RowSource, count: int, seed: int) -> Rows:
    """About `count` distinct rows, or all that have any weight, with weights of mean one."""
    rng = np.random.default_rng(seed)
    needed = int(np.ceil(count * stratum_boosts(source.stratum_counts).max() * source.shard_count / len(source)))
    shards = rng.permutation(source.shard_count)[: min(needed, _MAX_SAMPLED_SHARDS)]
    parts = []
    for index in shards:
        rows, boosts = _boosted_shard(source, int(index))
        chance = boosts * (rows.weights > 0)
        if np.count_nonzero(chance) > count / len(shards):
            chance = chance * count / len(shards) / chance.sum()
        chance = np.minimum(chance, 1.0)
        drawn = _systematic(chance, rng)
        parts.append(replace(rows.take(drawn), weights=(rows.weights[drawn] / chance[drawn]).astype(np.float32)))
    rows = Rows.concatenate(parts)
    return replace(rows, weights=rows.weights / rows.weights.mean())


def batches(source: RowSource, size: int, seed: int, part: int = 0, parts: int = 1) -> Iterator[Rows]:
    """Endless batches of exactly `size` rows, from this part's share of the source."""
    rng = np.random.default_rng(seed)
    whole_shards = source.shard_count >= parts
    mine = np.arange(part, source.shard_count, parts) if whole_shards else np.arange(source.shard_count)
    pending: list[Rows] = []
    missing = size
    while True:
        for index in rng.permutation(mine):
            rows, boosts = _boosted_shard(source, int(index))
            if not whole_shards and rows.weights[part::parts].any():
                rows, boosts = rows.take(slice(part, None, parts)), boosts[part::parts]
            chance = rows.weights * boosts
            drawn = _systematic(chance / chance.mean(), rng)
            rows = replace(rows, weights=(chance.mean() / rows.weights.mean() / boosts).astype(np.float32))
            while len(drawn):
                piece, drawn = rows.take(drawn[:missing]), drawn[missing:]
                pending.append(piece)
                missing -= len(piece)
                if not missing:
                    yield pending[0] if len(pending) == 1 else Rows.concatenate(pending)
                    pending, missing = [], size
