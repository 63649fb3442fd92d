"""Log loss and its derivatives. Two classes have one output, the log-odds; more have one output each."""

import torch
from torch import Tensor
from torch.nn import functional


def output_count(classes: int) -> int:
    return 1 if classes == 2 else classes


def class_logits(outputs: Tensor) -> Tensor:
    return functional.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs


def losses(outputs: Tensor, labels: Tensor) -> Tensor:
    """One loss for each row."""
    if outputs.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels.to(outputs.dtype), reduction="none")
    return functional.cross_entropy(outputs, labels, reduction="none")


def residuals(outputs: Tensor, labels: Tensor) -> Tensor:
    """d loss / d outputs."""
    if outputs.shape[1] == 1:
        return outputs.sigmoid() - labels[:, None]
    return outputs.softmax(1) - functional.one_hot(labels, outputs.shape[1])


def loss_curvature(outputs: Tensor, direction: Tensor) -> Tensor:
    """(d^2 loss / d outputs^2) direction, which does not depend on the label."""
    if outputs.shape[1] == 1:
        return outputs.sigmoid() * (-outputs).sigmoid() * direction
    probabilities = outputs.softmax(1)
    return probabilities * (direction - (probabilities * direction).sum(1, keepdim=True))


def loss_curvature_root(outputs: Tensor) -> Tensor:
    """A random r for each row, with E[r r^T] = d^2 loss / d outputs^2."""
    if outputs.shape[1] == 1:
        return (outputs.sigmoid() * (-outputs).sigmoid()).sqrt()
    probabilities = outputs.softmax(1)
    signed = probabilities.sqrt() * torch.randn_like(outputs).sign()
    return signed - probabilities * signed.sum(1, keepdim=True)


def probabilities(outputs: Tensor) -> Tensor:
    """One for each output."""
    return outputs.sigmoid() if outputs.shape[-1] == 1 else outputs.softmax(-1)


def soft_losses(outputs: Tensor, targets: Tensor) -> Tensor:
    """Losses against probabilities instead of labels, [..., rows]."""
    if outputs.shape[-1] == 1:
        return (functional.softplus(outputs) - targets * outputs)[..., 0]
    return -(targets * outputs.log_softmax(-1)).sum(-1)
