"""Random gates."""

import torch
from torch import Tensor

_SHUT = -4.0
"""A harmful cell would push its logit down for ever."""


def draw_gates(logits: Tensor, temperature: float) -> Tensor:
    """Open with probability sigmoid(logits / temperature), the paper's Eq. 11."""
    return torch.rand_like(logits) < (logits / temperature).sigmoid()


def gate_gradient(logits: Tensor, values: Tensor) -> Tensor:
    """The gradient of softplus(logit) + value * softplus(-logit), where a value is in units of its cell's price.

    That loss is convex and least at logit = log E[value], so a gate opens exactly where the cell earns its price,
    and one that is wrongly open or shut never loses its gradient.
    """
    gradient = logits.sigmoid() - values * (-logits).sigmoid()
    return gradient.masked_fill((logits < _SHUT) & (gradient > 0), 0.0)
