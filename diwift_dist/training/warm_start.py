"""Carry an earlier model's predictor over to a table whose columns, levels and scales may have changed."""

import numpy as np
import torch

from diwift_dist.model import Model
from diwift_dist.networks.predictor import Predictor
from diwift_dist.tables.encoder import Encoder
from diwift_dist.training.context import TrainingContext

_RIDGE = 1e-3


def warm_start_weights(previous: Model, context: TrainingContext, encoder: Encoder, fresh: Predictor) -> Predictor:
    """Each shared column's new features are regressed on what it fed the old first layer; the rest start fresh.

    A predictor of another shape, or for other classes, has nothing to carry over.
    """
    head, device = previous.predictor.network_head, context.features.device
    if head is None or previous.encoder.classes.tolist() != encoder.classes.tolist():
        return fresh
    (old_matrix, old_bias), *later_layers = old_layers = head.networks[0].layers
    if tuple(len(bias) for _, bias in old_layers) != fresh.sizes[1:]:
        return fresh
    rows = context.train_sample
    old_inputs = head.features(encoder.translate(rows.cells.cpu().numpy(), previous.encoder))
    matrix = fresh.layers[0][0].clone()
    for name, span in zip(encoder.names, context.features.spans, strict=True):
        if name in previous.needed_columns and span.stop > span.start:
            inputs = rows.inputs[:, span].double()
            own = head.features.column == previous.encoder.names.index(name)
            fed = (torch.tensor(old_inputs[:, own]) @ torch.tensor(old_matrix[own])).to(device).double()
            ridge = _RIDGE * torch.eye(inputs.shape[1], device=inputs.device)
            matrix[:, span] = torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ fed).T.float()
    kept = np.concatenate([old_bias, *(part.T.ravel() for layer in later_layers for part in layer)])
    return Predictor(fresh.sizes, torch.cat([matrix.flatten(), torch.tensor(kept, device=device)]))
