"""Buying data as lenders do by hand: a free score, and one set of vendors for the rows in one band of it.

Every score is LightGBM's. The set, the band and a floor on the stake are chosen on validation rows. A vendor is a line
of the bill: a group, or a priced column outside one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Self, TypeVar, final

import numpy as np

from diwift_dist.arrays import Float64s
from diwift_dist.boosting.booster import PlainTrees
from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import cost_model
from diwift_dist.costs.limits import Limits
from diwift_dist.costs.payoff import Payoff, Stake
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Cells, Masks, Rows, sample

Vendors = frozenset[int]
"""Places among the cost model's lines."""

_MOST_CELLS, _MOST_ROWS = 3_000_000, 100_000  # of the training sample, and of the validation sample
_MOST_TREES = 600
_SMALL_TABLE = 5000  # rows, up to which trees have half as many leaves
_COMBINED = 3  # every subset of this many vendors is tried
_KEPT_PER_STEP = 0.75  # of the vendors, as the least useful are dropped
_BAND_EDGES = np.r_[0.003, 0.01, 0.025, np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.997]  # quantiles of the free score
_FLOORS = (0.1, 0.25, 0.5, 0.75, 0.9)  # quantiles of the stake


@final
@dataclass(frozen=True)
class Score:
    """LightGBM on what some vendors sell, and on the free columns. reads: bool [columns], what a row pays for."""

    vendors: Vendors
    trees: PlainTrees
    reads: Masks

    def predict_with_mask(self, cells: Cells) -> tuple[Float64s, Masks]:
        return self.trees.predict_with_mask(cells)[0], np.tile(self.reads, (len(cells), 1))


@final
@dataclass(frozen=True)
class Waterfall:
    """A row gets the `bought` score if its free one is from `low` to below `high`, and its stake reaches the floor."""

    free: Score
    bought: Score
    low: float = -math.inf
    high: float = math.inf
    stake: Stake | None = None
    floor: float = 0.0

    def predict_with_mask(self, cells: Cells) -> tuple[Float64s, Masks]:
        predictions, masks = self.free.predict_with_mask(cells)
        scores = _one_number(predictions)
        buys = (scores >= self.low) & (scores < self.high)
        if self.stake is not None:
            buys &= self.stake.amounts(cells) >= self.floor
        if buys.any():
            predictions[buys], masks[buys] = self.bought.predict_with_mask(cells[buys])
        return predictions, masks


Policy = TypeVar("Policy", Score, Waterfall)


