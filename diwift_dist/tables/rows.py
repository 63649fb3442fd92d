"""Encoded rows, the sources that hold them, and seeded samples and batches of those.

Rows are drawn in proportion to their weight, and those of rare strata or far targets more often than that. The
weights that come back undo the tilt, so a weighted mean over the drawn rows estimates that over the source.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array
from scipy.special import pdtr

from diwift_dist.seeds import derive_seed

SAMPLE_ROWS = 10_000  # in the fixed training and validation samples

Cells = NDArray[np.float32]
Masks = NDArray[np.bool_]
RARE_STRATUM_SHARE = 0.1
"""Rare strata are drawn until together they could fill this share of a batch."""
_FAR_LABEL = 5.0  # standard deviations, beyond which a target is drawn in proportion to its square
_MAX_SAMPLED_SHARDS = 8
_MOST_DRAWS = 10  # of one group in a bootstrap

_UNFETCHED_BITS = np.uint32(0x7FC0_D1F7)
UNFETCHED_CELL = _UNFETCHED_BITS.view(np.float32)
"""A cell of a log that was never fetched. It is a NaN of its own, so it is no value to any code and survives any copy.
What learns from gaps must tell it from a missing cell, and hide it."""


def is_unfetched(cells: NDArray) -> Masks:
    return cells.astype(np.float32, copy=False).view(np.uint32) == _UNFETCHED_BITS


@dataclass(frozen=True)
class Rows:
    """Encoded rows.

    cells: [rows, columns]. A standardised value or a category's code, and NaN where it is missing or, in a log,
        `UNFETCHED_CELL`.
    labels: [rows]. int64 class codes, or a regression target as float32, from `Encoder.number_labels`.
    weights: [rows]. Their mean over a table is one.
    ids: [rows]. Positions in the user's input, from zero.
    segments: [rows]. Codes for `Dataset.segment_names`.
    bins: [rows], in regression. The target's quantile bin.
    targets: [rows], in regression. The target in its own units, unrounded. It is for reported figures: a choice that
        rested on it would change with those units.
    groups: [rows], if rows belong together, as one customer's do. Equal for the rows of a group, in any shard.
    periods: [rows], under a split by time. Which of about 50 spans of time, from the earliest, each row is in.
    explored: [rows], in a log. The chance that an explored row had of being one, and zero for the others.
    exposures: [rows], of mean one, once `as_rates` has moved them from the cells into the weights.
    """

    cells: Cells
    labels: NDArray
    weights: NDArray[np.float32]
    ids: NDArray[np.int64]
    segments: NDArray[np.int32] | None = None
    bins: NDArray[np.int64] | None = None
    targets: NDArray[np.float64] | None = None
    groups: NDArray[np.int64] | None = None
    periods: NDArray[np.int32] | None = None
    explored: NDArray[np.float32] | None = None
    exposures: NDArray[np.float32] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def strata(self) -> NDArray[np.int64]:
        """[rows]. What splits and samples keep in proportion: the class, or the target's quantile bin."""
        return self.labels if self.bins is None else self.bins

    @property
    def clusters(self) -> NDArray | None:
        """[rows]. Equal for rows that are not independent, which a fold or a sampling error must take together."""
        return self.periods if self.groups is None else self.groups

    @property
    def units(self) -> NDArray[np.int64]:
        """[rows]. What a row's label rates must leave out: its group, or else the row itself."""
        return self.ids if self.groups is None else self.groups

    @property
    def row_weights(self) -> NDArray[np.float32]:
        """[rows]. The weights without the exposures, for means of what a row reads and costs."""
        return self.weights if self.exposures is None else self.weights / self.exposures

    def arrays(self) -> dict[str, NDArray]:
        """The fields that are set, by name."""
        return {name: array for name, array in vars(self).items() if array is not None}

    def take(self, index: slice | NDArray) -> "Rows":
        return Rows(**{name: array[index] for name, array in self.arrays().items()})

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        return Rows(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].arrays()})


class RowSource(Protocol):
    """Rows in shards that each fit in memory and are each a random sample of the whole. Sources pickle."""

    @property
    def shard_count(self) -> int: ...

    @property
    def stratum_counts(self) -> NDArray[np.int64]:
        """The number of rows in each stratum."""

    def __len__(self) -> int: ...

    def shard(self, index: int) -> Rows:
        """Callers never write to the arrays."""


def scan(source: RowSource) -> Iterator[Rows]:
    return (source.shard(index) for index in range(source.shard_count))


def in_memory(source: RowSource) -> Rows:
    return Rows.concatenate(list(scan(source)))


@dataclass(frozen=True)
class MemorySource:
    rows: Rows
    n_strata: int
    shard_count = 1

    @cached_property
    def stratum_counts(self) -> NDArray[np.int64]:
        return np.bincount(self.rows.strata, minlength=self.n_strata)

    def __len__(self) -> int:
        return len(self.rows)

    def shard(self, index: int) -> Rows:
        return self.rows


@dataclass(frozen=True)
class DerivedSource:
    """The rows of another source, for a subclass to add to."""

    source: RowSource

    @property
    def shard_count(self) -> int:
        return self.source.shard_count

    @property
    def stratum_counts(self) -> NDArray[np.int64]:
        return self.source.stratum_counts

    def __len__(self) -> int:
        return len(self.source)

    def shard(self, index: int) -> Rows:
        return self.source.shard(index)


@dataclass(frozen=True)
class BootstrapSource(DerivedSource):
    """A stratified bootstrap, as weights on another source. Rows of weight zero are out of the bag.

    A group is drawn as a whole, or the rows out of the bag would have near twins in it.
    """

    seed: int

    def shard(self, index: int) -> Rows:
        rows = self.source.shard(index)
        if rows.groups is not None:
            return replace(rows, weights=rows.weights * self._group_counts(rows.groups, rows.strata))
        rng = np.random.default_rng(derive_seed(self.seed, "bootstrap", index))
        strata = [np.flatnonzero(rows.strata == stratum) for stratum in np.unique(rows.strata)]
        drawn = np.concatenate([rng.choice(members, len(members)) for members in strata])
        counts = np.bincount(drawn, minlength=len(rows)).astype(np.float32)
        return replace(rows, weights=rows.weights * counts)

    def _group_counts(self, groups: NDArray[np.int64], strata: NDArray[np.int64]) -> NDArray[np.float32]:
        """Poisson draws that every shard makes alike, scaled to each stratum's size. One with no draw stays whole."""
        uniform = hash_array(groups ^ np.int64(derive_seed(self.seed, "groups"))) / 2.0**64
        counts = pdtr(np.arange(_MOST_DRAWS), 1.0).searchsorted(uniform)
        counts[np.bincount(strata, counts)[strata] == 0] = 1
        return (counts * np.bincount(strata)[strata] / np.bincount(strata, counts)[strata]).astype(np.float32)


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
        squares = np.square(rows.labels if rows.exposures is None else rows.labels * np.minimum(rows.exposures, 1))
        boosts = np.maximum(boosts, squares / (_FAR_LABEL**2 * max(squares.mean(), 1)))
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
            if rows.exposures is not None:  # a claim on a short exposure is a huge rate, so it must weigh little
                boosts = boosts / np.minimum(rows.exposures, 1)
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
