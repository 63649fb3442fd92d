"""Each task's loss and its derivatives in the predictor's outputs, for training.

outputs: [rows, n_outputs], before the link. labels: [rows], as `tasks` describes them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from diwift_dist.tasks import Binary, Multiclass, Task


class Loss(ABC):
    """A negative log-likelihood with its canonical link, so its Hessian does not depend on the label."""

    @abstractmethod
    def value(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """[rows]."""

    @abstractmethod
    def soft_value(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """[..., rows], against targets on the scale of `inverse_link`, such as another model's predictions."""

    @abstractmethod
    def inverse_link(self, outputs: Tensor) -> Tensor:
        """[..., n_outputs]: the expectation of `targets`."""

    @abstractmethod
    def hessian_diagonal(self, outputs: Tensor) -> Tensor:
        """[rows, n_outputs]."""

    @abstractmethod
    def fit_intercept_only(self, stratum_counts: NDArray[np.int64]) -> Tensor:
        """[n_outputs]: the outputs of a predictor that reads nothing."""

    def targets(self, labels: Tensor) -> Tensor:
        """[rows, n_outputs]: the labels on the scale of `inverse_link`."""
        return labels[:, None]

    def gradient(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """[rows, n_outputs]."""
        return self.inverse_link(outputs) - self.targets(labels)

    def hessian_product(self, outputs: Tensor, direction: Tensor) -> Tensor:
        """[rows, n_outputs]: each row's Hessian times its row of `direction`."""
        return self.hessian_diagonal(outputs) * direction

    def hessian_root(self, outputs: Tensor) -> Tensor:
        """[rows, n_outputs]: for each row an r, possibly random, with E[r r^T] equal to its Hessian."""
        return self.hessian_diagonal(outputs).sqrt()


def _log_counts(counts: NDArray[np.int64]) -> Tensor:
    return torch.tensor(counts + 0.5, dtype=torch.float32).log()


@dataclass(frozen=True)
class BinaryLogLoss(Loss):
    """In nats. The one output is the log-odds of the second class."""

    def value(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels.to(outputs.dtype), reduction="none")

    def soft_value(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (functional.softplus(outputs) - targets * outputs)[..., 0]

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def hessian_diagonal(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid() * (-outputs).sigmoid()

    def fit_intercept_only(self, stratum_counts: NDArray[np.int64]) -> Tensor:
        return _log_counts(stratum_counts).diff()


@dataclass(frozen=True)
class MulticlassLogLoss(Loss):
    """In nats. Each class has one output, its logit."""

    n_classes: int

    def value(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, labels, reduction="none")

    def soft_value(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(targets.mT * outputs.mT.contiguous().log_softmax(-2)).sum(-2)

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return outputs.mT.contiguous().softmax(-2).mT  # over a short last axis it is five times slower

    def hessian_diagonal(self, outputs: Tensor) -> Tensor:
        probabilities = self.inverse_link(outputs)
        return probabilities * (1 - probabilities)

    def fit_intercept_only(self, stratum_counts: NDArray[np.int64]) -> Tensor:
        logits = _log_counts(stratum_counts)
        return logits - logits.mean()

    def targets(self, labels: Tensor) -> Tensor:
        return functional.one_hot(labels, self.n_classes)

    def hessian_product(self, outputs: Tensor, direction: Tensor) -> Tensor:
        probabilities = self.inverse_link(outputs)
        return probabilities * (direction - (probabilities * direction).sum(1, keepdim=True))

    def hessian_root(self, outputs: Tensor) -> Tensor:
        probabilities = self.inverse_link(outputs)
        signed = probabilities.sqrt() * torch.randn_like(outputs).sign()
        return signed - probabilities * signed.sum(1, keepdim=True)


@dataclass(frozen=True)
class HalfSquaredError(Loss):
    """Of the standardised target, which is the one output."""

    def value(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.soft_value(outputs, self.targets(labels))

    def soft_value(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets)[..., 0].square() / 2

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return outputs

    def hessian_diagonal(self, outputs: Tensor) -> Tensor:
        return torch.ones_like(outputs)

    def fit_intercept_only(self, stratum_counts: NDArray[np.int64]) -> Tensor:
        return torch.zeros(1)


def loss_for(task: Task) -> Loss:
    if isinstance(task, Binary):
        return BinaryLogLoss()
    return MulticlassLogLoss(task.n_classes) if isinstance(task, Multiclass) else HalfSquaredError()


def class_logits(outputs: Tensor) -> Tensor:
    """A classifier's outputs as one logit for each class."""
    return functional.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs
