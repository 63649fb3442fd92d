"""Cut a wide table down to the columns that might matter, pretraining afresh on what is left."""

import math

from torch import Tensor

from diwift_dist.executor import SerialExecutor
from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.calibration import paired_gain, recentred_losses
from diwift_dist.training.context import TrainingContext
from diwift_dist.training.pretrain import Pretraining, usual_steps

_WIDE = 32
_KEPT_SHARES = (0.2, 0.5)
_FEWEST_KEPT = 12
_TOLERATED_LOSS = 0.002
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
    context: TrainingContext, predictor: Predictor, listed: Tensor, kept: Tensor
) -> tuple[TrainingContext, Predictor, Tensor]:
    """Repeats while the table is wide and the validation rows do not object."""

    def valid_losses(of: TrainingContext, network: Predictor) -> Tensor:
        return recentred_losses(of.loss, network(of.valid_sample.inputs), of.valid_sample)

    context, predictor = context.restricted(predictor, listed)
    while (count := int((listed & ~kept).sum())) > _WIDE:
        ranking = _reliance(context, predictor).where(listed, -1).argsort(descending=True)
        certain = kept | _interacting(context, predictor)
        for share in _KEPT_SHARES:
            fewer = certain.index_fill(0, ranking[: max(round(share * count), _FEWEST_KEPT)], True)
            if int((fewer & ~kept).sum()) > 0.75 * count:
                return context, predictor, listed
            smaller = context.restricted(predictor, fewer)[0]
            job = Pretraining(smaller, smaller.new_predictor(), fewer, usual_steps(smaller), seed=count)
            refitted = job.run_on(SerialExecutor())
            rise, error = paired_gain(
                valid_losses(smaller, refitted), valid_losses(context, predictor), context.valid_sample
            )
            if rise < max(error, _TOLERATED_LOSS * context.null_loss):
                context, predictor, listed = smaller, refitted, fewer
                break
        else:
            break
    return context, predictor, listed
