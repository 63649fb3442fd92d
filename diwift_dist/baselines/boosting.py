"""LightGBM on all columns, and on the best fixed ones within a cost."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from diwift_dist.baselines.data import BenchmarkData, Trial
from diwift_dist.boosting.booster import Columns, PlainTrees
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.tables.rows import in_memory

Scout = Callable[[Columns], tuple[float, NDArray[np.float64]]]
"""A quick fit on some columns, perhaps none: its validation loss, and each one's importance in it."""

_SPARE_COLUMNS = 10  # greedy addition chooses among what the limit buys, and this many average columns more
_KEPT_PER_ROUND = 0.9
_FREE = 1e-12
_SHAPES: list[Trial] = [
    {"num_leaves": 31, "learning_rate": 0.05, "feature_fraction": 1.0},
    {"num_leaves": 10, "learning_rate": 0.08, "feature_fraction": 0.8},
    {"num_leaves": 63, "learning_rate": 0.03, "feature_fraction": 0.6},
]
_SCOUT: Trial = {"num_leaves": 16, "learning_rate": 0.4}
_SCOUT_ROUNDS = 25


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


def _best_columns(table: BenchmarkData, costs: CostModel, limit: float) -> Columns:
    def scout(columns: Columns) -> tuple[float, NDArray[np.float64]]:
        trees = PlainTrees.fit(table.data.encoder, table.train, table.valid, columns, _SCOUT, _SCOUT_ROUNDS, table.seed)
        return trees.valid_loss, trees.gains

    return best_fixed_set(scout, costs, limit, map(table.data.encoder.names.index, table.settings.selection.always))


def trials(table: BenchmarkData) -> list[Trial]:
    return _SHAPES


def fixed_trials(table: BenchmarkData) -> list[Trial]:
    """Within the settings' bound on cost if they have one, and else on a number of columns."""
    selection = table.settings.selection
    limits = Limits.of(selection, table.costs)
    cost = min(limits.fixed_cost, limits.max_columns if selection.costs is None else math.inf)
    limit = {"cost": cost} if cost < math.inf else {"columns": max(table.column_counts()[0], len(selection.always))}
    return [{**limit, **shape} for shape in _SHAPES]


def fit(table: BenchmarkData, columns: int | None = None, cost: float | None = None, **shape: float) -> PlainTrees:
    """On every column, or on the best within a number or a cost. Trees need no thinning, so it has every row."""
    kept = tuple(range(table.width))
    if cost is not None:
        kept = table.shared(f"best for {cost}", lambda: _best_columns(table, table.costs, cost))
    elif columns is not None:
        kept = table.shared(f"best {columns}", lambda: _best_columns(table, CostModel.uniform(table.width), columns))
    train, valid = in_memory(table.data.train), in_memory(table.data.valid)
    return PlainTrees.fit(table.data.encoder, train, valid, kept, shape, table.steps, table.seed)
