"""The kinds of target: two classes, several classes, or a number.

decisions: [rows]. The answers as labels: class codes, or predicted numbers on the labels' scale.
side: the code of the positive or the adverse one of two classes. For a number, 1 is high and 0 is low.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logit

from diwift_dist.amounts import amount
from diwift_dist.arrays import Float64s
from diwift_dist.tasks import metrics
from diwift_dist.tasks.loss import BinaryLogLoss, MulticlassLogLoss, class_logits
from diwift_dist.tasks.numeric_losses import DEFAULT_LOSS, NumericLoss

_BIN_TARGET_CLIP = 4.0  # standard deviations; a numeric target beyond this counts no more in its bin's mean


class _OneOutput:
    """What two classes and a number have in common: one output, whose two ends are the two sides."""

    n_outputs: ClassVar[int] = 1

    def explained(self, raw: Float64s, likeliest: NDArray) -> Float64s:
        """[rows, coalitions], from [rows, coalitions, n_outputs]: what a row's shares add up to."""
        return raw[..., 0]

    def followed(self, predictions: Float64s, side: int) -> NDArray:
        """[rows]: the class or side that a row's figures and reasons speak for."""
        return np.full(len(predictions), side)

    def sign(self, side: int) -> int:
        """The factor that turns a share into one towards what is followed."""
        return 1 if side else -1

    def support(self, raw: NDArray, likeliest: NDArray) -> NDArray:
        """[rows], from [rows, n_outputs]: a score that rises with what the shares add up to."""
        return raw[:, 0]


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

    def bin_means(self, bins: NDArray[np.intp], labels: NDArray, size: Float64s) -> Float64s:
        """[bins, outputs], each with a variance of at most 1 / size: class rates under Anscombe's transform."""
        hits = np.stack([np.bincount(bins, labels == label) for label in np.unique(labels)], 1, dtype=np.float64)
        rates = 2 * np.arcsin(np.sqrt((hits + 0.375) / (size[:, None] + 0.75)))
        return rates[:, 1:] if hits.shape[1] == 2 else rates

    def route_score_text(self, score: float) -> str:
        return f"accuracy {score:.1%}"


@dataclass(frozen=True)
class Binary(_OneOutput, Classification):
    """One output: the log-odds of the second class."""

    n_classes: int = 2
    name: ClassVar[str] = "binary"
    loss: ClassVar[BinaryLogLoss] = BinaryLogLoss()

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

    def followed(self, predictions: Float64s, side: int) -> NDArray:
        return predictions.argmax(axis=1)

    def sign(self, side: int) -> int:
        return 1

    def support(self, raw: NDArray, likeliest: NDArray) -> NDArray:
        return log_softmax(raw, axis=1)[np.arange(len(raw)), likeliest]

    def strengths(self, shares: Float64s, decisions: NDArray) -> Float64s:
        return shares


@dataclass(frozen=True)
class Regression(_OneOutput):
    """One output: the label, on the scale of its loss's link. A share is as strong a reason either way."""

    loss: NumericLoss = DEFAULT_LOSS
    name: ClassVar[str] = "regression"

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

    def bin_means(self, bins: NDArray[np.intp], labels: NDArray, size: Float64s) -> Float64s:
        """In units of the target's spread."""
        clipped = labels.astype(np.float64).clip(-_BIN_TARGET_CLIP, _BIN_TARGET_CLIP)
        return (np.bincount(bins, clipped) / size / (clipped.std() or 1.0))[:, None]

    def route_score_text(self, score: float) -> str:
        return f"MAE {amount(score)}"

    def strengths(self, shares: Float64s, decisions: NDArray) -> Float64s:
        return np.abs(shares)


Task = Binary | Multiclass | Regression


def classification(n_classes: int) -> Binary | Multiclass:
    return Binary() if n_classes == 2 else Multiclass(n_classes)
