"""Figures of accuracy, each with the share of its sampling error that every row carries.

A row's error is its weight times the figure's derivative by that weight (the infinitesimal jackknife; for AUC this
is DeLong's method). The variance is the sum of their squares, and two figures on the same rows subtract row by row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

Floats = NDArray[np.float64]

Z_95 = 1.959964
SMALLEST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Estimate:
    value: float
    errors: Floats

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.errors - other.errors)

    @property
    def standard_error(self) -> float:
        return float(np.linalg.norm(self.errors))

    def interval(self) -> list[float]:
        """At 95%."""
        reach = Z_95 * self.standard_error
        return [self.value - reach, self.value + reach]

    def share_interval(self) -> list[float] | None:
        """At 95%, inside (0, 1). A share of exactly 0 or 1 says nothing of its own error."""
        if not 1e-12 < self.value < 1 - 1e-12:
            return None
        reach = Z_95 * self.standard_error / (self.value * (1 - self.value))
        return expit(logit(self.value) + np.array([-reach, reach])).tolist()


def mean(values: NDArray, weights: Floats) -> Estimate:
    shares = weights / weights.sum()
    value = float(shares @ values)
    return Estimate(value, shares * (values - value))


class Ranking:
    """Rows of one class against the rest, grouped by score from the highest down. Weights are above zero."""

    def __init__(self, is_positive: NDArray[np.bool_], scores: Floats, weights: Floats) -> None:
        negated, self._level = np.unique(-scores, return_inverse=True)
        self._is_positive, self._weights = is_positive, weights
        self.scores = -negated
        self.positives = np.bincount(self._level, weights * is_positive)
        self.negatives = np.bincount(self._level, weights * ~is_positive)
        self.true_positives = np.cumsum(self.positives)
        self.false_positives = np.cumsum(self.negatives)

    @property
    def recall(self) -> Floats:
        return self.true_positives / self.true_positives[-1]

    @property
    def false_positive_rate(self) -> Floats:
        return self.false_positives / self.false_positives[-1]

    @property
    def precision(self) -> Floats:
        return self.true_positives / (self.true_positives + self.false_positives)

    def auc(self) -> Estimate:
        positives, negatives = self.true_positives[-1], self.false_positives[-1]
        negatives_below = 1 - (self.false_positives - self.negatives / 2) / negatives
        positives_above = (self.true_positives - self.positives / 2) / positives
        value = self.positives @ negatives_below / positives
        return self._estimate(value, (negatives_below - value) / positives, (positives_above - value) / negatives)

    def average_precision(self) -> Estimate:
        positives, precision = self.true_positives[-1], self.precision
        value = self.positives @ precision / positives
        # A row also moves the precision at every level from its own down.
        leverage = self.positives / (self.true_positives + self.false_positives)
        raised = np.cumsum((leverage * (1 - precision))[::-1])[::-1]
        lowered = np.cumsum((leverage * precision)[::-1])[::-1]
        return self._estimate(value, (precision - value + raised) / positives, -lowered / positives)

    def recall_at(self, false_positive_rate: float) -> float:
        """The best recall of any threshold that stays within the rate."""
        return float(self.recall[self.false_positive_rate <= false_positive_rate + 1e-12].max(initial=0.0))

    def _estimate(self, value: float, by_positive: Floats, by_negative: Floats) -> Estimate:
        derivative = np.where(self._is_positive, by_positive[self._level], by_negative[self._level])
        return Estimate(min(float(value), 1.0), self._weights * derivative)


def rankings(labels: NDArray, probabilities: Floats, weights: Floats, positive: int = 1) -> dict[int, Ranking]:
    """The positive one of two classes, or else each class that occurs; none where only one class occurs."""
    present = np.unique(labels).tolist()
    if len(present) < 2:
        return {}
    ranked = [positive] if probabilities.shape[1] == 2 else present
    return {label: Ranking(labels == label, probabilities[:, label], weights) for label in ranked}


def macro_average(estimates: Sequence[Estimate]) -> Estimate | None:
    if not estimates:
        return None
    return Estimate(float(np.mean([e.value for e in estimates])), np.mean([e.errors for e in estimates], axis=0))


def row_losses(labels: NDArray, probabilities: Floats) -> Floats:
    return -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], SMALLEST_PROBABILITY))


def confusion(labels: NDArray, decisions: NDArray, weights: Floats, classes: int) -> Floats:
    """Weighted counts of label by decision."""
    return np.bincount(labels * classes + decisions, weights, classes**2).astype(np.float64).reshape(classes, classes)


def classification_metrics(
    labels: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None
) -> dict[str, Any]:
    """AUC, average precision and log loss, from class indices and one column of probabilities for each class.

    Beyond two classes the first two are plain means over the classes that occur, each against the rest.
    A figure that the rows cannot define is None.
    """
    labels = np.asarray(labels, dtype=np.int64)
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights, dtype=np.float64)
    counted = weights > 0
    labels, probabilities, weights = labels[counted], np.asarray(probabilities, np.float64)[counted], weights[counted]
    ranked = rankings(labels, probabilities, weights).values()
    figures = {
        "auc": macro_average([ranking.auc() for ranking in ranked]),
        "average_precision": macro_average([ranking.average_precision() for ranking in ranked]),
        "log_loss": mean(row_losses(labels, probabilities), weights) if len(labels) else None,
    }
    return {name: None if figure is None else figure.value for name, figure in figures.items()}
