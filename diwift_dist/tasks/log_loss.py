"""The losses for classes, in nats."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist.tasks import arrays
from diwift_dist.tasks.arrays import Array, library
from diwift_dist.tasks.loss import Loss


def class_logits(outputs: Array) -> Array:
    """A classifier's outputs as one logit for each class."""
    xp = library(outputs)
    return xp.concatenate([xp.zeros_like(outputs), outputs], axis=-1) if outputs.shape[-1] == 1 else outputs


class _LogLoss(Loss):
    def soft_gradient(self, outputs: Array, targets: Array) -> Array:
        return self.inverse_link(outputs) - targets

    def intercept(self, stratum_counts: Array) -> Array:
        xp = library(stratum_counts)
        logits = xp.log(xp.asarray(stratum_counts + 0.5, dtype=xp.float32))
        return xp.diff(logits) if len(logits) == 2 else logits - logits.mean()

    def null_loss(self, stratum_counts: NDArray[np.int64]) -> float:
        """The labels' entropy."""
        shares = stratum_counts / stratum_counts.sum()
        return -sum(share * math.log(share) for share in shares.tolist() if share)


@dataclass(frozen=True)
class BinaryLogLoss(_LogLoss):
    """The one output is the log-odds of the second class."""

    @property
    def lightgbm(self) -> dict[str, object]:
        return {"objective": "binary"}

    def inverse_link(self, outputs: Array) -> Array:
        return arrays.sigmoid(outputs)

    def value(self, outputs: Array, labels: Array) -> Array:
        return arrays.binary_cross_entropy(outputs[:, 0], labels)

    def soft_value(self, outputs: Array, targets: Array) -> Array:
        return (arrays.softplus(outputs) - targets * outputs)[..., 0]

    def hessian_diagonal(self, outputs: Array) -> Array:
        return arrays.sigmoid(outputs) * arrays.sigmoid(-outputs)


@dataclass(frozen=True)
class MulticlassLogLoss(_LogLoss):
    """Each class has one output, its logit."""

    n_classes: int

    @property
    def lightgbm(self) -> dict[str, object]:
        return {"objective": "multiclass", "num_class": self.n_classes}

    def inverse_link(self, outputs: Array) -> Array:
        return arrays.softmax(outputs)

    def targets(self, labels: Array) -> Array:
        return arrays.one_hot(labels, self.n_classes)

    def value(self, outputs: Array, labels: Array) -> Array:
        return arrays.cross_entropy(outputs, labels)

    def soft_value(self, outputs: Array, targets: Array) -> Array:
        return -(targets.mT * arrays.log_softmax(outputs).mT).sum(-2)

    def hessian_diagonal(self, outputs: Array) -> Array:
        probabilities = self.inverse_link(outputs)
        return probabilities * (1 - probabilities)

    def hessian_product(self, outputs: Array, direction: Array) -> Array:
        probabilities = self.inverse_link(outputs)
        return probabilities * (direction - (probabilities * direction).sum(1)[:, None])

    def hessian_root(self, outputs: Array) -> Array:
        probabilities = self.inverse_link(outputs)
        signed = probabilities.sqrt() * library(outputs).randn_like(outputs).sign()
        return signed - probabilities * signed.sum(1, keepdim=True)
