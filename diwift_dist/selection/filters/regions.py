"""Rows in which a column does harm although it helps elsewhere, as when its source is corrupt for one segment."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist import hyperparameters as hp
from diwift_dist.model.saved import Saved, by_kind
from diwift_dist.model.splits import SPLITS, Split
from diwift_dist.selection.tree.scorecards import Conditions
from diwift_dist.tables.rows import Cells, Masks

_MOST_SUSPECTS = 64  # bounds the work on a wide table


@dataclass(frozen=True)
class Harm:
    """values: [rows, columns], by how much showing each cell raises the validation loss, weighted to add up."""

    cells: Cells
    values: NDArray[np.float32]


@dataclass(frozen=True)
class Region:
    """`column` does harm in the rows that `split` sends right, or left. gain: the loss saved by hiding it there."""

    column: int
    split: Split
    right: bool
    gain: float

    def holds(self, cells: Cells) -> Masks:
        return self.split.goes_right(cells) == self.right

    def to_saved(self) -> Saved:
        return vars(self) | {"split": self.split.to_saved()}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Region":
        return cls(saved["column"], by_kind(SPLITS, saved["split"]), saved["right"], saved["gain"])


def harmful_regions(
    direct: Harm, influence: Harm, columns: Masks, categorical: Masks, least_gain: float
) -> list[Region]:
    """For each of the marked columns, the side of one condition where it does most harm, if that is beyond doubt.

    `direct` is the effect on the validation rows themselves, and `influence` that of training rows, through the
    weights. The column must also be of use outside the region; otherwise it is better withheld from every row.
    """
    both_ways = np.minimum(direct.values.clip(min=0).sum(0), -direct.values.clip(max=0).sum(0))
    suspects = np.flatnonzero(columns & (both_ways > least_gain))
    suspects = np.sort(suspects[np.argsort(-both_ways[suspects], kind="stable")[:_MOST_SUSPECTS]])
    conditions = Conditions.of(direct.cells, np.full(len(columns), len(suspects) > 0), categorical)
    if not conditions.splits:
        return []

    def by_side(met: Masks, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """[left or right, conditions, suspects]."""
        right = met.T.astype(np.float32) @ values[:, suspects]
        return np.stack([values[:, suspects].sum(0) - right, right])

    met = np.stack([split.goes_right(influence.cells) for split in conditions.splits], 1)
    harm, squares = by_side(conditions.met, direct.values), by_side(conditions.met, direct.values**2)
    clear = (harm > least_gain) & (harm > hp.REGION_STANDARD_ERRORS * np.sqrt(squares.clip(min=0)))
    clear &= (harm[::-1] < -least_gain) & (conditions.column[:, None] != suspects)
    ranked = np.where(clear, harm + by_side(met, influence.values), -np.inf)
    regions = []
    for place in np.flatnonzero(clear.any((0, 1))):
        side, at = np.unravel_index(ranked[..., place].argmax(), ranked.shape[:2])
        regions.append(Region(int(suspects[place]), conditions.splits[at], bool(side), float(harm[side, at, place])))
    return regions
