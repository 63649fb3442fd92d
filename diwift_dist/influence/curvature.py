"""The curvature of the weighted mean training loss: its products, and EK-FAC (George et al.), which approximates it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from diwift_dist.network.surrogate import Surrogate, Trace
from diwift_dist.tasks import Loss

CURVATURE_ROWS = 2048  # the most training rows in the curvature, so that a solve does not grow with the table

_WIDEST_ROTATED = 768
"""A wider side of a layer keeps its own axes, as an eigendecomposition would cost more than it saves."""


def mean_loss_gradient(loss: Loss, predictor: Surrogate, view: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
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
    predictor: Surrogate
    trace: Trace
    labels: Tensor
    weights: Tensor
    exact: bool = False
    chances: Tensor | None = None  # of each row to be drawn for a batch, with mean one; equal by default

    @classmethod
    def of(
        cls, loss: Loss, predictor: Surrogate, view: Tensor, labels: Tensor, weights: Tensor, exact: bool = False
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


def _eigenvectors(rows: Tensor) -> Tensor | None:
    if rows.shape[1] > _WIDEST_ROTATED:
        return None
    return torch.linalg.eigh((rows.T @ rows).double())[1].to(rows.dtype)


def _rotate(matrix: Tensor, basis: Tensor | None, back: bool = False) -> Tensor:
    return matrix if basis is None else matrix @ (basis.T if back else basis)


def _factors(curvature: Curvature) -> list[tuple[Tensor, Tensor]]:
    """For each layer, inputs a and deltas d such that its block of G is the sum over rows of (d a^T)(d a^T)^T."""
    root = curvature.loss.hessian_root(curvature.trace.outputs) * (curvature.weights / len(curvature)).sqrt()[:, None]
    deltas = curvature.predictor.vjp(curvature.trace, root)
    return [
        (pad(inputs, (0, 1), value=1.0), delta) for inputs, delta in zip(curvature.trace.inputs, deltas, strict=True)
    ]


@dataclass(frozen=True)
class _Layer:
    input_basis: Tensor | None
    output_basis: Tensor | None
    eigenvalues: Tensor  # [outputs, inputs + 1]; the last input is the bias


@dataclass(frozen=True)
class Ekfac:
    layers: list[_Layer]

    @classmethod
    def of(cls, curvature: Curvature) -> "Ekfac":
        layers = []
        for inputs, delta in _factors(curvature):
            # Weighting inputs by their rows' curvature aligns the basis with the rows that matter.
            input_basis = _eigenvectors(inputs * delta.norm(dim=1, keepdim=True))
            output_basis = _eigenvectors(delta)
            eigenvalues = _rotate(delta, output_basis).square().T @ _rotate(inputs, input_basis).square()
            layers.append(_Layer(input_basis, output_basis, eigenvalues))
        return cls(layers)

    def leverages(self, curvature: Curvature, damping: float) -> Tensor:
        """The trace of each row's preconditioned curvature: how hard it can jolt a chain."""
        parts = [
            (_rotate(delta, layer.output_basis).square() @ (layer.eigenvalues + damping).reciprocal())
            * _rotate(inputs, layer.input_basis).square()
            for layer, (inputs, delta) in zip(self.layers, _factors(curvature), strict=True)
        ]
        return torch.cat(parts, 1).sum(1)

    def solve(self, vector: Tensor, damping: float) -> Tensor:
        """Approximately (G + damping)^-1 vector."""
        parts = []
        for layer, part in zip(self.layers, vector.split([x.eigenvalues.numel() for x in self.layers]), strict=True):
            outputs = len(layer.eigenvalues)
            matrix = torch.cat([part[:-outputs].view(outputs, -1), part[-outputs:, None]], 1)
            matrix = _rotate(_rotate(matrix, layer.input_basis).T, layer.output_basis) / (layer.eigenvalues.T + damping)
            matrix = _rotate(_rotate(matrix, layer.output_basis, back=True).T, layer.input_basis, back=True)
            parts += [matrix[:, :-1].flatten(), matrix[:, -1]]
        return torch.cat(parts)
