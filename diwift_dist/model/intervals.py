"""Prediction intervals for regression, by normalised split conformal prediction.

A row's interval is its prediction plus or minus q * spread. The spread depends on the row's prediction and its mask,
and so on no cell that it did not read. q is a quantile of |error| / spread over rows that shaped neither the model nor
the spread, which is what makes the coverage hold however good or bad the spread is.
"""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.errors import InputError
from diwift_dist.model.saved import Saved
from diwift_dist.tables.rows import Masks

_MAX_KNOTS = 8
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
        edges = np.quantile(predictions, np.arange(1, bins) / bins)
        bin_of = np.unique(np.searchsorted(edges, predictions), return_inverse=True)[1]
        knots, curve = (
            np.bincount(bin_of, weights * values) / np.bincount(bin_of, weights) for values in (predictions, errors)
        )
        curve = np.maximum(curve, _MIN_RELATIVE_SPREAD * typical)
        _, first, route_of, sizes = np.unique(_keys(masks), return_index=True, return_inverse=True, return_counts=True)
        factors = _pooled_ratios(errors / np.interp(predictions, knots, curve), route_of, weights)
        kept = sizes >= _MIN_ROUTE_ROWS
        return cls(knots, curve, masks[first[kept]], np.maximum(factors[kept], _MIN_RELATIVE_SPREAD))

    @cached_property
    def _factor_of(self) -> dict[bytes, float]:
        return dict(zip(_keys(self.routes).tolist(), self.factors.tolist(), strict=True))

    def __call__(self, predictions: Float64s, masks: Masks) -> Float64s:
        routes, route_of = np.unique(_keys(masks), return_inverse=True)
        factors = np.array([self._factor_of.get(route, 1.0) for route in routes.tolist()])
        return np.interp(predictions, self.knots, self.errors) * factors[route_of]


def _keys(masks: Masks) -> NDArray[np.void]:
    """[rows]: each mask as one comparable value."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    return packed.view(f"V{packed.shape[1]}")[:, 0]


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


@dataclass(frozen=True, eq=False)
class Intervals:
    """scores: [calibration rows], their |error| / spread, ascending. coverages: what each score covers of new rows."""

    spread: Spread
    scores: Float64s
    coverages: Float64s

    @classmethod
    def calibrate(
        cls, spread: Spread, predictions: Float64s, masks: Masks, errors: Float64s, weights: Float64s
    ) -> Self:
        """With equal weights, the k-th smallest of n scores covers k / (n + 1) of new rows."""
        scores = errors / spread(predictions, masks)
        order = np.argsort(scores)
        new_row = weights @ weights / weights.sum()  # the weight of a typical row, drawn by weight
        return cls(spread, scores[order], np.cumsum(weights[order]) / (weights.sum() + new_row))

    def bounds(self, predictions: Float64s, masks: Masks, coverage: float) -> Float64s:
        """[rows, 2]: the low and the high end, from predictions [rows] in the target's units."""
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise InputError(f"The coverage must lie between 0 and 1, such as 0.9, and not {coverage!r}")
        rank = int(np.searchsorted(self.coverages, coverage - 1e-12))
        if rank == len(self.scores):
            raise InputError(
                f"{len(self.scores):,} validation rows were set aside for intervals, which vouches for a coverage of "
                f"at most {np.floor(1e4 * self.coverages[-1]) / 1e4:g}; ask for less, or train with more rows"
            )
        reach = self.scores[rank] * self.spread(predictions, masks)
        return np.stack([predictions - reach, predictions + reach], axis=1)

    def to_saved(self) -> Saved:
        return {
            "knots": self.spread.knots,
            "errors": self.spread.errors,
            "routes": self.spread.routes,
            "route_factors": self.spread.factors,
            "scores": self.scores,
            "coverages": self.coverages,
        }

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        spread = Spread(saved["knots"], saved["errors"], saved["routes"], saved["route_factors"])
        return cls(spread, saved["scores"], saved["coverages"])
