"""The forward tree: each node opens the next most useful column, or splits on what is open already.

A split may test one cell, or a scorecard for the prediction so far. So easy rows stop early, and hard ones read on.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from diwift_dist.arrays import Float32s
from diwift_dist.model.features import MAX_RATE_CLASSES
from diwift_dist.model.tree import ScorecardSplit, Split
from diwift_dist.selection.backward import elimination_path
from diwift_dist.selection.evaluator import Samples
from diwift_dist.selection.growth import Growth
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.selection.splitting import Conditions, fit_points
from diwift_dist.tables.rows import Masks

SCORE_BINS = 24  # quantile bins of a scorecard's total, between which a split may lie
SCORE_CLIP = 7.0  # log-odds

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class _Options:
    """What a node could open next. moves: bool [moves, columns]. costs: [moves], for one row, in average columns.

    gains: [rows, moves], from `Samples.gains`, and weights: [rows], for the first few of the node's rows.
    """

    moves: Masks
    costs: NDArray[np.float64]
    gains: Float32s
    weights: Float32s

    def split_gains(self, right: Masks, price: float, min_share: float, growth: Growth) -> NDArray[np.float64]:
        """[splits], from bool [rows, splits]: what it gains if each side makes its own best move, or stops.

        Pruning settles the price later, so this is a mean over prices near the expected one.
        """
        columns = np.c_[self.gains, self.weights, np.ones(len(right), np.float32)]
        whole, right_sums = columns.sum(0), right.T.astype(np.float32) @ columns

        def value(sums: Float32s) -> NDArray[np.float64]:
            prices = price * np.array(growth.forward_price_factors)[:, None, None]
            surplus = (sums[:, :-2] - prices * sums[:, -2:-1] * self.costs).clip(min=0)
            share = growth.forward_sum_share
            return ((1 - share) * surplus.max(2) + share * surplus.sum(2)).mean(0)

        gains = value(right_sums) + value(whole - right_sums) - value(whole[None])
        large_enough = np.minimum(right_sums[:, -1], len(right) - right_sums[:, -1]) >= min_share * len(right)
        return np.where(large_enough, gains - growth.forward_split_columns * price * whole[-2], 0.0)

    def common_column(self, right: Masks, price: float, growth: Growth) -> Masks | None:
        """One that both sides of a split would open soon, even at the highest price. right: [rows]."""
        sides, single = np.stack([~right, right]).astype(np.float32), self.moves.sum(1) == 1
        charges = max(growth.forward_price_factors) * price * (sides @ self.weights)[:, None] * self.costs
        surplus = (sides @ self.gains - charges)[:, single]
        wanted = (surplus > growth.common_column_share * surplus.max(1, keepdims=True).clip(min=0)).all(0)
        return self.moves[single][np.where(wanted, surplus.sum(0), -np.inf).argmax()] if wanted.any() else None

    def best_among(self, columns: Masks, price: float) -> Masks | None:
        """That of these columns which earns most beyond its price, if any does."""
        inside = (self.moves.sum(1) == 1) & (self.moves & columns).any(1)
        surplus = np.where(inside, self.gains.sum(0) - price * self.weights.sum() * self.costs, 0)
        return self.moves[surplus.argmax()] if surplus.max() > 0 else None


@dataclass(frozen=True)
class ForwardGrower:
    """Grows a forward tree among the `candidates`, bool [columns], for a `price` in units of the loss.

    conditions: on the root's rows. A method's `index`, [rows], says which of those its samples are.
    limited: whether a limit binds. The tree then grows further, and its leaves share each column's penalty.
    """

    growth: Growth
    objective: Objective
    candidates: Masks
    conditions: Conditions
    price: float
    max_depth: int
    min_samples_leaf: int
    limited: bool = False

    def grow(self, samples: Samples, index: Indices, opened: Masks, promising: Masks, depth: int = 0) -> Node:
        """`promising`, bool [columns], marks the candidates that are still worth measuring.

        A split divides the rows for good, so it waits while there is a column that both its sides want. It also
        closes the order to its vendor, so it waits for that vendor's priced cells that pay, and shuts the others.
        """
        sets, few = [opened], samples.first(self.growth.forward_rows)
        may_split = depth < self.max_depth and len(samples) >= 2 * self.min_samples_leaf
        while options := self._options(few, opened, promising):
            promising = self._promising(options, opened)
            if may_split and (split := self._best_split(few, index, opened, options)):
                column = options.common_column(split.goes_right(few.cells), self.price, self.growth)
                shut = self.objective.costs.settled_by(split.columns) & ~opened
                if column is None and (column := options.best_among(shut, self.price)) is None:
                    below, promising = replace(self, candidates=self.candidates & ~shut), promising & ~shut
                    sides = (below.grow(*side, opened, promising, depth + 1) for side in _sides(samples, index, split))
                    return self._inner_node(samples, np.stack(sets), split, *sides)
            elif (column := self._next_column(options)) is None:
                break
            opened = opened | column
            sets.append(opened)
        return measured(samples, self.objective, np.stack(sets), self.limited)

    def grow_below(self, top: Node, samples: Samples, index: Indices, depth: int = 0) -> Node:
        """A backward tree's splits, with a forward tree under each of its leaves."""
        column_sets = top.column_sets[::-1]  # from the columns that were split on, upwards
        if not top.branches:
            return self.grow(samples, index, column_sets[0], self.candidates, depth)
        ((split, *children),) = top.branches
        sides = zip(children, _sides(samples, index, split), strict=True)
        shut = self.objective.costs.settled_by(split.columns) & ~children[0].column_sets.any(0)
        below = replace(self, candidates=self.candidates & ~shut)
        low, high = (below.grow_below(child, *side, depth + 1) for child, side in sides)
        return self._inner_node(samples, column_sets, split, low, high)

    def _inner_node(self, samples: Samples, column_sets: Masks, split: Split, low: Node, high: Node) -> Node:
        """A limit on routes or rounds may make it a leaf, which must then be able to read what its subtrees would."""
        limits = self.objective.limits
        if min(limits.max_routes, limits.max_rounds) < math.inf:
            furthest = np.logical_or.reduce(np.vstack([column_sets, low.column_sets, high.column_sets]))
            few = samples.first(self.growth.forward_rows)
            path = elimination_path(few, self.objective, furthest, column_sets[-1], self.growth)
            column_sets = np.vstack([column_sets[:-1], path.column_sets[::-1]])
        node = measured(samples, self.objective, column_sets, self.limited)
        return replace(node, branches=[(split, low, high)], split_penalty=self._split_penalty(samples))

    def _split_penalty(self, samples: Samples) -> float:
        return self.growth.forward_split_penalty * samples.evaluator.chance_gain

    def _options(self, samples: Samples, opened: Masks, promising: Masks) -> _Options | None:
        objective = self.objective
        moves = objective.moves(promising & ~opened)
        affordable = moves[(moves.sum(1) == 1) & objective.limits.allow_row(opened | moves)].any(0)
        if not affordable.any():
            return None
        moves = objective.moves(affordable)
        costs = objective.cost(opened | moves) - objective.cost(opened)
        return _Options(moves, costs, samples.gains(opened, moves), samples.weights)

    def _promising(self, options: _Options, opened: Masks) -> Masks:
        """The candidates that help some of the rows most for their cost, and those that were not measured."""
        count = self.growth.forward_candidates
        order = np.argsort(-options.gains.clip(min=0).sum(0) / options.costs, kind="stable")
        best, measured = np.logical_or.reduce(options.moves[order[:count]]), options.moves.any(0)
        unmeasured = np.flatnonzero(self.candidates & ~measured & ~opened)
        best[np.random.default_rng(int(opened.sum())).permutation(unmeasured)[: count // 3]] = True
        return best

    def _next_column(self, options: _Options) -> Masks | None:
        """That which gains most for its cost. A group that wins as a whole is entered by its best column."""
        totals = options.gains.sum(0)
        ratios = totals / options.weights.sum() / options.costs
        share = self.growth.limited_opening_share if self.limited else self.growth.opening_share
        if ratios.max() <= share * self.price:
            return None
        moves = options.moves
        inside = (moves.sum(1) == 1) & (moves & moves[ratios.argmax()]).any(1)
        return moves[np.where(inside, ratios, -np.inf).argmax()]

    def _best_split(self, samples: Samples, index: Indices, opened: Masks, options: _Options) -> Split | None:
        usable = np.flatnonzero(opened[self.conditions.column])
        if not len(usable):
            return None
        met = self.conditions.met[index[: len(samples)]][:, usable]
        least_gain = self._split_penalty(samples)

        def gains(right: Masks) -> NDArray[np.float64]:
            return options.split_gains(right, self.price, self.min_samples_leaf / len(index), self.growth)

        by_cell = gains(met)
        best: Split = self.conditions.splits[usable[by_cell.argmax()]]
        best_gain = by_cell.max()
        scores = _scores(samples.evaluator.outputs(opened))
        by_score = (
            gains((scores[:, :, None] > _cuts(scores)).reshape(len(scores), -1)).reshape(scores.shape[1], -1).max(1)
        )
        if self.growth.scorecard_conditions and by_score.max() > max(least_gain, best_gain):
            points = fit_points(met.astype(np.float32), scores[:, by_score.argmax()], self.growth.scorecard_conditions)
            totals: np.ndarray = met @ points.astype(np.float32)
            cuts = _cuts(totals[:, None])[0]
            by_total, used = gains(totals[:, None] > cuts), np.flatnonzero(points)
            if len(used) > 1 and by_total.max() > best_gain:
                conditions = tuple(self.conditions.splits[at] for at in usable[used])
                best = ScorecardSplit(conditions, tuple(points[used].tolist()), int(cuts[by_total.argmax()]))
                best_gain = by_total.max()
        return best if best_gain > least_gain else None


def _sides(samples: Samples, index: Indices, split: Split) -> Iterator[tuple[Samples, Indices]]:
    right = split.goes_right(samples.cells)
    return zip(samples.split(split), (index[~right], index[right]), strict=True)


def _scores(outputs: Float32s) -> Float32s:
    """[rows, scores]: the one output, or each class's log-odds; beyond SCORE_CLIP all rows are alike in being sure."""
    if outputs.shape[1] > 1:
        chances = np.exp(outputs - logsumexp(outputs, 1, keepdims=True)).clip(1e-6, 1 - 1e-6)
        outputs = np.log(chances / (1 - chances))[:, np.argsort(-chances.var(0))[:MAX_RATE_CLASSES]]
    top = outputs.max(0)
    return outputs.clip(np.minimum(-SCORE_CLIP, top - SCORE_CLIP), np.maximum(SCORE_CLIP, outputs.min(0) + SCORE_CLIP))


def _cuts(scores: Float32s) -> Float32s:
    """[scores, cuts]: their quantiles."""
    return np.sort(scores, 0)[np.arange(1, SCORE_BINS) * len(scores) // SCORE_BINS].T


def measured(samples: Samples, objective: Objective, column_sets: Masks, shared: bool) -> Node:
    """A leaf that may read any of these column sets, each of which holds the one before."""
    losses = [samples.evaluator.loss(columns) for columns in column_sets]
    penalties = column_sets @ objective.column_penalties(samples, shared)
    return Node(column_sets, losses + penalties, samples.weights.sum() * objective.cost(column_sets))
