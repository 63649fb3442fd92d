"""A numeric target as the labels that training sees, and its strata.

Training is chaotic: one label that differs in its last bit gives another model. A change of the target's units must
not do that, so values are rounded to a grid that follows the units, and all else is computed from the whole numbers.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s

STEPS_A_SPREAD = 64
"""Grid steps in one mean absolute deviation. Rounding adds at most 0.002% to the labels' variance."""
_ROUNDING = 0.5 + 2**0.5 / 512  # irrational, so that whole numbers and simple fractions are never on a boundary
_TAIL_SHARE = 0.001
_FENCE = 3
"""A value is clipped if it is this many times further from the median than all but `_TAIL_SHARE` of the others."""
_HEADROOM = 1.25  # on the largest value of a group that the columns mark
_STEPS_A_LEVEL = 2.0**24  # of a relative scale, on which small values keep their digits
_MAX_STRATA = 10
_ROWS_A_STRATUM = 10


@dataclass(frozen=True)
class TargetScale:
    """label = (steps - mean) / deviation, where steps = round((value - origin) / step), within +-limit.

    origin and step are in the target's units; limit, mean and deviation are in steps.
    floor: in the target's units, if no label and no prediction may be lower.
    """

    origin: float
    step: float
    limit: float
    mean: float = 0.0
    deviation: float = 1.0
    floor: float | None = None

    @classmethod
    def relative_to(cls, level: float, highest: float, positive: bool) -> "TargetScale":
        """Labels are multiples of `level`, from zero or, if they must be `positive`, from one step."""
        step = level / _STEPS_A_LEVEL
        return cls(
            0.0, step, float(np.floor(highest / step + _ROUNDING)), 0.0, _STEPS_A_LEVEL, step if positive else None
        )

    @classmethod
    def fit(cls, values: Float64s, weights: Float64s | None = None) -> "TargetScale":
        """From finite training values that are not all equal. Their labels have mean zero and variance one."""
        origin = float(np.sort(values)[len(values) // 2])
        distances = np.sort(np.abs(values - origin))
        apart = distances[distances > 0]  # most values of a zero-inflated target are the median itself
        tail = min(len(apart) // 2, max(2, int(len(apart) * _TAIL_SHARE)))
        fence = _FENCE * apart[-1 - tail]
        step = float(np.mean(np.minimum(distances, fence) / fence) * fence / STEPS_A_SPREAD)
        return cls(origin, step, float(np.floor(fence / step + _ROUNDING)))._centred(values, weights)

    def widened(self, groups: Iterable[Float64s], values: Float64s, weights: Float64s | None = None) -> "TargetScale":
        """With room for groups of two or more true values. One far beyond the rest of its own group is still wild."""
        limit = self.limit
        for group in groups:
            second, first = np.sort(np.abs(self._steps(group)))[-2:]
            limit = max(limit, float(np.floor(_HEADROOM * (first if first <= _FENCE * second else second))))
        return replace(self, limit=limit)._centred(values, weights)

    def _centred(self, values: Float64s, weights: Float64s | None) -> "TargetScale":
        steps = self.steps(values)
        mean = float(np.average(steps, weights=weights))
        return replace(self, mean=mean, deviation=float(np.sqrt(np.average(np.square(steps - mean), weights=weights))))

    @property
    def center(self) -> float:
        """The value that a label of zero stands for."""
        return self.origin + self.mean * self.step

    @property
    def scale(self) -> float:
        """What one unit of the labels is in the target's units."""
        return self.deviation * self.step

    @property
    def highest(self) -> float:
        """The value beyond which labels are clipped."""
        return self.origin + self.limit * self.step

    @property
    def lowest_label(self) -> float:
        return -np.inf if self.floor is None else (self.floor - self.center) / self.scale

    def steps(self, values: Float64s) -> Float64s:
        return np.clip(self._steps(self.floored(values)), -self.limit, self.limit)

    def standardise(self, values: Float64s) -> NDArray[np.float32]:
        return ((self.steps(values) - self.mean) / self.deviation).astype(np.float32)

    def floored(self, values: Float64s) -> Float64s:
        return values if self.floor is None else np.maximum(values, self.floor)

    def restore(self, labels: NDArray) -> Float64s:
        """Labels, or predictions of them, in the target's units."""
        return self.floored(np.asarray(labels, np.float64) * self.scale + self.center)

    def clipped(self, values: Float64s) -> NDArray[np.bool_]:
        """Which values lie beyond the limit."""
        return np.abs(self._steps(values)) > self.limit

    def _steps(self, values: Float64s) -> Float64s:
        with np.errstate(over="ignore"):
            return np.floor((values - self.origin) / self.step + _ROUNDING)


def weighted_quantile(values: Float64s, weights: Float64s, level: float) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def quantile_edges(values: Float64s, weights: Float64s) -> tuple[float, ...]:
    """The first value of each stratum but the lowest. Strata are about equal in weight; equal values stay together."""
    levels, index = np.unique(values, return_inverse=True)
    if len(levels) < 2:
        return ()
    rows = np.bincount(index, weights)
    below = np.cumsum(rows)[:-1] / rows.sum()
    count = int(np.clip(rows.sum() // _ROWS_A_STRATUM, 2, _MAX_STRATA))
    cuts = {int(np.abs(below - rank / count).argmin()) for rank in range(1, count)}
    return tuple(float(levels[cut + 1]) for cut in sorted(cuts))