@dataclass(frozen=True)
class WaterfallSearch:
    """Its policies minimise errors plus fees or, with no `payoff`, the task's loss. They keep the limits on cost.

    always: bool [columns]. Each set of vendors is fitted once, however many policies ask for it.
    """

    encoder: Encoder
    train: Rows
    valid: Rows
    limits: Limits
    always: Masks
    payoff: Payoff | None
    seed: int = 0
    _scores: dict[Vendors, tuple[Score, Float64s]] = field(default_factory=dict, repr=False)
    _refits: dict[Vendors, PlainTrees] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, data: Dataset, settings: Settings) -> Self:
        encoder, selection = data.encoder, settings.reading_stakes().selection
        count, seed = min(max(_MOST_CELLS // len(encoder.names), 2000), _MOST_ROWS), derive_seed(settings.seed, "bands")
        train, valid = (sample(source, count, seed) for source in (data.train, data.valid))
        limits, always = Limits.of(selection, cost_model(selection, encoder)), np.isin(encoder.names, selection.always)
        return cls(encoder, train, valid, limits, always, Payoff.of(settings.decision, encoder), seed)

    def buying(self, vendors: Vendors) -> Score:
        """Every row buys these. With none, this is the free score."""
        return self._fitted(vendors)[0]

    @property
    def nothing(self) -> Score:
        return self.buying(frozenset())

    @property
    def everything(self) -> Score:
        return replace(self.buying(self.vendors), reads=np.ones_like(self.always))

    def best_fixed(self) -> Score:
        """The one set of vendors that is best for all rows."""
        allowed = [each for each in self.menu if self._fee(each) <= self.limits.fixed_cost or not each]
        return self.buying(min(allowed, key=lambda each: self.valid.weights @ self._losses(each, self._fee(each))))

    def waterfall(self) -> Waterfall:
        return self.tuned(self.menu, np.ones(len(self.valid), bool), self.always[None])

    def tuned(self, menu: list[Vendors], rows: Masks, paid: Masks) -> Waterfall:
        """The best for some validation rows, bool [rows], which have already `paid` for bool [rows or 1, columns]."""
        costs, free = self.limits.costs, self.nothing
        scores, weights = _one_number(self._fitted(free.vendors)[1]), rows * self.valid.weights.astype(np.float64)
        edges = np.r_[-math.inf, np.unique(np.quantile(scores, _BAND_EDGES)), math.inf]
        bins, least = np.searchsorted(edges, scores, side="right") - 1, costs.cost(paid | free.reads)
        payers = rows * self.valid.row_weights.astype(np.float64)  # which differ from the weights by any exposure
        room = self.limits.max_cost * self.valid.row_weights.sum(dtype=np.float64) - (payers * least).sum()

        def in_bands(values: Float64s) -> Float64s:
            """[low, high]: the total from one edge to another."""
            below = np.r_[0, np.bincount(bins, values, len(edges) - 1).cumsum()]
            return below - below[:, None]

        best, most, ascending = Waterfall(free, free), 0.0, edges[:, None] < edges
        for vendors in (each for each in menu if each and self._fee(each) <= self.limits.cost_cap):
            bought = self.buying(vendors)
            extra = costs.cost(paid | bought.reads) - least
            saved = self._losses(free.vendors, 0.0) - self._losses(vendors, extra)
            for stake, floor, reached in self._floors():
                allowed = ascending & (in_bands(payers * reached * extra) <= room * (1 + 1e-9))
                gains = np.where(allowed, in_bands(weights * reached * saved), 0)
                if gains.max() > most:
                    low, high = edges[list(np.unravel_index(gains.argmax(), gains.shape))].tolist()
                    best, most = Waterfall(free, bought, low, high, stake, floor), float(gains.max())
        return best

    def refitted(self, policy: Policy) -> Policy:
        """The same policy, whose scores have trained on the validation rows too, for as many rounds for each row."""
        if isinstance(policy, Waterfall):
            return replace(policy, free=self._refitted(policy.free), bought=self._refitted(policy.bought))
        return self._refitted(policy)

    def _refitted(self, score: Score) -> Score:
        if score.vendors not in self._refits:
            first, rows = self.buying(score.vendors), Rows.concatenate([self.train, self.valid])
            rounds = round(max(first.trees.booster.best_iteration, 1) * len(rows) / len(self.train))
            self._refits[score.vendors] = self._trees(rows, None, first.reads, rounds)
        return replace(score, trees=self._refits[score.vendors])

    @cached_property
    def vendors(self) -> Vendors:
        """Those that sell anything which is not free."""
        return frozenset(np.flatnonzero((self.limits.costs.lines & ~self._free).any(1)).tolist())

    @cached_property
    def menu(self) -> list[Vendors]:
        """The sets that are tried, smallest first. Their number grows with the logarithm of the number of vendors.

        The vendors that add least for their fee are dropped, a few at a time. Of the last three, and of the three that
        add most whatever their fee, every subset is tried.
        """
        kept, path = self.vendors, []
        strongest = sorted(kept, key=self._gains(kept).item, reverse=True)[:_COMBINED]
        while len(kept) > _COMBINED:
            path.append(kept)
            gains = self._gains(kept)
            ranked = sorted(kept, key=lambda vendor: -gains[vendor] / self._marginal_fees[vendor])
            kept = frozenset(ranked[: max(int(_KEPT_PER_STEP * len(kept)), _COMBINED)])
        few = [each for three in (kept, strongest) for size in range(4) for each in combinations(sorted(three), size)]
        return sorted(dict.fromkeys([*map(frozenset, few), *path]), key=len)

    @cached_property
    def _free(self) -> Masks:
        """[columns]: those that every row reads, and those that then cost nothing."""
        return self.always | (self.limits.costs.marginal(self.always) == 0)

    @cached_property
    def _marginal_fees(self) -> Float64s:
        """[lines]: for the whole of each."""
        costs = self.limits.costs
        return (costs.cost(costs.lines | self._free) - costs.cost(self._free)).clip(min=1e-300)

    def _fitted(self, vendors: Vendors) -> tuple[Score, Float64s]:
        """With its predictions for the validation rows. A column that no tree splits on is not bought."""
        if vendors not in self._scores:
            columns = self._free | self.limits.costs.lines[sorted(vendors)].any(0)
            trees = self._trees(self.train, self.valid, columns, _MOST_TREES)
            predictions, masks = trees.predict_with_mask(self.valid.cells)
            first = self.nothing.reads if vendors else self.always
            self._scores[vendors] = Score(vendors, trees, masks[0] | first), predictions
        return self._scores[vendors]

    def _trees(self, train: Rows, valid: Rows | None, columns: Masks, rounds: int) -> PlainTrees:
        leaves = 16 if len(self.train) > _SMALL_TABLE else 8
        shape = {"num_leaves": leaves, "learning_rate": 0.08, "feature_fraction": 0.8}
        places = tuple(np.flatnonzero(columns).tolist())
        return PlainTrees.fit(self.encoder, train, valid, places, shape, rounds, self.seed)

    def _gains(self, vendors: Vendors) -> Float64s:
        """[lines]: of the splits on the columns that each sells, when these vendors are bought."""
        trees, gains = self.buying(vendors).trees, np.zeros(len(self.always))
        gains[list(trees.columns)] = trees.gains[: len(trees.columns)]
        return (self.limits.costs.lines & ~self._free) @ gains

    def _fee(self, vendors: Vendors) -> float:
        return float(self.limits.costs.cost(self.buying(vendors).reads))

    def _losses(self, vendors: Vendors, fees: Float64s | float) -> Float64s:
        """[validation rows]. Fees count only where errors cost money too."""
        predictions, cells, labels = self._fitted(vendors)[1], self.valid.cells, self.valid.labels
        if self.payoff is None:
            return self.encoder.task.row_losses(labels, predictions)
        return self.payoff.error_costs(cells, labels, predictions[:, 1] >= self.payoff.thresholds(cells)) + fees

    def _floors(self) -> Iterator[tuple[Stake | None, float, Masks | bool]]:
        """Each floor on a stake, with the validation rows that reach it."""
        yield None, 0.0, True
        for stake in self.payoff.stakes if self.payoff else ():
            amounts = stake.amounts(self.valid.cells)
            for floor in np.unique(np.quantile(amounts, _FLOORS, method="nearest")).tolist():
                yield stake, floor, amounts >= floor


def _one_number(predictions: Float64s) -> Float64s:
    """[rows]: the second of two classes' probability, the likeliest of more classes', or the predicted number."""
    return predictions[:, 1] if predictions.shape[1] == 2 else predictions.max(1)
