"""Random gates that pass a gradient."""

import torch
from torch import Tensor
from torch.nn.functional import hardtanh


def hard_concrete(logits: Tensor, temperature: float) -> Tensor:
    """A stretched and clipped relaxed Bernoulli draw: often exactly 0 or 1 (Louizos, Welling and Kingma)."""
    noise = torch.rand_like(logits).logit_(eps=1e-6)
    return hardtanh(1.2 * ((logits + noise) / temperature).sigmoid() - 0.1, 0.0, 1.0)


def straight_through(probabilities: Tensor) -> Tensor:
    """A Bernoulli draw that differentiates as its probability."""
    return probabilities + ((torch.rand_like(probabilities) < probabilities).float() - probabilities).detach()
