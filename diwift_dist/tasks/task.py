"""The kinds of target: two classes, several classes, or a number.

decisions: [rows]. The answers as labels: class codes, or predicted numbers on the labels' scale.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from diwift_dist.arrays import Float64s
from diwift_dist.tasks import metrics
from diwift_dist.tasks.loss import BinaryLogLoss, MulticlassLogLoss, class_logits
from diwift_dist.tasks.numeric_losses import DEFAULT_LOSS, NumericLoss


@dataclass(frozen=True)
class Classification:
    """What two classes and several have in common."""

    n_classes: int
    primary_metric: ClassVar[str] = "auc"  # leads a summary; higher is better, and 1 is perfect

    def inverse_link(self, raw: NDArray) -> Float64s:
        logits = class_logits(raw).astype(np.float64)
        odds = np.exp(logits - logits.max(-1, keepdims=True))  # SciPy's softmax takes several times longer on one row
        return odds / odds.sum(-1, keepdims=True)

    def decide(self, predictions: Float64s, threshold: float | None) -> NDArray:
        """The likeliest class or, given a threshold, the second of two where its probability reaches it."""
        return predictions.argmax(1) if threshold is None else (predictions[:, 1] >= threshold).astype(np.int64)

    def row_losses(self, labels: NDArray, predictions: Float64s) -> Float64s:
        return metrics.log_losses(labels, predictions)

    def linked(self, means: Float64s) -> Float64s:
        """Means of some rows' targets, on the scale of the outputs."""
        return logit(np.clip(means, 1e-6, 1 - 1e-6))


@dataclass(frozen=True)
class Binary(Classification):
    """One output: the log-odds of the second class."""

    n_classes: int = 2
    name: ClassVar[str] = "binary"
    n_outputs: ClassVar[int] = 1
    loss: ClassVar[BinaryLogLoss] = BinaryLogLoss()

    def explained(self, raw: Float64s, likeliest: NDArray) -> Float64s:
        """[rows, coalitions], from [rows, coalitions, n_outputs]: what a row's shares add up to."""
        return raw[..., 0]

    def strengths(self, shares: Float64s, decisions: NDArray) -> Float64s:
        """[rows, columns]: how strong a reason each share is for its row's answer."""
        return np.where(decisions[:, None] == 0, -shares, shares)


@dataclass(frozen=True)
class Multiclass(Classification):
    """One output for each class. Shares explain the log-odds of the likeliest."""

    name: ClassVar[str] = "multiclass"

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    @property
    def loss(self) -> MulticlassLogLoss:
        return MulticlassLogLoss(self.n_classes)

    def explained(self, raw: Float64s, likeliest: NDArray) -> Float64s:
        own = np.arange(self.n_classes) == likeliest[:, None, None]
        return np.where(own, raw, 0).sum(2) - np.logaddexp.reduce(np.where(own, -np.inf, raw), axis=2)

    def strengths(self, shares: Float64s, decisions: NDArray) -> Float64s:
        return shares


@dataclass(frozen=True)
class Regression:
    """One output: the label, on the scale of its loss's link. A share is as strong a reason either way."""

    loss: NumericLoss = DEFAULT_LOSS
    name: ClassVar[str] = "regression"
    n_outputs: ClassVar[int] = 1

    @property
    def primary_metric(self) -> str:
        return self.loss.primary_metric

    def inverse_link(self, raw: NDArray) -> Float64s:
        return self.loss.inverse_link(raw.astype(np.float64))

    def decide(self, predictions: Float64s, threshold: float | None) -> NDArray:
        return predictions[:, 0]

    def row_losses(self, labels: NDArray, predictions: Float64s) -> Float64s:
        return self.loss.value(self.loss.outputs(predictions), labels)

    def linked(self, means: Float64s) -> Float64s:
        return self.loss.outputs(np.maximum(means, 1e-6) if self.loss.multiplicative else means)

    def explained(self, raw: Float64s, likeliest: NDArray) -> Float64s:
        return raw[..., 0]

    def strengths(self, shares: Float64s, decisions: NDArray) -> Float64s:
        return np.abs(shares)


Task = Binary | Multiclass | Regression


def classification(n_classes: int) -> Binary | Multiclass:
    return Binary() if n_classes == 2 else Multiclass(n_classes)
