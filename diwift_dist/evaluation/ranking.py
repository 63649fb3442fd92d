"""How well scores rank one class above the rest: AUC, average precision, KS and recall, with sampling errors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from diwift_dist.estimates import Estimate, Floats


class Ranking:
    """Rows of one class against the rest, grouped by score from the highest down. Weights are above zero."""

    def __init__(self, is_positive: NDArray[np.bool_], scores: Floats, weights: Floats) -> None:
        negated, self._level = np.unique(-scores, return_inverse=True)
        self._is_positive, self._weights = is_positive, weights
        self.scores = -negated
        self.rows_reached = np.cumsum(np.bincount(self._level))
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
