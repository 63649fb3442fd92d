"""What reading cells costs: a price for each cell, and a fee for each group of columns that a row touches."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
    latency_ms: [columns], how long the call for each takes, which is the same within a group; None if not stated.
    """

    column_cost: Float64s
    group: NDArray[np.int64]
    group_cost: Float64s
    group_names: tuple[str, ...]
    latency_ms: Float64s | None = None

    @classmethod
    def uniform(cls, columns: int) -> "CostModel":
        """Each cell costs 1, so a row's cost is its number of columns."""
        return cls(np.ones(columns), np.full(columns, NO_GROUP), np.zeros(0), ())

    @cached_property
    def members(self) -> Masks:
        """[groups, columns]."""
        return self.group == np.arange(len(self.group_cost))[:, None]

    @cached_property
    def priced_in_group(self) -> Masks:
        """[columns]: those of a group that have a price of their own."""
        return (self.group != NO_GROUP) & (self.column_cost > 0)

    @cached_property
    def at_hand(self) -> Masks:
        """[columns]: those that need no call, since they and their group take no money and no time; unless all do."""
        charged = self.marginal(np.zeros(len(self.group), bool)) > 0
        called = self.with_groups(charged if self.latency_ms is None else charged | (self.latency_ms > 0))
        return ~called & called.any()

    @cached_property
    def lines(self) -> Masks:
        """[lines, columns]: the lines of a bill. Each group is one, and then each priced column outside a group."""
        alone = np.flatnonzero((self.group == NO_GROUP) & (self.column_cost > 0))
        return np.concatenate([self.members, alone[:, None] == np.arange(len(self.group))])

    def line_names(self, names: Sequence[str]) -> list[str]:
        """From the names of the columns. One that a group has too is told apart."""
        alone = [names[at] for at in self.lines[len(self.group_names) :].argmax(1)]
        return [*self.group_names, *(f"{name} (column)" if name in self.group_names else name for name in alone)]

    @property
    def full_cost(self) -> float:
        """Of a row that reads every column."""
        return float(self.cost(np.ones(len(self.group), bool)))

    def groups_read(self, masks: Masks) -> Masks:
        """[..., groups], from [..., columns]."""
        return self._group_counts(masks) > 0

    def with_groups(self, masks: Masks) -> Masks:
        """[..., columns]: with the whole of each group that they touch."""
        return masks | (self.groups_read(masks) @ self.members)

    def by_vendor(self, columns: Sequence[int]) -> list[list[int]]:
        """The columns, by their group. One outside any group is a vendor of its own."""
        vendors: dict[int, list[int]] = {}
        for column in columns:
            vendors.setdefault(~column if self.group[column] == NO_GROUP else self.group[column], []).append(column)
        return list(vendors.values())

    def settled_by(self, columns: Sequence[int]) -> Masks:
        """[columns]: the priced cells of these columns' groups. The one call that fetches them orders each or not."""
        return self.priced_in_group & np.isin(self.group, self.group[list(columns)])

    def with_orders(self, masks: Masks, routing: Masks, needed: Masks) -> Masks:
        """[..., columns]: with every `needed` priced cell of a group that is called for a `routing` cell."""
        return masks | (self.with_groups(masks & routing) & self.priced_in_group & needed)

    def bill(self, masks: Masks) -> Float64s:
        """[..., lines], which add up to `cost`. A group's line is its fee and the prices of its cells."""
        prices, bill = masks * self.column_cost, np.zeros((*masks.shape[:-1], len(self.lines)))
        bill[..., : len(self.group_cost)] = self.groups_read(masks) * self.group_cost
        for line, columns in enumerate(self.lines):
            bill[..., line] += prices[..., columns].sum(-1)
        return np.rint(bill * self._rounding) / self._rounding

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

    def to_saved(self) -> dict[str, Any]:
        return {
            "column_cost": self.column_cost.tolist(),
            "group": self.group.tolist(),
            "group_cost": self.group_cost.tolist(),
            "group_names": list(self.group_names),
        } | ({} if self.latency_ms is None else {"latency_ms": self.latency_ms.tolist()})

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "CostModel":
        return cls(
            np.array(saved["column_cost"], np.float64),
            np.array(saved["group"], np.int64),
            np.array(saved["group_cost"], np.float64),
            tuple(saved["group_names"]),
            np.array(saved["latency_ms"], np.float64) if "latency_ms" in saved else None,
        )
