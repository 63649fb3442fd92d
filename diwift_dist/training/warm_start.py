"""Carry an earlier model's predictor over to a table whose columns, levels and scales may have changed."""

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
    old = previous.predictor.heads[0].copy(context.features.device)
    if old.sizes[1:] != fresh.sizes[1:] or previous.encoder.classes.tolist() != encoder.classes.tolist():
        return fresh
    rows, old_features = context.train_sample, previous.features.to(context.features.device)
    old_inputs = old_features(old_features.tensor(encoder.translate(rows.cells.cpu().numpy(), previous.encoder)))
    old_spans = dict(zip(previous.encoder.names, old_features.spans, strict=True))
    matrix = fresh.layers[0][0].clone()
    for name, span in zip(encoder.names, context.features.spans, strict=True):
        if name in previous.needed_columns and span.stop > span.start:
            inputs = rows.inputs[:, span].double()
            fed = (old_inputs[:, old_spans[name]] @ old.layers[0][0][:, old_spans[name]].T).double()
            ridge = _RIDGE * torch.eye(inputs.shape[1], device=inputs.device)
            matrix[:, span] = torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ fed).T.float()
    return Predictor(fresh.sizes, torch.cat([matrix.flatten(), old.weights[old.layers[0][0].numel() :]]))
