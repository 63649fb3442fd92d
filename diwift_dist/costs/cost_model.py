"""What reading cells costs: a price for each cell, and a fee for each group of columns that a row touches."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s

Masks = NDArray[np.bool_]

NO_GROUP = -1
_DIGITS = 12
"""Totals are rounded to this many significant digits, so that 0.1 + 0.2 is within a cap of 0.3."""


@dataclass(frozen=True, eq=False)
class CostModel:
    """In the user's own unit, such as dollars or milliseconds.

    column_cost: [columns], paid for each cell read. group: [columns], an index into the groups, or NO_GROUP.
    group_cost: [groups], paid once by a row that reads any column of the group. group_names: [groups].
    """

    column_cost: Float64s
    group: NDArray[np.int64]
    group_cost: Float64s
    group_names: tuple[str, ...]

    @classmethod
    def uniform(cls, columns: int) -> "CostModel":
        """Each cell costs 1, so a row's cost is its number of columns."""
        return cls(np.ones(columns), np.full(columns, NO_GROUP), np.zeros(0), ())

    @cached_property
    def members(self) -> Masks:
        """[groups, columns]."""
        return self.group == np.arange(len(self.group_cost))[:, None]

    @property
    def full_cost(self) -> float:
        """Of a row that reads every column."""
        return float(self.cost(np.ones(len(self.group), bool)))

    def groups_read(self, masks: Masks) -> Masks:
        """[..., groups], from [..., columns]."""
        return self._group_counts(masks) > 0

    def cost(self, masks: Masks) -> Float64s:
        """[...], from [..., columns]."""
        total = (np.ascontiguousarray(masks) * self.column_cost).sum(-1)
        if len(self.group_cost):
            total = total + (self.groups_read(masks) * self.group_cost).sum(-1)
        return np.rint(total * self._rounding) / self._rounding

    def marginal(self, masks: Masks) -> Float64s:
        """[..., columns]: the cost of a set with each column less its cost without.

        That is what adding a column costs, or what dropping one saves.
        """
        if not len(self.group_cost):
            return np.broadcast_to(self.column_cost, masks.shape).copy()
        others_in_group = self._group_counts(masks)[..., self.group] - masks
        pays_fee = (self.group != NO_GROUP) & (others_in_group == 0)
        return self.column_cost + pays_fee * self.group_cost[self.group]

    def _group_counts(self, masks: Masks) -> NDArray[np.float32]:
        return masks.astype(np.float32) @ self.members.T.astype(np.float32)

    @cached_property
    def _rounding(self) -> float:
        largest = float(self.column_cost.sum() + self.group_cost.sum()) or 1.0
        return 10.0 ** min(max(_DIGITS - math.ceil(math.log10(largest)), 0), 22)  # higher powers of ten are inexact

    @property
    def key(self) -> str:
        """Changes whenever a cost does."""
        return hashlib.sha256(json.dumps(self.to_saved()).encode()).hexdigest()[:16]

    def to_saved(self) -> dict[str, list]:
        return {
            "column_cost": self.column_cost.tolist(),
            "group": self.group.tolist(),
            "group_cost": self.group_cost.tolist(),
            "group_names": list(self.group_names),
        }

    @classmethod
    def from_saved(cls, saved: Mapping[str, list]) -> "CostModel":
        return cls(
            np.array(saved["column_cost"], np.float64),
            np.array(saved["group"], np.int64),
            np.array(saved["group_cost"], np.float64),
            tuple(saved["group_names"]),
        )
