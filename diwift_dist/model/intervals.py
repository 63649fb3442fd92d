"""Prediction intervals for regression, by normalised split conformal prediction.

A row's interval runs from q * below under its prediction to q * above over it. Both reaches depend on the prediction
and the cells read, and so on no other cell. q is a quantile of the scores, error / reach, of rows that shaped neither
the model nor the reaches, which is what makes the coverage hold however good or bad the reaches are.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr, ndtri

from diwift_dist.arrays import Float64s, row_keys
from diwift_dist.errors import InputError
from diwift_dist.model.boosted import BoostedHead
from diwift_dist.model.head import raw_in_blocks
from diwift_dist.model.saved import Saved
from diwift_dist.tables.encoder import LARGEST_CELL
from diwift_dist.tables.rows import Cells, Masks

TAIL = 0.05  # the share of targets beyond each reach, which other coverages scale
FLOOR_MARGIN = 1.25  # on the chance of a target at the floor, since too low a chance costs more than too high a one

_MAX_KNOTS = 12
_ROWS_PER_KNOT = 100
_MIN_ROUTE_ROWS = 10
_MIN_RELATIVE_SPREAD = 0.05  # of the mean error, so that a group that happened to be fitted exactly keeps some width


@dataclass(frozen=True, eq=False)
class Spread:
    """A row's expected absolute error, in the target's units: a curve in its prediction, times a factor for its route.

    knots, errors: [knots]. The curve is linear between them and level beyond.
    routes: bool [routes, columns], the masks that have a factor. factors: [routes]. Any other mask has 1.
    """

    knots: Float64s
    errors: Float64s
    routes: Masks
    factors: Float64s

    @classmethod
    def fit(cls, predictions: Float64s, masks: Masks, errors: Float64s, weights: Float64s) -> Self:
        """From [rows] of predictions, absolute errors and weights above zero."""
        typical = float(np.average(errors, weights=weights)) or 1.0
        bins = min(max(len(errors) // _ROWS_PER_KNOT, 1), _MAX_KNOTS)
        outer = ndtri(min(_ROWS_PER_KNOT / len(errors), 0.5))  # the ends get fewer rows, as errors change most there
        edges = np.quantile(predictions, ndtr(np.linspace(outer, -outer, bins - 1)))
        bin_of = np.unique(np.searchsorted(edges, predictions), return_inverse=True)[1]
        knots, curve = (
            np.bincount(bin_of, weights * values) / np.bincount(bin_of, weights) for values in (predictions, errors)
        )
        curve = np.maximum(curve, _MIN_RELATIVE_SPREAD * typical)
        _, first, route_of, sizes = np.unique(
            row_keys(masks), return_index=True, return_inverse=True, return_counts=True
        )
        factors = _pooled_ratios(errors / np.interp(predictions, knots, curve), route_of, weights)
        kept = sizes >= _MIN_ROUTE_ROWS
        return cls(knots, curve, masks[first[kept]], np.maximum(factors[kept], _MIN_RELATIVE_SPREAD))

    def evened(self, masks: Masks, missed: NDArray[np.bool_], weights: Float64s) -> Self:
        """Wider in the routes where new rows are `missed` more often than chance explains, and narrower where less."""
        routes, route_of = np.unique(row_keys(masks), return_inverse=True)
        tails = np.clip(TAIL * _pooled_ratios(missed.astype(np.float64), route_of, weights), TAIL / 4, 4 * TAIL)
        widening = dict(zip(routes.tolist(), ndtri(TAIL) / ndtri(tails), strict=True))
        return replace(
            self, factors=self.factors * [widening.get(route, 1.0) for route in row_keys(self.routes).tolist()]
        )

    @cached_property
    def _factor_of(self) -> dict[bytes, float]:
        return dict(zip(row_keys(self.routes).tolist(), self.factors.tolist(), strict=True))

    def __call__(self, predictions: Float64s, masks: Masks) -> Float64s:
        routes, route_of = np.unique(row_keys(masks), return_inverse=True)
        factors = np.array([self._factor_of.get(route, 1.0) for route in routes.tolist()])
        return np.interp(predictions, self.knots, self.errors) * factors[route_of]


def _pooled_ratios(values: Float64s, group_of: NDArray[np.intp], weights: Float64s) -> Float64s:
    """[groups]: each group's mean over the overall mean, shrunk towards 1 by as much as it could be chance.

    The variance between groups is estimated as in a one-way analysis of variance, so where groups differ by no more
    than their sampling error, all get 1.
    """
    totals = np.bincount(group_of, weights)
    overall = np.average(values, weights=weights)
    if not overall or not 1 < len(totals) < len(values):
        return np.ones(len(totals))
    means = np.bincount(group_of, weights * values) / totals
    sizes = totals**2 / np.bincount(group_of, weights**2)  # effective rows
    within = np.average((values - means[group_of]) ** 2, weights=weights) * len(values) / (len(values) - len(totals))
    between = (sizes @ (means - overall) ** 2 - (len(sizes) - 1) * within) / (sizes.sum() - sizes @ sizes / sizes.sum())
    if between <= 0:
        return np.ones(len(totals))
    return 1 + between / (between + within / sizes) * (means / overall - 1)


class Predicted(NamedTuple):
    """values: [rows], in the target's units. cells, masks: [rows, columns]."""

    values: Float64s
    cells: Cells
    masks: Masks


