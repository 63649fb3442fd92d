"""The influence of rows and cells on the validation loss, given h = (G + damping)^-1 mu.

Positive means that it raises the validation loss.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import linear

from diwift_dist.networks.features import Features
from diwift_dist.networks.loss import residuals
from diwift_dist.networks.predictor import Predictor


def row_influence(predictor: Predictor, h: Tensor, view: Tensor, labels: Tensor) -> Tensor:
    """s_i = -h . grad_theta loss_i, by one forward tangent."""
    trace = predictor.trace(view)
    return -(residuals(trace.outputs, labels) * predictor.push_forward(trace, h)).sum(1)


def perturbation_influence(predictor: Predictor, h: Tensor, view: Tensor, labels: Tensor) -> Tensor:
    """The paper's phi_i = d s_i / d x_i (Eq. 12).

    Nudging the inputs of one of n training rows by delta changes the mean validation loss by phi_i . delta / n.
    """
    with torch.enable_grad():
        view = view.detach().requires_grad_()
        return torch.autograd.grad(row_influence(predictor, h, view, labels).sum(), view)[0]


def without_each(
    features: Features, view: Tensor, layer: tuple[Tensor, Tensor], columns: Iterable[int]
) -> Iterator[Tensor]:
    """A first layer's sums with each of the columns hidden in turn, for the price of one product in all."""
    sums = linear(view, *layer)
    for column in columns:
        span = features.spans[column]
        yield torch.addmm(sums, view[:, span], layer[0][:, span].T, alpha=-1)


def removal_influence(predictor: Predictor, features: Features, h: Tensor, view: Tensor, labels: Tensor) -> Tensor:
    """For each cell, s_i with the cell shown minus s_i with it hidden."""
    columns = range(features.column_count)
    shown = row_influence(predictor, h, view, labels)
    hidden = []
    for sums, change in zip(
        without_each(features, view, predictor.layers[0], columns),
        without_each(features, view, predictor.split(h)[0], columns),
        strict=True,
    ):
        trace = predictor.trace(view, sums)
        hidden.append(-(residuals(trace.outputs, labels) * predictor.push_forward(trace, h, change)).sum(1))
    return shown[:, None] - torch.stack(hidden, 1)
