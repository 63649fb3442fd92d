"""Adam and the learning-rate schedule."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim.adam import adam

from diwift_dist.networks.predictor import Predictor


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


class PredictorOptimiser(Adam):
    """Weight decay spares the output bias, so that strong decay does not distort the class balance.

    It is part of the gradient, unlike AdamW's, because that silences weak inputs.
    """

    def __init__(self, predictor: Predictor, l2: float) -> None:
        super().__init__([predictor.weights])
        self.decay = torch.full_like(predictor.weights, l2)
        self.decay[-predictor.sizes[-1] :] = 0

    def descend(self, gradient: Tensor, rate: float) -> None:
        self.step([gradient.addcmul_(self.decay, self.parameters[0])], rate)


def lr_schedule(rate: float, done: float) -> float:
    """Steady, then falling to almost nothing over the last third."""
    return rate * min(1.0, 3 * (1 - done) + 0.02)