def with_prediction(predicted: Predicted, spread: Spread) -> tuple[Cells, Masks]:
    """The cells and masks with the prediction as a last column, in expected errors."""
    last = np.clip((predicted.values - spread.knots[0]) / spread.errors.mean(), -LARGEST_CELL, LARGEST_CELL)
    return np.c_[predicted.cells, last.astype(np.float32)], np.c_[predicted.masks, np.ones(len(last), bool)]


@dataclass(frozen=True, eq=False)
class Sides:
    """What the cells read say of a row's error, beyond its `Spread`. The trees take cells `with_prediction`.

    Their outputs, plus `offsets`, are the logarithms of three factors: on both reaches, on that below, and on that
    above. If training had targets at the floor, such as claims of zero, a fourth is the log-odds of being one.
    """

    trees: BoostedHead
    offsets: Float64s

    def __call__(self, predicted: Predicted, spread: Spread) -> tuple[Float64s, Float64s, Float64s]:
        """[rows]: the factor below, the factor above, and the score from which the low end is the floor itself.

        That is where the chance of the floor would fill a normal tail, as an end just above it would miss them all.
        """
        outputs = raw_in_blocks(self.trees, *with_prediction(predicted, spread), len(self.offsets)) + self.offsets
        below, above = np.exp(outputs[:, :1] + outputs[:, 1:3]).T
        chance = expit(outputs[:, 3]) if len(self.offsets) > 3 else np.zeros(len(outputs))
        return below, above, ndtri(np.minimum(FLOOR_MARGIN * chance, 0.5)) / ndtri(TAIL)


@dataclass(frozen=True, eq=False)
class Intervals:
    """scores: [calibration rows], ascending. coverages: what each score covers of new rows.

    Without `sides`, as in format 2, both reaches are the spread.
    """

    spread: Spread
    scores: Float64s
    coverages: Float64s
    sides: Sides | None = None

    def calibrated(self, predicted: Predicted, targets: Float64s, weights: Float64s) -> Self:
        """With equal weights, the k-th smallest of n scores covers k / (n + 1) of new rows."""
        scores = self.scores_of(predicted, targets)
        order = np.argsort(scores)
        new_row = weights @ weights / weights.sum()  # the weight of a typical row, drawn by weight
        return replace(self, scores=scores[order], coverages=np.cumsum(weights[order]) / (weights.sum() + new_row))

    def scores_of(self, predicted: Predicted, targets: Float64s) -> Float64s:
        """[rows]: the least q at which each interval would hold its target."""
        (below, above, to_floor), residuals = self._reaches(predicted), targets - predicted.values
        return np.where(residuals < 0, np.minimum(-residuals / below, to_floor), residuals / above)

    def bounds(self, predicted: Predicted, coverage: float, floor: float = -np.inf) -> Float64s:
        """[rows, 2]: the low and the high end."""
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise InputError(f"The coverage must lie between 0 and 1, such as 0.9, and not {coverage!r}")
        rank = int(np.searchsorted(self.coverages, coverage - 1e-12))
        if rank == len(self.scores):
            raise InputError(
                f"{len(self.scores):,} validation rows were set aside for intervals, which vouches for a coverage of "
                f"at most {np.floor(1e4 * self.coverages[-1]) / 1e4:g}; ask for less, or train with more rows"
            )
        (below, above, to_floor), score = self._reaches(predicted), self.scores[rank]
        low = np.where(score >= to_floor, floor, np.maximum(predicted.values - score * below, floor))
        return np.stack([low, predicted.values + score * above], axis=1)

    def _reaches(self, predicted: Predicted) -> tuple[Float64s, Float64s, Float64s | float]:
        """[rows]: below and above, in the target's units, and the score from which the low end is the floor."""
        spread = self.spread(predicted.values, predicted.masks)
        below, above, to_floor = self.sides(predicted, self.spread) if self.sides else (1.0, 1.0, np.inf)
        return spread * below, spread * above, to_floor

    def to_saved(self) -> Saved:
        return {
            "knots": self.spread.knots,
            "errors": self.spread.errors,
            "routes": self.spread.routes,
            "route_factors": self.spread.factors,
            "scores": self.scores,
            "coverages": self.coverages,
        } | ({"sides": {"trees": self.sides.trees.to_saved(), "offsets": self.sides.offsets}} if self.sides else {})

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        spread = Spread(saved["knots"], saved["errors"], saved["routes"], saved["route_factors"])
        sides = saved.get("sides") and Sides(BoostedHead.from_saved(saved["sides"]["trees"]), saved["sides"]["offsets"])
        return cls(spread, saved["scores"], saved["coverages"], sides)
