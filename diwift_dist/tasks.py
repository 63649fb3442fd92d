"""What is predicted: two classes, several classes, or a number. NumPy only; `networks.loss` has the torch side.

labels: [rows]. Class codes from zero, or a numeric target less its training mean, over its standard deviation.
raw: [..., n_outputs]. What a predictor returns, before the link.
predictions: [..., classes] of probabilities, or [..., 1] on the labels' scale.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s

_LOWEST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Classification:
    """What two classes and several have in common. Losses are log losses, in nats."""

    n_classes: int

    def logits(self, raw: NDArray) -> NDArray:
        """One for each class."""
        return raw

    def inverse_link(self, raw: NDArray) -> Float64s:
        logits = self.logits(raw).astype(np.float64)
        odds = np.exp(logits - logits.max(-1, keepdims=True))  # SciPy's softmax takes several times longer on one row
        return odds / odds.sum(-1, keepdims=True)

    def row_losses(self, labels: NDArray, predictions: Float64s) -> Float64s:
        return -np.log(np.maximum(predictions[np.arange(len(labels)), labels], _LOWEST_PROBABILITY))

    def null_loss(self, stratum_counts: NDArray[np.int64]) -> float:
        """The mean training loss of a model that reads nothing: the labels' entropy. Prices are shares of it."""
        shares = stratum_counts / stratum_counts.sum()
        return -sum(share * math.log(share) for share in shares.tolist() if share)


@dataclass(frozen=True)
class Binary(Classification):
    """One output: the log-odds of the second class."""

    n_classes: int = 2
    name: ClassVar[str] = "binary"
    n_outputs: ClassVar[int] = 1

    def logits(self, raw: NDArray) -> NDArray:
        return np.concatenate([np.zeros_like(raw), raw], axis=-1)


@dataclass(frozen=True)
class Multiclass(Classification):
    """One output for each class."""

    name: ClassVar[str] = "multiclass"

    @property
    def n_outputs(self) -> int:
        return self.n_classes


@dataclass(frozen=True)
class Regression:
    """One output: the standardised target. The loss is half the squared error."""

    name: ClassVar[str] = "regression"
    n_outputs: ClassVar[int] = 1

    def inverse_link(self, raw: NDArray) -> Float64s:
        return raw.astype(np.float64)

    def row_losses(self, labels: NDArray, predictions: Float64s) -> Float64s:
        return np.square(predictions[:, 0] - labels) / 2

    def null_loss(self, stratum_counts: NDArray[np.int64]) -> float:
        """The mean training loss of a model that reads nothing: half the variance, which is one."""
        return 0.5


Task = Binary | Multiclass | Regression


def classification(n_classes: int) -> Binary | Multiclass:
    return Binary() if n_classes == 2 else Multiclass(n_classes)
