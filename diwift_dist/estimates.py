"""A statistic of some rows, with its sampling error.

A row's error is its weight times the statistic's derivative by that weight (the infinitesimal jackknife; for AUC this
is DeLong's method). The variance is the sum of their squares, and two statistics of the same rows subtract row by row.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, expit, logit

Floats = NDArray[np.float64]
Interval = list[float]
"""The low and the high end, at 95%."""

Z_95 = 1.959964


@dataclass(frozen=True)
class Estimate:
    """value: the statistic. errors: [rows], each row's part of its sampling error, in the same units."""

    value: float
    errors: Floats

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference of two statistics of the same rows."""
        return Estimate(self.value - other.value, self.errors - other.errors)

    @property
    def standard_error(self) -> float:
        return float(np.linalg.norm(self.errors))

    def interval(self) -> Interval:
        reach = Z_95 * self.standard_error
        return [self.value - reach, self.value + reach]

    def share_interval(self) -> Interval | None:
        """An interval inside (0, 1). A share of exactly 0 or 1 says nothing of its own error."""
        if not 1e-12 < self.value < 1 - 1e-12:
            return None
        reach = Z_95 * self.standard_error / (self.value * (1 - self.value))
        return expit(logit(self.value) + np.array([-reach, reach])).tolist()


def mean(values: ArrayLike, weights: ArrayLike) -> Estimate:
    """The weighted mean of one value for each row. For a paired difference, pass the rows' differences."""
    values, weights = np.asarray(values, np.float64), np.asarray(weights, np.float64)
    shares = weights / weights.sum()
    value = float(shares @ values)
    return Estimate(value, shares * (values - value))


def proportion(happened: NDArray[np.bool_], weights: Floats) -> tuple[float, Interval]:
    """A weighted share of rows and Jeffreys' interval, which also holds for few rows and for shares of 0 or 1."""
    share, rows = float(np.average(happened, weights=weights)), weights.sum() ** 2 / (weights @ weights)
    low, high = betaincinv(share * rows + 0.5, (1 - share) * rows + 0.5, [0.025, 0.975])
    return share, [min(float(low), share), max(float(high), share)]
