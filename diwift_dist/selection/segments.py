"""Widen a finished tree on many rows: columns that a route lacks, and routes for rare segments that need their own.

A teacher learns little of a segment that holds one row in 200, so this asks its errors instead. A column's worth in
some rows is the gain of one Newton step on its bins, which is a score test. Two columns that matter only together show
in the product of their signs. Training rows find the segments and their columns, and validation rows say what those
gain.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.model.tree import CellSplit, LevelSplit, ThresholdSplit, Tree, missing_split
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.tables.rows import Cells, Masks

QUANTILES = (0.005, 0.02, 0.08, 0.25, 0.5, 0.75, 0.92, 0.98, 0.995)  # at which a number's bins end
SEGMENT_LEVELS = 250  # a category's commonest, each of which may be a segment
EFFECT_BINS = 12  # the most in which a column's effect is fitted
EFFECT_PRIOR_ROWS = 10.0  # shrinks the effect in each bin
EVIDENCE = 8.0  # a gain counts if chance gives as much less than once in e ** 8 times
SPLIT_COLUMNS = 0.05  # what each new route must gain, in prices of a column for all the rows
MIN_SEGMENT_ROWS = 100
MOST_PAIRED_COLUMNS = 100  # that a route lacks, for every two of them to be tested together
MOST_PRODUCTS = 5_000_000  # bins times columns squared times outputs, for that to be done in a column's segments
STAND_IN_SHARE = 0.8  # of a pair's gain; where one of the two gains as much with an open column, the other stays unread

_MISSING = 0

Effect = tuple[int, ...]
"""One column, or two that act together."""
Prior = Callable[[Cells], Float32s]
"""What each of some cells adds to the objective where it is read, [rows, columns]."""


@dataclass(frozen=True)
class Residuals:
    """Rows, and the derivatives of their loss in a teacher's outputs. These are [rows, outputs], times the weights."""

    cells: Cells
    weights: Float64s
    gradient: Float64s
    curvature: Float64s

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Masks) -> "Residuals":
        return Residuals(*(array[rows] for array in vars(self).values()))

    @staticmethod
    def concatenate(parts: Sequence["Residuals"]) -> "Residuals":
        """With weights that add up to one."""
        cells, *weighted = (np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0]))
        return Residuals(cells, *(array / weighted[0].sum() for array in weighted))


