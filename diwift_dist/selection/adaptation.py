"""Train the surrogate further on masks like those that the selector will use."""

import torch
from torch import Tensor

from diwift_dist import hyperparameters as hp
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.training.context import TrainingContext, require_finite
from diwift_dist.training.optimiser import lr_schedule
from diwift_dist.training.pretrain import masked_gradient


def adapted(context: TrainingContext, surrogate: Predictor, draft: TreeSelector, steps: int) -> Predictor:
    """Some of the draft's cells are hidden and some others shown, so that both kinds can still be judged."""

    def nearby_masks(cells: Tensor) -> Tensor:
        draws = torch.rand(len(cells), cells.shape[1] + 2, device=cells.device)
        own, others = draws[:, :1] ** hp.MASK_DENSITY_POWER, draws[:, 1:2] ** hp.ADAPTATION_SPARSITY_POWER
        return draws[:, 2:] < torch.where(draft.masks(cells), own.maximum(others), others)

    surrogate = surrogate.copy()
    optimiser, rate = context.optimiser(surrogate), context.settings.network.learning_rate * hp.RETRAIN_RATE_SHARE
    for step, (batch, masks) in zip(range(steps), context.batches(context.seed("adapt"), nearby_masks), strict=False):
        optimiser.descend(masked_gradient(context, surrogate, batch, masks), lr_schedule(rate, step / steps))
    return require_finite(surrogate, "select")
