"""Products with the curvature of the weighted mean training loss."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from diwift_dist.networks.loss import Loss
from diwift_dist.networks.predictor import Predictor, Trace


def mean_loss_gradient(loss: Loss, predictor: Predictor, view: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The gradient, in the predictor's weights, of mean(weights * loss)."""
    trace = predictor.trace(view)
    cotangent = loss.gradient(trace.outputs, labels) * (weights / len(labels))[:, None]
    return predictor.weight_gradient(trace, predictor.vjp(trace, cotangent))


@dataclass(frozen=True)
class Curvature:
    """Gauss-Newton, G = mean_i w_i J_i^T (d^2 loss / d outputs^2) J_i, or with `exact` the Hessian.

    The Hessian of a trained network is usually indefinite, so it needs more damping than G does.
    """

    loss: Loss
    predictor: Predictor
    trace: Trace
    labels: Tensor
    weights: Tensor
    exact: bool = False
    chances: Tensor | None = None  # of each row to be drawn for a batch, with mean one; equal by default

    @classmethod
    def of(
        cls, loss: Loss, predictor: Predictor, view: Tensor, labels: Tensor, weights: Tensor, exact: bool = False
    ) -> "Curvature":
        return cls(loss, predictor, predictor.trace(view), labels, weights, exact)

    def __len__(self) -> int:
        return len(self.labels)

    def on_batch(self, size: int) -> "Curvature":
        """An unbiased estimate from rows drawn at random."""
        if size >= len(self):
            return self
        if self.chances is None:
            rows = torch.randint(len(self), (size,)).to(self.labels.device)
            weights = self.weights[rows]
        else:
            rows = torch.multinomial(self.chances.cpu(), size, replacement=True).to(self.labels.device)
            weights = self.weights[rows] / self.chances[rows]
        return Curvature(self.loss, self.predictor, self.trace.take(rows), self.labels[rows], weights, self.exact)

    def __matmul__(self, vector: Tensor) -> Tensor:
        if self.exact:
            return torch.autograd.functional.vhp(self._mean_loss, self.predictor.weights, vector)[1]
        change = self.predictor.jvp(self.trace, vector)
        cotangent = self.loss.hessian_product(self.trace.outputs, change) * (self.weights / len(self))[:, None]
        return self.predictor.weight_gradient(self.trace, self.predictor.vjp(self.trace, cotangent))

    def _mean_loss(self, weights: Tensor) -> Tensor:
        outputs = replace(self.predictor, weights=weights)(self.trace.inputs[0])
        return (self.loss.value(outputs, self.labels) * self.weights).mean()