@dataclass(frozen=True)
class Binned:
    """Residuals with their cells' bins, [columns, rows]. The first bin is for missing cells."""

    rows: Residuals
    bins: NDArray[np.uint8]

    def side(self, split: CellSplit, right: bool) -> "Binned":
        taken = split.goes_right(self.rows.cells) == right
        return Binned(self.rows.take(taken), self.bins[:, taken])

    def effect_bins(self, *columns: int) -> NDArray[np.intp]:
        """[rows], for the effect of one column or the joint effect of two."""
        first, *second = (np.minimum(self.bins[column], EFFECT_BINS - 1) for column in columns)
        return (first * EFFECT_BINS + second[0] if second else first).astype(np.intp)

    def signs(self, columns: NDArray[np.intp]) -> Float32s:
        """[rows, columns]: 1 in the upper half of each column's values, and -1 in the lower."""
        signs = np.empty((len(self.rows), len(columns)), np.float32)
        for at, column in enumerate(columns.tolist()):
            below = np.bincount(self.bins[column]).cumsum() / len(self.rows)
            signs[:, at] = np.where(self.bins[column] > np.abs(below - 0.5).argmin(), 1, -1)
        return signs

    def best_pairs(
        self, signs: Float32s, gradient: Float64s, bins: NDArray[np.intp], members: Float64s
    ) -> tuple[NDArray[np.intp], Float64s]:
        """For each segment, the two of `signs` whose product gains most, [segments, 2]; and that gain.

        bins: [rows]. members: [segments, bins], which bins each segment holds.
        """
        count, outputs, pairs = members.shape[1], gradient.shape[1], np.triu_indices(signs.shape[1], 1)
        curvature = _totals(bins, self.rows.curvature, count)
        means = _totals(bins, gradient, count) / (curvature + self.prior_curvature)
        centred = (gradient - self.rows.curvature * means[bins]).astype(np.float32)
        products, ends = np.zeros((count, len(pairs[0]), outputs)), np.bincount(bins, minlength=count).cumsum()
        for at, rows in enumerate(np.split(bins.astype(np.uint8).argsort(kind="stable"), ends[:-1])):
            own = signs[rows]
            own -= own.sum(0) / max(len(rows), 1)  # or a column's own effect would show in its products
            products[at] = np.stack([((own.T * each) @ own)[pairs] for each in centred[rows].T], 1)
        by_segment, halves = np.tensordot(members, products, 1) / 2, members @ curvature / 2
        best = (by_segment**2 / (halves[:, None] + self.prior_curvature)).sum(2).argmax(1)
        found = by_segment[np.arange(len(members)), best]
        evidence = EVIDENCE + np.log(signs.shape[1])  # there are that many more pairs than columns
        return np.stack(pairs, 1)[best], self.gains(np.stack([found, -found], 1), np.stack([halves] * 2, 1), evidence)

    def gains(self, gradient: Float64s, curvature: Float64s, evidence: float = EVIDENCE) -> Float64s:
        """[...], from totals by bin, [..., bins, outputs]: what an effect gains beyond chance, if it clearly does."""
        prior, chance = self.prior_curvature, self._chance_gain
        found = (gradient**2 / (curvature + prior)).sum(-2) - gradient.sum(-2) ** 2 / (curvature.sum(-2) + prior)
        freedom = (curvature / (curvature + prior)).sum((-1, -2))
        surplus = found.sum(-1) / 2 - chance * freedom
        return np.where(surplus > 2 * chance * (np.sqrt(freedom * evidence) + evidence), surplus, 0.0)

    @cached_property
    def prior_curvature(self) -> float:
        return EFFECT_PRIOR_ROWS * float(self.rows.curvature.mean()) + np.finfo(float).tiny

    @cached_property
    def _chance_gain(self) -> float:
        return float(np.square(self.rows.gradient).sum() / (self.rows.curvature.sum() + self.prior_curvature)) / 2


def _totals(bins: NDArray[np.intp], values: Float64s, count: int) -> Float64s:
    """[count, outputs]."""
    return np.stack([np.bincount(bins, each, count) for each in values.T], 1)


@dataclass(frozen=True)
class Route:
    """A leaf's rows, the columns that it reads, and the splits that may still come below it."""

    train: Binned
    valid: Binned
    opened: Masks
    depth_left: int

    def side(self, split: CellSplit, right: bool) -> "Route":
        opened = self.opened | (np.arange(len(self.opened)) == split.column)
        return Route(self.train.side(split, right), self.valid.side(split, right), opened, self.depth_left - 1)


