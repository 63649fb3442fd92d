"""Label rates of pairs of categories, and boosted trees that take them as further inputs.

The exports follow `widened` itself, so it keeps to the operations that `expressions` lists.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.model.boosted import BoostedHead
from diwift_dist.model.expressions import match
from diwift_dist.model.head import Head
from diwift_dist.model.saved import Saved
from diwift_dist.tables.rows import Cells, Masks

_CODES = 2.0**15  # more than any category has


def pair_keys(cells: Cells, first: int, second: int) -> Float64s:
    """[rows, 1]: one whole number for each pair of codes, and NaN where either is missing."""
    return cells[:, [first]].astype(np.float64) * _CODES + cells[:, [second]].astype(np.float64)


@dataclass(frozen=True, eq=False)
class PairRates:
    """Of two columns. keys: those of training, ascending. rates: [keys], above the mean; any other key has zero."""

    first: int
    second: int
    keys: NDArray[np.int32]
    rates: Float32s


def rates_of(pairs: Sequence[PairRates], cells: Cells) -> Float32s:
    """[rows, pairs]. NaN where either cell is missing."""
    rates = [cells[:, :0]]
    for pair in pairs:
        missing = np.isnan(keys := pair_keys(cells, pair.first, pair.second))
        rates.append(np.where(missing, np.nan, match(pair.keys, pair.rates, np.where(missing, 0.0, keys))))
    return np.concatenate(rates, 1)


def both_shown(pairs: Sequence[PairRates], masks: Masks) -> Masks:
    """[rows, pairs]."""
    return masks[:, [pair.first for pair in pairs]] & masks[:, [pair.second for pair in pairs]]


def widened(pairs: Sequence[PairRates], cells: Cells, masks: Masks) -> tuple[Cells, Masks]:
    """With a column for each pair: its rate, which is shown only where both of its cells are."""
    return np.concatenate([cells, rates_of(pairs, cells)], 1), np.concatenate([masks, both_shown(pairs, masks)], 1)


@dataclass(frozen=True, eq=False)
class PairedHead(Head):
    """Boosted trees on the `widened` cells."""

    pairs: tuple[PairRates, ...]
    trees: BoostedHead

    def raw_predict(self, cells: Cells, masks: Masks) -> Float32s:
        return self.trees.raw_predict(*widened(self.pairs, cells, masks))

    def to_saved(self) -> Saved:
        pairs = [dict(vars(pair)) for pair in self.pairs]
        return {"kind": "paired_trees", "pairs": pairs, "trees": self.trees.to_saved()}

    @classmethod
    def from_saved(cls, saved: Saved) -> "PairedHead":
        return cls(tuple(PairRates(**pair) for pair in saved["pairs"]), BoostedHead.from_saved(saved["trees"]))
