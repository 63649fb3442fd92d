"""Search for the best set of columns that every row reads, within a cost."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from diwift_dist.costs import CostModel

Columns = tuple[int, ...]
Scout = Callable[[Columns], tuple[float, NDArray[np.float64]]]
"""A quick fit on some columns, perhaps none: its validation loss, and each one's importance in it."""

_SPARE_COLUMNS = 10  # greedy addition chooses among what the limit buys, and this many average columns more
_KEPT_PER_ROUND = 0.9
_FREE = 1e-12


def best_fixed_set(scout: Scout, costs: CostModel, limit: float, always: Iterable[int] = ()) -> Columns:
    """The best of elimination by importance, and of greedy addition by gain and by gain for the money.

    Addition sees through redundant columns; elimination keeps columns that matter only together.
    """
    search = _Search(cache(scout), costs, tuple(sorted(always)))
    width = len(costs.column_cost)
    affordable = tuple(column for column in range(width) if search.cost((*search.always, column)) <= limit)
    candidates = search.eliminate(affordable, limit + _SPARE_COLUMNS * costs.full_cost / width)
    found = [search.add(candidates, limit, per_cost) for per_cost in (False, True)]
    return min(*found, search.eliminate(candidates, limit), key=search.loss)


@dataclass(frozen=True)
class _Search:
    scout: Scout
    costs: CostModel
    always: Columns

    def mask(self, columns: Columns) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(self.costs.column_cost)), columns)

    def cost(self, columns: Columns) -> float:
        return float(self.costs.cost(self.mask(columns)))

    def loss(self, columns: Columns) -> float:
        return self.scout(columns)[0]

    def eliminate(self, columns: Columns, limit: float) -> Columns:
        """Drop what is least important for its cost, counting a share of its group's fee, and measure again."""
        while self.cost(columns) > limit:
            members = self.costs.members & self.mask(columns)
            fees = (self.costs.group_cost / np.maximum(members.sum(1), 1)) @ members
            paid = (self.costs.column_cost + fees)[list(columns)]
            worth = np.where(
                np.isin(columns, self.always) | (paid == 0), np.inf, self.scout(columns)[1] / (paid + _FREE)
            )
            ranked = [columns[place] for place in np.argsort(-worth, kind="stable")]
            floor = int(_KEPT_PER_ROUND * len(ranked))
            while len(ranked) > floor and self.cost(tuple(ranked)) > limit:
                ranked.pop()
            columns = tuple(sorted(ranked))
        return columns

    def add(self, candidates: Columns, limit: float, per_cost: bool) -> Columns:
        """Add a column, or all that a group's fee opens, while any is affordable. Returns the best set on the way."""
        steps: list[Columns] = [(column,) for column in candidates]
        steps += [tuple(column for column in candidates if members[column]) for members in self.costs.members]
        path = [self.always]
        while True:
            chosen = path[-1]
            grown = dict.fromkeys(tuple(sorted({*chosen, *step})) for step in steps)
            options = [option for option in grown if option != chosen and self.cost(option) <= limit]
            if not options:
                return min(path, key=self.loss)
            gains = np.array([self.loss(chosen) - self.loss(option) for option in options])
            extra = np.array([self.cost(option) - self.cost(chosen) for option in options])
            path.append(options[int(np.argmax(gains / (extra + _FREE) if per_cost and gains.max() > 0 else gains))])
