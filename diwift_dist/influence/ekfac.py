"""EK-FAC (George et al.): a cheap, layer-by-layer approximation of the Gauss-Newton matrix."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from diwift_dist.influence.curvature import Curvature

_WIDEST_ROTATED = 768
"""A wider side of a layer keeps its own axes, as an eigendecomposition would cost more than it saves."""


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
