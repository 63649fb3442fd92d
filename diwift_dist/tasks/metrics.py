"""The metrics of predictions against the truth, each with its sampling error."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.estimates import Estimate, Interval, mean

Metrics = dict[str, float | None]
"""By the names in `TITLES`."""
Estimates = dict[str, Estimate | None]

TITLES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "accuracy": "Accuracy",
    "d2": "D²",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "total_ratio": "Predicted / true total",
    "share_below": "Share at or below",
    "columns_per_row": "Columns per row",
    "cost_per_row": "Cost per row",
}
_LOWEST_PROBABILITY = 1e-15


class Ranking:
    """Rows of one class against the rest, grouped by score from the highest down. Weights are above zero."""

    def __init__(self, is_positive: NDArray[np.bool_], scores: Float64s, weights: Float64s) -> None:
        negated, self._level = np.unique(-scores, return_inverse=True)
        self._is_positive, self._weights = is_positive, weights
        self.scores = -negated
        self.rows_reached = np.cumsum(np.bincount(self._level))
        self.positives = np.bincount(self._level, weights * is_positive)
        self.negatives = np.bincount(self._level, weights * ~is_positive)
        self.true_positives = np.cumsum(self.positives)
        self.false_positives = np.cumsum(self.negatives)

    @property
    def recall(self) -> Float64s:
        return self.true_positives / self.true_positives[-1]

    @property
    def false_positive_rate(self) -> Float64s:
        return self.false_positives / self.false_positives[-1]

    @property
    def precision(self) -> Float64s:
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

    def ks(self) -> Estimate:
        """The Kolmogorov-Smirnov statistic: the most by which recall exceeds the false-positive rate."""
        best = int(np.argmax(self.recall - self.false_positive_rate))
        recall, rate, alerted = self.recall[best], self.false_positive_rate[best], np.arange(len(self.scores)) <= best
        by_positive, by_negative = (
            (alerted - recall) / self.true_positives[-1],
            (rate - alerted) / self.false_positives[-1],
        )
        return self._estimate(recall - rate, by_positive, by_negative)

    def recall_at(self, false_positive_rate: float) -> float:
        """The best recall of any threshold that stays within the rate."""
        return float(self.recall[self.false_positive_rate <= false_positive_rate + 1e-12].max(initial=0.0))

    def _estimate(self, value: float, by_positive: Float64s, by_negative: Float64s) -> Estimate:
        derivative = np.where(self._is_positive, by_positive[self._level], by_negative[self._level])
        return Estimate(min(float(value), 1.0), self._weights * derivative)


def rankings(labels: NDArray, probabilities: Float64s, weights: Float64s, positive: int = 1) -> dict[int, Ranking]:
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


def interval_of(name: str, estimate: Estimate) -> Interval | None:
    """Within the range that the metric can take. One row says nothing of the sampling error."""
    if len(estimate.errors) < 2:
        return None
    if name in ("auc", "average_precision", "ks"):
        return estimate.share_interval()
    low, high = estimate.interval()
    if name == "share_below":
        return [max(low, 0.0), min(high, 1.0)]
    if name in ("r2", "d2"):
        return [low, min(high, 1.0)]
    return [max(low, 0.0), high] if name in TITLES else [low, high]


def values_of(estimates: Estimates) -> Metrics:
    return {name: None if estimate is None else estimate.value for name, estimate in estimates.items()}


def classification_estimates(
    labels: NDArray, probabilities: Float64s, weights: Float64s, positive: int = 1
) -> Estimates:
    """From class codes, probabilities [rows, classes] and weights above zero.

    Beyond two classes, AUC and average precision are plain means over the classes that occur, each against the rest.
    """
    ranked = rankings(labels, probabilities, weights, positive).values()
    return {
        "auc": macro_average([ranking.auc() for ranking in ranked]),
        "average_precision": macro_average([ranking.average_precision() for ranking in ranked]),
        "log_loss": mean(log_losses(labels, probabilities), weights) if len(labels) else None,
    }


def regression_estimates(targets: Float64s, predictions: Float64s, weights: Float64s) -> Estimates:
    """From targets and predictions [rows] in the same units, and weights above zero."""
    if not len(targets):
        return dict.fromkeys(("r2", "rmse", "mae"))
    squared = mean(np.square(predictions - targets), weights)
    variance = mean(np.square(targets - np.average(targets, weights=weights)), weights)
    rmse = squared.value**0.5
    return {
        "r2": share_saved(squared, variance) if np.ptp(targets) else None,
        "rmse": Estimate(rmse, squared.errors / (2 * rmse or 1)),
        "mae": mean(np.abs(predictions - targets), weights),
    }


def classification_metrics(labels: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None) -> Metrics:
    """AUC, average precision and log loss, from class codes and probabilities [rows, classes]."""
    return values_of(classification_estimates(*_weighted(np.asarray(labels, np.int64), probabilities, weights)))


def log_losses(labels: NDArray, probabilities: Float64s) -> Float64s:
    """Each row's log loss, in nats."""
    return -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], _LOWEST_PROBABILITY))


def confusion(labels: NDArray, decisions: NDArray, weights: Float64s, classes: int) -> Float64s:
    """Weighted counts of label by decision."""
    return np.bincount(labels * classes + decisions, weights, classes**2).astype(np.float64).reshape(classes, classes)


def _weighted(truth: NDArray, predictions: ArrayLike, weights: ArrayLike | None) -> tuple[NDArray, Float64s, Float64s]:
    weights = np.ones(len(truth)) if weights is None else np.asarray(weights, np.float64)
    counted = weights > 0
    return truth[counted], np.asarray(predictions, np.float64)[counted], weights[counted]


def log_loss_saved(labels: NDArray, probabilities: Float64s, weights: Float64s) -> Estimate | None:
    if len(np.unique(labels)) < 2:
        return None
    constant = -np.log(np.bincount(labels, weights)[labels] / weights.sum())
    return share_saved(mean(log_losses(labels, probabilities), weights), mean(constant, weights))


def ratio(first: Estimate, second: Estimate) -> Estimate:
    """Of two statistics of the same rows."""
    value = first.value / second.value
    return Estimate(value, (first.errors - value * second.errors) / second.value)


def share_saved(loss: Estimate, null_loss: Estimate) -> Estimate:
    left = ratio(loss, null_loss)
    return Estimate(1 - left.value, -left.errors)
