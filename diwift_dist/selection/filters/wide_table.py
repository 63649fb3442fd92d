"""Cut a wide table down to the columns that might matter, pretraining afresh on what is left."""

import math

import numpy as np
from torch import Tensor

from diwift_dist import hyperparameters as hp
from diwift_dist.networks.predictor import Predictor
from diwift_dist.selection.objective import Objective
from diwift_dist.tables.rows import Masks
from diwift_dist.training.calibration import recentred_losses
from diwift_dist.training.context import TrainingContext
from diwift_dist.training.pretrain import pretrained_afresh

_MOST_PAIRED_FEATURES = 4000


def _reliance(context: TrainingContext, predictor: Predictor) -> Tensor:
    """To second order, how far the predictions move when a column's cells are replaced by their mean."""
    rows = context.train_sample
    trace = predictor.trace(rows.inputs)
    slope = predictor.input_gradient(predictor.vjp(trace, context.loss.hessian_root(trace.outputs)))
    return rows.weights @ context.features.column_sums(slope * (rows.inputs - rows.inputs.mean(0))).square()


def _interacting(context: TrainingContext, predictor: Predictor) -> Tensor:
    """Columns in a pair whose product still explains the residuals. Among much noise, a network misses those."""
    rows, features = context.train_sample, context.features
    found = ~context.every_column
    if features.width > _MOST_PAIRED_FEATURES:
        return found
    centred = rows.inputs - rows.inputs.mean(0)
    squares = centred.square()
    for errors in (context.loss.gradient(predictor(rows.inputs), rows.labels) * rows.weights[:, None]).T[:8, :, None]:
        evidence = ((centred * errors).T @ centred).square() / ((squares * errors.square()).T @ squares + 1e-9)
        found[features.column[evidence.amax(1) > 4 * math.log(features.width) + 6]] = True
    return found


def narrow(
    context: TrainingContext, predictor: Predictor, listed: Masks, protected: Masks, objective: Objective
) -> tuple[TrainingContext, Predictor, Masks]:
    """The context and predictor on the columns that are left, and those columns.

    It repeats while the table is wide and fewer columns do better on validation rows, so weak columns that matter
    together stay. A column is judged for its cost, and the protected ones and the prior's are never dropped.
    """
    features, columns = context.features, np.eye(len(listed), dtype=bool)
    favoured = (objective.prior_penalties(context.train_sample.cells.cpu().numpy()) < 0).any(0)
    kept, costs = listed & (objective.always | protected | favoured), objective.cost(columns)

    def valid_losses(of: TrainingContext, network: Predictor) -> Tensor:
        return recentred_losses(of.loss, network(of.valid_sample.inputs), of.valid_sample)

    context, predictor = context.restricted(predictor, features.tensor(listed))
    while (count := int((listed & ~kept).sum())) > hp.WIDE_COLUMNS:
        reliance = np.where(listed, _reliance(context, predictor).cpu().numpy(), -1)
        ranks = np.minimum(*(np.argsort(np.argsort(-worth, kind="stable")) for worth in (reliance, reliance / costs)))
        fewer = kept | _interacting(context, predictor).cpu().numpy() | (ranks < hp.WIDE_KEPT_SHARE * count)
        if (fewer & ~kept).sum() > (1 + hp.WIDE_KEPT_SHARE) / 2 * count:
            break
        smaller = context.restricted(predictor, features.tensor(fewer))[0]
        refitted = pretrained_afresh(smaller, features.tensor(fewer), seed=count)
        if context.valid_sample.mean(valid_losses(smaller, refitted) - valid_losses(context, predictor)) > 0:
            break
        context, predictor, listed = smaller, refitted, fewer
    return context, predictor, listed
