"""A statistic of some rows, with its sampling error.

A row's error is its weight times the statistic's derivative by that weight (the infinitesimal jackknife; for AUC this
is DeLong's method). The variance is the sum of their squares, and two statistics of the same rows subtract row by row.
Where rows come in clusters, such as one customer's or one period's, each cluster's errors are added up first.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, expit, logit, stdtrit

from diwift_dist.arrays import Float64s

STANDARD_ERRORS = 2.0  # by which a gain must exceed zero to count as real
CLEAR_GAIN = 0.02  # relative; what withholding a column, or preferring one copy to another, must gain

Interval = list[float]
"""The low and the high end, at 95%."""

Z_95 = 1.959964


@dataclass(frozen=True)
class Estimate:
    """value: the statistic. errors: [rows], each row's part of its sampling error, in the same units.

    clusters: [rows], equal for rows that are not independent.
    """

    value: float
    errors: Float64s
    clusters: NDArray | None = None

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference of two statistics of the same rows."""
        return replace(self, value=self.value - other.value, errors=self.errors - other.errors)

    def exceeds(self, limit: float, standard_errors: float = STANDARD_ERRORS) -> bool:
        """Whether the value is above the limit by more than chance explains."""
        return self.value - standard_errors * self.standard_error > limit

    @property
    def standard_error(self) -> float:
        """No less than that of independent rows, since a few clusters may agree by chance."""
        independent, totals = float(np.linalg.norm(self.errors)), self._cluster_errors()
        if len(totals) < 2:
            return independent
        return max(independent, float(np.linalg.norm(totals)) * (len(totals) / (len(totals) - 1)) ** 0.5)

    def _cluster_errors(self) -> Float64s:
        if self.clusters is None:
            return np.empty(0)
        return np.bincount(np.unique(self.clusters, return_inverse=True)[1], self.errors).astype(np.float64)

    @property
    def reach(self) -> float:
        """Half an interval's width. Few clusters give an uncertain error, so they take Student's quantile."""
        clusters = len(self._cluster_errors())
        return (float(stdtrit(clusters - 1, 0.975)) if clusters > 1 else Z_95) * self.standard_error

    def interval(self) -> Interval:
        reach = self.reach
        return [self.value - reach, self.value + reach]

    def share_interval(self) -> Interval | None:
        """An interval inside (0, 1). A share of exactly 0 or 1 says nothing of its own error."""
        if not 1e-12 < self.value < 1 - 1e-12:
            return None
        reach = self.reach / (self.value * (1 - self.value))
        return expit(logit(self.value) + np.array([-reach, reach])).tolist()


def mean(values: ArrayLike, weights: ArrayLike, clusters: NDArray | None = None) -> Estimate:
    """The weighted mean of one value for each row. For a paired difference, pass the rows' differences."""
    values, weights = np.asarray(values, np.float64), np.asarray(weights, np.float64)
    shares = weights / weights.sum()
    value = float(shares @ values)
    return Estimate(value, shares * (values - value), clusters)


def proportion(
    happened: NDArray[np.bool_], weights: Float64s, clusters: NDArray | None = None
) -> tuple[float, Interval]:
    """A weighted share of rows and Jeffreys' interval, which also holds for few rows and for shares of 0 or 1."""
    share, rows = float(np.average(happened, weights=weights)), weights.sum() ** 2 / (weights @ weights)
    if clusters is not None and 0 < share < 1:  # as many independent rows as would give the same width
        rows *= (mean(happened, weights).reach / mean(happened, weights, clusters).reach) ** 2
    low, high = betaincinv(share * rows + 0.5, (1 - share) * rows + 0.5, [0.025, 0.975])
    return share, [min(float(low), share), max(float(high), share)]
