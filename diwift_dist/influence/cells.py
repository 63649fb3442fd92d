"""The influence of rows and cells on the validation loss, given h = (G + damping)^-1 mu.

Positive means that it raises the validation loss.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from diwift_dist.network.features import Batch, Features
from diwift_dist.network.surrogate import Layer, Surrogate
from diwift_dist.tasks import Loss

_BLOCK_TOGGLES = 2048


def row_influence(loss: Loss, predictor: Surrogate, h: Tensor, view: Tensor, labels: Tensor) -> Tensor:
    """[rows]: s_i = -h . grad_theta loss_i, by one forward tangent."""
    trace = predictor.trace(view)
    return -(loss.gradient(trace.outputs, labels) * predictor.jvp(trace, h)).sum(1)


def toggled_sums(features: Features, layer: Layer, inputs: Tensor, masks: Tensor, columns: Sequence[int]) -> Tensor:
    """A first layer's sums under the masks, then with each of the columns toggled: [1 + columns, rows, units].

    Together they cost about two products with the layer, however many columns there are.
    """
    sums = inputs.new_empty(1 + len(columns), len(inputs), len(layer[1]))
    view = features.apply_mask(inputs, masks)
    change = inputs - 2 * view
    torch.addmm(layer[1], view, layer[0].T, out=sums[0])
    for place, column in enumerate(columns, 1):
        span = features.spans[column]
        torch.addmm(sums[0], change[:, span], layer[0][:, span].T, out=sums[place])
    return sums


def toggled_outputs(
    predictor: Surrogate, features: Features, inputs: Tensor, masks: Tensor, columns: Sequence[int]
) -> Tensor:
    """The outputs under the masks, then with each of the columns toggled: [1 + columns, rows, outputs]."""
    sums = toggled_sums(features, predictor.layers[0], inputs, masks, columns)
    return predictor.trace(inputs, sums.flatten(0, 1)).outputs.unflatten(0, sums.shape[:2])


def toggle_influence(
    loss: Loss, predictor: Surrogate, features: Features, h: Tensor, rows: Batch, masks: Tensor, columns: Sequence[int]
) -> Tensor:
    """[rows, len(columns)]: s_i with that cell shown minus s_i with it hidden."""
    sums, change = (
        toggled_sums(features, layer, rows.inputs, masks, columns).flatten(0, 1)
        for layer in (predictor.layers[0], predictor.split(h)[0])
    )
    trace = predictor.trace(rows.inputs, sums)
    errors = loss.gradient(trace.outputs, rows.labels.repeat(1 + len(columns)))
    scores = -(errors * predictor.jvp(trace, h, change)).sum(1).view(-1, len(rows))
    return (scores[:1] - scores[1:]).T * torch.where(masks[..., list(columns)], 1.0, -1.0)


def removal_influence(
    loss: Loss, predictor: Surrogate, features: Features, h: Tensor, rows: Batch, masks: Tensor
) -> Tensor:
    """`toggle_influence` for every column under one mask, in blocks that stay in the processor's cache."""
    step = max(_BLOCK_TOGGLES // features.column_count, 16)
    columns = range(features.column_count)
    blocks = (rows.take(slice(start, start + step)) for start in range(0, len(rows), step))
    return torch.cat([toggle_influence(loss, predictor, features, h, block, masks, columns) for block in blocks])
