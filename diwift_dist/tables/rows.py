"""Encoded rows, and the sources that hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from diwift_dist.seeds import derive_seed

Cells = NDArray[np.float32]
Masks = NDArray[np.bool_]


@dataclass(frozen=True)
class Rows:
    """Encoded rows.

    cells: [rows, columns]. A standardised value or a category's code, and NaN where it is missing.
    labels: [rows]. int64 class codes, or a regression target as float32, standardised by `Encoder.target_scale`.
    weights: [rows]. Their mean over a table is one.
    ids: [rows]. Positions in the user's input, from zero.
    segments: [rows]. Codes for `Dataset.segment_names`.
    bins: [rows], in regression. The target's quantile bin.
    targets: [rows], in regression. The target in its own units, unrounded. It is for reported figures: a choice that
        rested on it would change with those units.
    groups: [rows], if rows belong together, as one customer's do. Equal for the rows of a group, in any shard.
    periods: [rows], under a split by time. Which of about 50 spans of time, from the earliest, each row is in.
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
    """A stratified bootstrap, as weights on another source. Rows of weight zero are out of the bag."""

    seed: int

    def shard(self, index: int) -> Rows:
        rows = self.source.shard(index)
        rng = np.random.default_rng(derive_seed(self.seed, "bootstrap", index))
        strata = [np.flatnonzero(rows.strata == stratum) for stratum in np.unique(rows.strata)]
        drawn = np.concatenate([rng.choice(members, len(members)) for members in strata])
        counts = np.bincount(drawn, minlength=len(rows)).astype(np.float32)
        return replace(rows, weights=rows.weights * counts)
