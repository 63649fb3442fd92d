"""What training, selection, influence and boosting ask of a loss."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from diwift_dist.tasks.arrays import Array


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
