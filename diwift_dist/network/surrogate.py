"""The surrogate: a SiLU network whose weights are one flat vector, and its optimiser.

Shards average that vector, solvers iterate on vectors of its shape, and the products with its Jacobian are
written out here once, because at these sizes autograd's bookkeeping costs as much as the arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, silu
from torch.optim.adam import adam

from diwift_dist.model import flat_arrays
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.predictors import NetworkHead

Layer = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Trace:
    """A forward pass: each layer's input and its pre-activations, [rows, units]."""

    inputs: list[Tensor]
    pre_activations: list[Tensor]

    @property
    def outputs(self) -> Tensor:
        return self.pre_activations[-1]

    def take(self, rows: Tensor) -> "Trace":
        return Trace(
            [x.index_select(0, rows) for x in self.inputs], [z.index_select(0, rows) for z in self.pre_activations]
        )


@dataclass(frozen=True)
class Surrogate:
    """`sizes` runs from inputs to outputs; with no hidden size this is logistic regression."""

    sizes: tuple[int, ...]
    weights: Tensor
    decay_factor: float = 1.0  # on the weight decay with which it trains

    @classmethod
    def initial(cls, sizes: Sequence[int]) -> "Surrogate":
        parts = [(2 * torch.rand(outputs * (inputs + 1)) - 1) / inputs**0.5 for inputs, outputs in pairwise(sizes)]
        return cls(tuple(sizes), torch.cat(parts))

    def __reduce__(self) -> tuple[type, tuple]:
        return Surrogate, (self.sizes, self.weights, self.decay_factor)  # cached views would be copied

    def copy(self, device: torch.device | None = None) -> "Surrogate":
        return replace(self, weights=self.weights.detach().to(device, copy=True))

    def split(self, vector: Tensor) -> list[Layer]:
        """Views of a vector shaped like the weights: each layer's matrix and bias."""
        shapes = list(pairwise(self.sizes))
        parts = vector.split([size for inputs, outputs in shapes for size in (outputs * inputs, outputs)])
        return [(parts[2 * i].view(outputs, inputs), parts[2 * i + 1]) for i, (inputs, outputs) in enumerate(shapes)]

    @cached_property
    def layers(self) -> list[Layer]:
        return self.split(self.weights)

    def __call__(self, view: Tensor) -> Tensor:
        return self.from_sums(linear(view, *self.layers[0]))

    def from_sums(self, sums: Tensor) -> Tensor:
        """The outputs, from the first layer's pre-activations, which are left as they are."""
        for index, layer in enumerate(self.layers[1:]):
            sums = linear(silu(sums, inplace=index > 0), *layer)
        return sums

    def trace(self, view: Tensor, first_layer: Tensor | None = None) -> Trace:
        """A forward pass on [rows, width]. A caller that has the first pre-activations may give them."""
        inputs, sums = [view], [linear(view, *self.layers[0]) if first_layer is None else first_layer]
        for layer in self.layers[1:]:
            inputs.append(silu(sums[-1]))
            sums.append(linear(inputs[-1], *layer))
        return Trace(inputs, sums)

    def _through_activation(self, change: Tensor, trace: Trace, layer: int) -> Tensor:
        """`change` times the derivative of a hidden layer's activation."""
        activations = trace.inputs[layer + 1]
        gate = trace.pre_activations[layer].sigmoid()
        return change * activations.lerp(activations.new_ones(()), gate)  # s + silu (1 - s)

    def jvp(self, trace: Trace, direction: Tensor, first_change: Tensor | None = None) -> Tensor:
        """The Jacobian-vector product, [rows, outputs]: how the outputs move when the weights do."""
        steps = self.split(direction)
        change = linear(trace.inputs[0], *steps[0]) if first_change is None else first_change
        for index in range(1, len(steps)):
            carried = self._through_activation(change, trace, index - 1)
            change = torch.addmm(linear(trace.inputs[index], *steps[index]), carried, self.layers[index][0].T)
        return change

    def vjp(self, trace: Trace, cotangent: Tensor) -> list[Tensor]:
        """The vector-Jacobian product: the derivative of sum(cotangent * outputs) in each layer's pre-activations."""
        deltas = [cotangent]
        for index in range(len(self.layers) - 1, 0, -1):
            deltas.insert(0, self._through_activation(deltas[0] @ self.layers[index][0], trace, index - 1))
        return deltas

    def weight_gradient(self, trace: Trace, deltas: list[Tensor]) -> Tensor:
        """J^T cotangent, summed over rows, from `vjp`'s result."""
        gradient = torch.empty_like(self.weights)
        for (matrix, bias), delta, inputs in zip(self.split(gradient), deltas, trace.inputs, strict=True):
            torch.mm(delta.T, inputs, out=matrix)
            torch.sum(delta, 0, out=bias)
        return gradient

    def input_gradient(self, deltas: list[Tensor]) -> Tensor:
        return deltas[0] @ self.layers[0][0]

    def as_head(self, features: FeatureMap, scale: float = 1.0) -> NetworkHead:
        """As a model keeps it, with its outputs times `scale`."""
        network = flat_arrays.network(self.sizes, self.weights.numpy(force=True).copy())
        return NetworkHead(features, (network,), np.array([scale], np.float32))

    def to_tensors(self, prefix: str = "predictor") -> dict[str, Tensor]:
        parts = {"sizes": torch.tensor(self.sizes), "weights": self.weights.cpu()}
        parts["decay_factor"] = torch.tensor(self.decay_factor)
        return {f"{prefix}.{name}": part for name, part in parts.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], prefix: str = "predictor") -> "Surrogate":
        sizes, weights = (tensors[f"{prefix}.{name}"] for name in ("sizes", "weights"))
        return cls(tuple(sizes.tolist()), weights, float(tensors.get(f"{prefix}.decay_factor", 1.0)))


@dataclass
class Adam:
    """torch's fused Adam, without the Optimizer class, whose first use spends seconds importing a compiler."""

    parameters: list[Tensor]
    means: list[Tensor] = field(init=False)
    squares: list[Tensor] = field(init=False)
    counts: list[Tensor] = field(init=False)

    def __post_init__(self) -> None:
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.counts = [torch.zeros((), device=parameter.device) for parameter in self.parameters]

    @torch.no_grad()
    def step(self, gradients: list[Tensor], rate: float) -> None:
        adam(
            self.parameters,
            gradients,
            self.means,
            self.squares,
            [],
            self.counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


class SurrogateOptimiser(Adam):
    """Weight decay spares the output bias, so that strong decay does not distort the class balance.

    It is part of the gradient, unlike AdamW's, because that silences weak inputs.
    """

    def __init__(self, predictor: Surrogate, l2: float) -> None:
        super().__init__([predictor.weights])
        self.decay = torch.full_like(predictor.weights, l2)
        self.decay[-predictor.sizes[-1] :] = 0

    def descend(self, gradient: Tensor, rate: float) -> None:
        self.step([gradient.addcmul_(self.decay, self.parameters[0])], rate)


def lr_schedule(rate: float, done: float) -> float:
    """Steady, then falling to almost nothing over the last third."""
    return rate * min(1.0, 3 * (1 - done) + 0.02)