@dataclass(frozen=True)
class SegmentSearch:
    """allowed, categorical: bool [columns]. edges: where each number's bins end, or a category's last code.

    price: of an average column, in units of the loss.
    """

    objective: Objective
    price: float
    allowed: Masks
    categorical: Masks
    edges: Sequence[Float32s]
    prior: Prior

    @classmethod
    def of(
        cls, objective: Objective, price: float, allowed: Masks, categorical: Masks, cells: Cells, prior: Prior
    ) -> "SegmentSearch":
        """The bins follow these cells."""
        edges = []
        for column, values in enumerate(cells.T):
            known, quantiles = values[~np.isnan(values)], [1] if categorical[column] else QUANTILES
            edges.append(np.unique(np.quantile(known, quantiles, method="lower")) if len(known) else known)
        return cls(objective, price, allowed, categorical, edges, prior)

    def routes(self, tree: Tree, train: Residuals, valid: Residuals, max_depth: int) -> list[Route]:
        """One for each of the tree's leaves, in their order."""
        depths = np.zeros(len(tree.splits), int)
        for node in np.flatnonzero(~tree.is_leaf):
            depths[tree.children[node]] = depths[node] + 1
        (train_at, valid_at), routes = (tree.leaves(rows.cells) for rows in (train, valid)), []
        for leaf in np.flatnonzero(tree.is_leaf).tolist():
            own = self._binned(train.take(train_at == leaf)), self._binned(valid.take(valid_at == leaf))
            routes.append(Route(*own, tree.reads[leaf], max_depth - depths[leaf]))
        return routes

    def grow(self, route: Route, splitters: Masks | None = None, candidates: Masks | None = None) -> Node:
        """Below a split, only the `splitters` and `candidates` that showed something above it are tried."""
        candidates = self.allowed if candidates is None else candidates
        splitters = self.allowed & self.objective.routable if splitters is None else splitters
        node = self._leaf(route, candidates)
        below = replace(route, opened=node.best_set(self.price))
        hidden, found = self._lacking(below.opened, candidates), []
        if route.depth_left > 0 and len(route.train.rows) >= 2 * MIN_SEGMENT_ROWS and len(hidden):
            effects = [route.train.effect_bins(column) for column in hidden.tolist()]
            signs = route.train.signs(hidden) if _pairable(hidden) else None
            found = [self._segments(below, at, hidden, effects, signs) for at in np.flatnonzero(splitters).tolist()]
        if not (found := [one for one in found if one[0] > 0]):
            return self._leaf(route, self.allowed, jointly=True)
        segments, columns = max(found, key=itemgetter(0))[1], np.arange(len(splitters))
        splitters = np.isin(columns, [one[1][0][0].column for one in found])
        candidates = np.isin(columns, np.concatenate([one[2] for one in found]))
        split, right = segments[0] if len(segments) == 1 else (_any_of(segments), True)
        inside = self._parted(below.side(split, right), segments, candidates)
        outside = self.grow(below.side(split, not right), splitters, candidates)
        sides = (outside, inside) if right else (inside, outside)
        opening = node.losses[(node.column_sets == below.opened).all(1)].item()  # the sides count from there
        return replace(node, branches=[(split, *sides)], split_penalty=opening + SPLIT_COLUMNS * self.price)

    def _parted(self, route: Route, segments: Sequence[tuple[CellSplit, bool]], candidates: Masks) -> Node:
        """A balanced tree with a leaf for each of some levels."""
        node = self._leaf(route, candidates)
        if len(segments) == 1 or route.depth_left < 1:
            return node
        halves = segments[: len(segments) // 2], segments[len(segments) // 2 :]
        split = _any_of(halves[1])
        left, right = (self._parted(route.side(split, bool(at)), halves[at], candidates) for at in range(2))
        return replace(node, branches=[(split, left, right)], split_penalty=SPLIT_COLUMNS * self.price)

    def _leaf(self, route: Route, candidates: Masks, jointly: bool = False) -> Node:
        """Forward selection. The open columns are fitted first, so that none is credited with the teacher's misfit.

        `jointly` also counts a column's effects with each open one. A segment's column has such an effect, so this
        waits until no segment is left.
        """
        train, valid, opened, objective = route.train, route.valid, route.opened, self.objective
        share, sets, losses = train.rows.weights.sum(), [opened], [0.0]
        if len(train.rows) < MIN_SEGMENT_ROWS:
            return Node(opened[None], np.zeros(1), share * objective.cost(opened[None]))
        gradients = train.rows.gradient.copy(), valid.rows.gradient.copy()
        penalties = train.rows.weights @ self.prior(train.rows.cells)

        def totals(effect: Effect) -> tuple[Float64s, Float64s]:
            bins, count = train.effect_bins(*effect), EFFECT_BINS ** len(effect)
            return _totals(bins, gradients[0], count), _totals(bins, train.rows.curvature, count)

        def fit(effect: Effect) -> float:
            """Take it out of the gradients, and return its gain on the validation rows."""
            gradient, curvature = totals(effect)
            steps = [
                (-gradient / (curvature + train.prior_curvature))[rows.effect_bins(*effect)] for rows in (train, valid)
            ]
            gain = -float((steps[1] * (gradients[1] + valid.rows.curvature * steps[1] / 2)).sum())
            for own, rows, step in zip(gradients, (train, valid), steps, strict=True):
                own += rows.rows.curvature * step
            return gain

        def gain_of(effect: Effect) -> float:
            return float(train.gains(*totals(effect)))

        for column in np.flatnonzero(opened).tolist():
            fit((column,))
        hidden, partners = np.flatnonzero(candidates & ~opened).tolist(), np.flatnonzero(opened & jointly).tolist()
        effects = {column: [(column,), *((column, other) for other in partners)] for column in hidden}
        while effects:
            found = {column: {one: gain for one in own if (gain := gain_of(one))} for column, own in effects.items()}
            columns, gains = np.array(list(found)), np.array([sum(own.values()) for own in found.values()])
            surplus = gains - penalties[columns] - self.price * share * self._costs(sets[-1], columns)
            if not (pays := (surplus > 0) & (gains > 0) & objective.limits.within_reach(sets[-1])[columns]).any():
                break
            best = int(columns[np.where(pays, surplus, 0).argmax()])
            sets.append(sets[-1] | (np.arange(len(opened)) == best))
            losses.append(losses[-1] - sum(fit(one) for one in found[best] if gain_of(one)) + penalties[best])
            effects = {column: list(own) for column, own in found.items() if own and column != best}
        while _pairable(left := self._lacking(sets[-1], candidates)):
            whole = np.zeros(len(train.rows), np.intp), np.ones((1, 1))
            (pair,), (product_gain,) = train.best_pairs(train.signs(left), gradients[0], *whole)
            if not product_gain:
                break
            # One of the two may only stand in for an open column.
            effect = tuple(left[pair].tolist())
            rivals = [(one, other) for one in effect for other in np.flatnonzero(sets[-1]).tolist()]
            if rivals and gain_of(rival := max(rivals, key=gain_of)) > STAND_IN_SHARE * gain_of(effect):
                effect = rival
            both = sets[-1] | np.isin(np.arange(len(opened)), effect)
            penalty, cost = penalties[both & ~sets[-1]].sum(), objective.cost(both) - objective.cost(sets[-1])
            pays = gain_of(effect) > max(penalty + self.price * share * cost, 0)
            if not (pays and objective.limits.allow_row(both)):
                break
            sets.append(both)
            losses.append(losses[-1] - fit(effect) + penalty)
        return Node(np.stack(sets), np.array(losses), share * objective.cost(np.stack(sets)))

    def _segments(
        self,
        route: Route,
        column: int,
        hidden: NDArray[np.intp],
        effects: Sequence[NDArray[np.intp]],
        signs: Float32s | None,
    ) -> tuple[float, list[tuple[CellSplit, bool]], NDArray[np.intp]]:
        """What routes by this column earn; its segments, each a split and a side; and the columns that pay there.

        effects, signs: those of the `hidden` columns.
        """
        train, rows, (segments, members) = route.train, route.train.rows, self._conditions(column)
        bins, count = train.bins[column].astype(np.intp), members.shape[1]
        sizes, shares = (members @ np.bincount(bins, each, count) for each in (None, rows.weights))
        gains, offsets = np.zeros((len(members), len(hidden))), bins * EFFECT_BINS
        for at in np.flatnonzero(hidden != column).tolist():
            pairs = offsets + effects[at]
            tables = (_totals(pairs, each, count * EFFECT_BINS) for each in (rows.gradient, rows.curvature))
            gradient, curvature = (np.tensordot(members, one.reshape(count, EFFECT_BINS, -1), 1) for one in tables)
            gains[:, at] = train.gains(gradient, curvature)
        if signs is not None and count * len(hidden) ** 2 * rows.gradient.shape[1] <= MOST_PRODUCTS:
            places, together = train.best_pairs(signs, rows.gradient, bins, members)
            gains[np.arange(len(members))[:, None], places] += together[:, None] / 2
        surplus = (gains - self.price * shares[:, None] * self._costs(route.opened, hidden)).clip(min=0)
        surplus *= self.objective.limits.within_reach(route.opened | (np.arange(len(route.opened)) == column))[hidden]
        large_enough = np.minimum(sizes, len(rows) - sizes) >= MIN_SEGMENT_ROWS
        earned = (surplus.sum(1) - SPLIT_COLUMNS * self.price).clip(min=0) * large_enough
        chosen = np.flatnonzero(earned) if self.categorical[column] else earned.argmax(keepdims=True)
        charge = self.price * rows.weights.sum() * self._costs(route.opened, np.array([column]))[0]
        return earned[chosen].sum() - charge, [segments[at] for at in chosen], hidden[surplus[earned > 0].any(0)]

    def _conditions(self, column: int) -> tuple[list[tuple[CellSplit, bool]], Float64s]:
        """The column's possible segments, and [segments, bins]: which bins each holds. A number's are its tails."""
        segments: list[tuple[CellSplit, bool]] = [(missing_split(column, bool(self.categorical[column])), True)]
        if self.categorical[column]:
            levels = int(min(self.edges[column].max(initial=0), SEGMENT_LEVELS))
            segments += [(LevelSplit(column, (code,)), True) for code in range(levels + 1)]
            return segments, np.eye(len(segments), len(segments) + 1)
        bins = np.arange(len(self.edges[column]) + 2)
        members = [bins == _MISSING]
        for at, edge in enumerate(self.edges[column].tolist(), 1):
            segments += [(ThresholdSplit(column, edge, True), False), (ThresholdSplit(column, edge), True)]
            members += [(bins != _MISSING) & (bins <= at), bins > at]
        return segments, np.array(members, float)

    def _binned(self, rows: Residuals) -> Binned:
        bins = np.zeros(rows.cells.shape[::-1], np.uint8)
        for column in np.flatnonzero(self.allowed).tolist():
            cells = np.ascontiguousarray(rows.cells[:, column])
            last = self._conditions(column)[1].shape[1] - 1
            found = cells.clip(0, last - 1) if self.categorical[column] else self.edges[column].searchsorted(cells)
            bins[column] = np.where(np.isnan(cells), _MISSING, found + 1)
        return Binned(rows, bins)

    def _lacking(self, opened: Masks, candidates: Masks) -> NDArray[np.intp]:
        """The candidates that a row with these columns may yet read."""
        return np.flatnonzero(candidates & ~opened & self.objective.limits.within_reach(opened))

    def _costs(self, opened: Masks, columns: NDArray[np.intp]) -> Float64s:
        """Of opening each of these too, in average columns."""
        return self.objective.cost(opened | (columns[:, None] == np.arange(len(opened)))) - self.objective.cost(opened)


def _pairable(columns: NDArray[np.intp]) -> bool:
    return 2 <= len(columns) <= MOST_PAIRED_COLUMNS


def _any_of(segments: Sequence[tuple[CellSplit, bool]]) -> LevelSplit:
    """The split that sends all of these levels right."""
    splits = [split for split, _ in segments if isinstance(split, LevelSplit)]
    levels = tuple(sorted(level for split in splits for level in split.levels))
    return LevelSplit(splits[0].column, levels, any(split.missing_right for split in splits))


def grafted(tree: Tree, leaves: Sequence[Node], at: int = 0) -> Node:
    """The tree with these nodes in place of its leaves. Pruning cannot remove its own splits."""
    if (split := tree.splits[at]) is None:
        return leaves[int(tree.is_leaf[:at].sum())]
    left, right = (grafted(tree, leaves, child) for child in tree.children[at].tolist())
    return Node(tree.surely_read[at : at + 1], np.array([np.inf]), np.zeros(1), [(split, left, right)])
