"""Disjoint parts of a table's rows, for measuring stability with no row in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from diwift_dist.seeds import derive_seed
from diwift_dist.tables.rows import Rows, RowSource, scan


@dataclass(frozen=True)
class PartSource:
    """One of `parts` stratified shares of another source, or with `complement` all the others."""

    source: RowSource
    part: int
    parts: int
    seed: int
    complement: bool = False

    @property
    def shard_count(self) -> int:
        return self.source.shard_count

    @cached_property
    def stratum_counts(self) -> NDArray[np.int64]:
        strata = len(self.source.stratum_counts)
        return np.sum([np.bincount(rows.strata, minlength=strata) for rows in scan(self)], axis=0)

    def __len__(self) -> int:
        return int(self.stratum_counts.sum())

    def shard(self, index: int) -> Rows:
        rows = self.source.shard(index)
        shuffle = np.random.default_rng(derive_seed(self.seed, "parts", index)).random(len(rows))
        inside = np.zeros(len(rows), bool)
        inside[np.lexsort((shuffle, rows.strata))[self.part :: self.parts]] = True
        return rows.take(inside != self.complement)
