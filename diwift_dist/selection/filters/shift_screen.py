"""The shift screen: withhold columns that help on training rows and hurt on validation rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist import hyperparameters as hp
from diwift_dist.config.method import InfluenceSettings
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.influence.cells import removal_influence, toggled_outputs
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.influence.solvers import Solution
from diwift_dist.networks.features import Batch
from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.calibration import calibrated, paired_gain, recentred_losses
from diwift_dist.training.context import TrainingContext
from diwift_dist.training.pretrain import Pretraining, pretrained_afresh, usual_steps

_COLUMNS_AT_ONCE = 32
_REFIT_SHARE = 0.3
_STANDARD_ERRORS = 3.0
_SMALLEST_GAIN = 0.02
"""As a share of the null loss."""


@dataclass(frozen=True)
class Withheld:
    column: int
    gain: float
    standard_error: float


@dataclass(frozen=True)
class Screened:
    predictor: Predictor
    allowed: Tensor
    withheld: list[Withheld]
    solution: Solution


def solve_influence(
    context: TrainingContext,
    settings: InfluenceSettings,
    predictor: Predictor,
    train: Batch,
    shown: Tensor,
    executor: Executor,
) -> Solution:
    """With the curvature of the rows in `train`."""
    valid = context.valid_sample
    views = [context.features.view(rows.inputs, shown) for rows in (train, valid)]
    estimator = InfluenceEstimator(context.loss, settings, executor, context.seed("influence"))
    return estimator.solve(predictor, train, views[0], valid, views[1])


def _estimated_gains(context: TrainingContext, predictor: Predictor, allowed: Tensor, h: Tensor) -> Tensor:
    """What hiding each column would save on validation rows: directly, and through the trained weights."""
    features = context.features
    train, valid = (rows.take(slice(hp.CURVATURE_ROWS)) for rows in (context.train_sample, context.valid_sample))
    means = []
    for columns in torch.arange(features.column_count).split(_COLUMNS_AT_ONCE):
        outputs = toggled_outputs(predictor, features, valid.inputs, allowed, columns.tolist())
        shown, *hidden = (valid.mean(recentred_losses(context.loss, one, valid)) for one in outputs)
        means += hidden
    influence = removal_influence(context.loss, predictor, features, h, train, allowed)
    return shown - h.new_tensor(means) + train.weights @ influence / train.weights.sum()


def screen(
    context: TrainingContext, settings: InfluenceSettings, predictor: Predictor, protected: Tensor, executor: Executor
) -> Screened:
    """Estimate each column's removal, confirm the best by a refit against an equally long control, and repeat."""
    allowed, valid = context.every_column, context.valid_sample
    steps = max(1, round(_REFIT_SHARE * usual_steps(context)))
    smallest_gain = _SMALLEST_GAIN * context.null_loss
    withheld: list[Withheld] = []

    def refitted_losses(columns: Tensor) -> Tensor:
        result = Pretraining(context, predictor, columns, steps, seed=1 + len(withheld)).run_on(SerialExecutor())
        return recentred_losses(context.loss, result(context.features.view(valid.inputs, columns)), valid)

    while True:
        centred = calibrated(
            context.loss, predictor, context.features.view(valid.inputs, allowed), valid, rescale=False
        )
        train = context.train_sample.take(slice(2 * hp.CURVATURE_ROWS))
        solution = solve_influence(context, settings, centred, train, allowed, executor)
        if not settings.screen or allowed.sum() < 2:
            break
        gains = _estimated_gains(context, centred, allowed, solution.vector).where(allowed & ~protected, -torch.inf)
        if gains.max() < smallest_gain / 2:
            break
        column = int(gains.argmax())
        fewer = allowed.clone()
        fewer[column] = False
        gain, error = paired_gain(refitted_losses(allowed), refitted_losses(fewer), valid)
        if gain < max(_STANDARD_ERRORS * error, smallest_gain):
            break
        # A predictor that leaned on the column has neglected the others, so it starts again.
        predictor, allowed = pretrained_afresh(context, fewer, seed=-1 - len(withheld)), fewer
        withheld.append(Withheld(column, gain, error))
    return Screened(predictor, allowed, withheld, solution)
