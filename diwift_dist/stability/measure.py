"""The stability estimator of Nogueira, Sechidis and Brown (JMLR 18, 2018), for one selection or one for each row."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from diwift_dist.errors import InputError

CONFIDENCE = 0.95
GLOBAL_SHARE = 0.05  # a run's set is the columns that it reads for at least this share of rows


class UndefinedStability(InputError):
    """Phi has no value for these selections."""


@dataclass(frozen=True)
class Stability:
    """Phi is 1 for identical selections and 0 for random ones of the same size.

    The interval is a 95% one. It and the variance are NaN where the runs are too few to tell.
    """

    value: float
    variance: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    difference: float  # the second Phi minus the first
    z: float
    p_value: float  # two-sided


def nogueira(Z: ArrayLike) -> Stability:
    """Phi of M runs over d columns, from a 0/1 matrix with a row for each run.

    With selection frequencies p, set sizes k and q = mean(k) / d:

        Phi = 1 - M / (M - 1) * mean(p (1 - p)) / (q (1 - q))

    >>> round(nogueira([[1, 1, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0]]).value, 4)
    0.3333
    """
    selected = _selections(Z, "runs x columns")
    runs = len(selected)
    value = _defined(_pooled(selected.sum(0)[None], runs))
    frequencies, sizes = selected.mean(0), selected.mean(1)
    q = sizes.mean()
    terms = (selected * frequencies).mean(1) - q * sizes + value / 2 * (2 * q * sizes - sizes - q + 1)
    variance = float(4 * np.var(terms / (q * (1 - q))) / runs)
    return _with_interval(value, variance, NormalDist().inv_cdf((1 + CONFIDENCE) / 2))


def per_row_stability(masks: ArrayLike) -> Stability:
    """Phi of each row's masks (runs x rows x columns), with numerators and denominators pooled over the rows.

    The variance is a jackknife over runs, so it needs three of them.
    """
    selected = _selections(masks, "runs x rows x columns")
    runs, counts = len(selected), selected.sum(0)
    value = _defined(_pooled(counts, runs))
    if runs < 3:
        return Stability(value, math.nan, (math.nan, math.nan))
    variance = float((runs - 1) * np.var([_pooled(counts - run, runs - 1) for run in selected]))
    return _with_interval(value, variance, student_quantile(runs))


def global_stability(masks: ArrayLike) -> Stability:
    """Phi of the sets of columns that each run (runs x rows x columns) reads for at least 5% of rows."""
    return nogueira(column_sets(_selections(masks, "runs x rows x columns")))


def column_sets(masks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return masks.mean(1) >= GLOBAL_SHARE


def row_values(masks: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each row's own Phi; NaN where every run reads all of the row, or none of it."""
    observed, by_chance = _disagreement(masks.sum(0), len(masks))
    return 1 - observed / np.where(by_chance > 0, by_chance, np.nan)


def compare(first: Stability, second: Stability) -> Comparison:
    """Test whether two selectors, measured on independent runs, are equally stable."""
    difference, variance = second.value - first.value, first.variance + second.variance
    if math.isnan(variance):
        raise UndefinedStability("The test needs both variances; a per-row variance takes three runs or more")
    if not difference:
        return Comparison(0.0, 0.0, 1.0)
    z = difference / math.sqrt(variance) if variance else math.copysign(math.inf, difference)
    return Comparison(difference, z, math.erfc(abs(z) / math.sqrt(2)))


def student_quantile(runs: int) -> float:
    """How many standard errors a 95% interval reaches to each side, when they are estimated from so few runs."""
    return float(special.stdtrit(runs - 1, (1 + CONFIDENCE) / 2))


def _disagreement(counts: NDArray, runs: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Phi's numerator and denominator for each row of selection counts."""
    frequencies = counts / runs
    q = frequencies.mean(1)
    return runs / (runs - 1) * (frequencies * (1 - frequencies)).mean(1), q * (1 - q)


def _pooled(counts: NDArray, runs: int) -> float:
    observed, by_chance = _disagreement(counts, runs)
    return float(1 - observed.sum() / by_chance.sum()) if by_chance.any() else math.nan


def _defined(value: float) -> float:
    if math.isnan(value):
        raise UndefinedStability("Stability is undefined when every run selects everything, or nothing")
    return value


def _with_interval(value: float, variance: float, quantile: float) -> Stability:
    reach = quantile * math.sqrt(variance)
    return Stability(value, variance, (value - reach, float(np.minimum(value + reach, 1.0))))


def _selections(values: ArrayLike, shape: str) -> NDArray[np.bool_]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"Selections must be shaped {shape}, with the same size for every run") from None
    if array.ndim != len(shape.split(" x ")):
        raise InputError(f"Selections must be shaped {shape}, not {array.shape}")
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise InputError("Selections must hold only 0 and 1, or booleans")
    if len(array) < 2:
        raise UndefinedStability("Stability is undefined for fewer than two runs")
    if not array.size:
        raise UndefinedStability("Stability is undefined without rows and columns to select from")
    return array.astype(bool, copy=False)
