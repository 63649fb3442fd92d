"""What training, selection, influence and boosting ask of a loss, and the losses for classes, in nats.

A loss is written once for NumPy arrays and torch tensors. Classes are the last axis.
"""

import math
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = Any
"""A NumPy array or a torch tensor."""


def library(x: Array) -> Any:
    """`numpy` or `torch`, for what they spell alike: `library(x).exp(x)`. A tensor's owner has imported torch."""
    return np if isinstance(x, np.ndarray | np.generic) else sys.modules["torch"]


def sigmoid(x: Array) -> Array:
    return special.expit(x) if library(x) is np else x.sigmoid()


def softplus(x: Array) -> Array:
    return np.logaddexp(0, x) if library(x) is np else library(x).nn.functional.softplus(x)


def softmax(x: Array) -> Array:
    """Over a short last axis torch is five times slower, hence the transposes."""
    return special.softmax(x, -1) if library(x) is np else x.mT.contiguous().softmax(-2).mT


def log_softmax(x: Array) -> Array:
    return special.log_softmax(x, -1) if library(x) is np else x.mT.contiguous().log_softmax(-2).mT


def one_hot(codes: Array, count: int) -> Array:
    xp = library(codes)
    return np.eye(count, dtype=np.int64)[codes] if xp is np else xp.nn.functional.one_hot(codes, count)


def binary_cross_entropy(log_odds: Array, codes: Array) -> Array:
    if library(codes) is np:
        return softplus(log_odds) - codes * log_odds
    fused = library(codes).nn.functional.binary_cross_entropy_with_logits
    return fused(log_odds, codes.to(log_odds.dtype), reduction="none")


def cross_entropy(logits: Array, codes: Array) -> Array:
    if library(codes) is np:
        return -log_softmax(logits)[np.arange(len(codes)), codes]
    return library(codes).nn.functional.cross_entropy(logits, codes, reduction="none")


class Loss(ABC):
    """Each row's loss as a function of a predictor's outputs, with its derivatives in them.

    outputs: [rows, n_outputs], on the link's scale. labels: [rows]. Either are NumPy arrays or torch tensors.
    targets: [rows, n_outputs], on the scale of `inverse_link`: the labels, or another model's predictions of them.
    The Hessian is the expected one, as in Fisher scoring. So under any link it needs no label and is never negative.
    """

    curved: ClassVar[bool] = True
    """False for one that is straight between kinks. It has no influence, and gives `curvature` and `best_shift`."""

    @property
    def lightgbm(self) -> dict[str, object]:
        """The parameters under which LightGBM lowers the same loss itself. With none, it is handed the derivatives."""
        return {}

    @abstractmethod
    def inverse_link(self, outputs: Array) -> Array:
        """[..., n_outputs]: the targets at which the gradient is zero."""

    @abstractmethod
    def soft_value(self, outputs: Array, targets: Array) -> Array:
        """[..., rows]."""

    @abstractmethod
    def soft_gradient(self, outputs: Array, targets: Array) -> Array:
        """[..., rows, n_outputs]."""

    @abstractmethod
    def hessian_diagonal(self, outputs: Array) -> Array:
        """[rows, n_outputs]."""

    @abstractmethod
    def intercept(self, stratum_counts: Array) -> Array:
        """float32 [n_outputs]: the outputs of a model that reads nothing, from the training rows in each stratum."""

    @abstractmethod
    def null_loss(self, stratum_counts: NDArray[np.int64]) -> float:
        """That model's mean training loss, above zero. Prices and penalties are shares of it."""

    def targets(self, labels: Array) -> Array:
        return labels[:, None]

    def value(self, outputs: Array, labels: Array) -> Array:
        """[rows]."""
        return self.soft_value(outputs, self.targets(labels))

    def gradient(self, outputs: Array, labels: Array) -> Array:
        """[rows, n_outputs]."""
        return self.soft_gradient(outputs, self.targets(labels))

    def hessian_product(self, outputs: Array, direction: Array) -> Array:
        """[rows, n_outputs]: each row's Hessian times its row of `direction`."""
        return self.hessian_diagonal(outputs) * direction

    def curvature(self, outputs: Array, targets: Array) -> Array:
        """[..., rows, n_outputs]: what a Newton step divides by. It is the Hessian's diagonal, where there is one."""
        return self.hessian_diagonal(outputs)

    def best_shift(self, residuals: NDArray, weights: NDArray) -> float:
        """Of a loss that is not curved: what to add to all outputs, given the labels less the outputs."""
        raise NotImplementedError

    def hessian_root(self, outputs: Array) -> Array:
        """[rows, n_outputs], for tensors only: for each row an r, possibly random, with E[r r^T] as its Hessian."""
        return self.hessian_diagonal(outputs).sqrt()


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
        return sigmoid(outputs)

    def value(self, outputs: Array, labels: Array) -> Array:
        return binary_cross_entropy(outputs[:, 0], labels)

    def soft_value(self, outputs: Array, targets: Array) -> Array:
        return (softplus(outputs) - targets * outputs)[..., 0]

    def hessian_diagonal(self, outputs: Array) -> Array:
        return sigmoid(outputs) * sigmoid(-outputs)


@dataclass(frozen=True)
class MulticlassLogLoss(_LogLoss):
    """Each class has one output, its logit."""

    n_classes: int

    @property
    def lightgbm(self) -> dict[str, object]:
        return {"objective": "multiclass", "num_class": self.n_classes}

    def inverse_link(self, outputs: Array) -> Array:
        return softmax(outputs)

    def targets(self, labels: Array) -> Array:
        return one_hot(labels, self.n_classes)

    def value(self, outputs: Array, labels: Array) -> Array:
        return cross_entropy(outputs, labels)

    def soft_value(self, outputs: Array, targets: Array) -> Array:
        return -(targets.mT * log_softmax(outputs).mT).sum(-2)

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
