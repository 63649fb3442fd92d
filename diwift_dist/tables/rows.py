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
    """One number for each cell: a standardised value or a category's code, and NaN where it is missing."""

    cells: Cells
    labels: NDArray[np.int64]
    weights: NDArray[np.float32]
    ids: NDArray[np.int64]  # position in the user's input, from zero
    segments: NDArray[np.int32] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: slice | NDArray) -> "Rows":
        segments = None if self.segments is None else self.segments[index]
        return Rows(self.cells[index], self.labels[index], self.weights[index], self.ids[index], segments)

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        segments = [part.segments for part in parts if part.segments is not None]
        return Rows(
            np.concatenate([part.cells for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.ids for part in parts]),
            np.concatenate(segments) if segments else None,
        )


class RowSource(Protocol):
    """Rows in shards that each fit in memory and are each a random sample of the whole. Sources pickle."""

    @property
    def shard_count(self) -> int: ...

    @property
    def class_counts(self) -> NDArray[np.int64]:
        """The number of rows in each class."""

    def __len__(self) -> int: ...

    def shard(self, index: int) -> Rows:
        """Callers never write to the arrays."""


def scan(source: RowSource) -> Iterator[Rows]:
    return (source.shard(index) for index in range(source.shard_count))


@dataclass(frozen=True)
class MemorySource:
    rows: Rows
    class_count: int
    shard_count = 1

    @cached_property
    def class_counts(self) -> NDArray[np.int64]:
        return np.bincount(self.rows.labels, minlength=self.class_count)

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
    def class_counts(self) -> NDArray[np.int64]:
        return self.source.class_counts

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
        classes = [np.flatnonzero(rows.labels == label) for label in np.unique(rows.labels)]
        drawn = np.concatenate([rng.choice(members, len(members)) for members in classes])
        counts = np.bincount(drawn, minlength=len(rows)).astype(np.float32)
        return replace(rows, weights=rows.weights * counts)
