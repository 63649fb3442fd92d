"""The shift screen: withhold cells that help on training rows and hurt on validation rows."""

from dataclasses import dataclass

import numpy as np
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
from diwift_dist.selection.filters.regions import Harm, Region, harmful_regions
from diwift_dist.training.calibration import calibrated, paired_gain, recentred_losses
from diwift_dist.training.context import TrainingContext
from diwift_dist.training.pretrain import Pretraining, pretrained_afresh, usual_steps

_COLUMNS_AT_ONCE = 32


@dataclass(frozen=True)
class Withheld:
    """A column that no row may read, and the validation loss that this saves."""

    column: int
    gain: float
    standard_error: float


@dataclass(frozen=True)
class Screened:
    """allowed: bool [columns]. regions: where a column that is allowed must still not be read.

    direction: h, shrunk by its reliability. It is None where no shift was found, since it then holds only the
    surrogate's overfitting, which would count against every weak column.
    """

    predictor: Predictor
    allowed: Tensor
    withheld: list[Withheld]
    regions: list[Region]
    solution: Solution
    direction: Tensor | None


def _harm(context: TrainingContext, predictor: Predictor, allowed: Tensor, h: Tensor) -> tuple[Harm, Harm]:
    """What showing each cell adds to the validation loss: directly, and through the trained weights."""
    features = context.features
    train, valid = (rows.take(slice(hp.CURVATURE_ROWS)) for rows in (context.train_sample, context.valid_sample))
    rises = []
    for columns in torch.arange(features.column_count).split(_COLUMNS_AT_ONCE):
        outputs = toggled_outputs(predictor, features, valid.inputs, allowed, columns.tolist())
        shown, *hidden = (recentred_losses(context.loss, one, valid) for one in outputs)
        rises += [shown - one for one in hidden]

    def weighted(rows: Batch, values: Tensor) -> Harm:
        return Harm(rows.cells.cpu().numpy(), (values * (rows.weights / rows.weights.sum())[:, None]).cpu().numpy())

    influence = removal_influence(context.loss, predictor, features, h, train, allowed)
    return weighted(valid, torch.stack(rises, 1)), weighted(train, influence)


def screen(
    context: TrainingContext,
    settings: InfluenceSettings,
    predictor: Predictor,
    protected: Tensor,
    by_rows: bool,
    executor: Executor,
) -> Screened:
    """Estimate each column's removal, confirm the best by a refit against an equally long control, and repeat.

    `protected` columns are never withheld. With `by_rows`, one that harms only some rows is withheld only from those.
    """
    features, allowed, valid = context.features, context.every_column, context.valid_sample
    train = context.train_sample.take(slice(2 * hp.CURVATURE_ROWS))
    steps, least_gain = max(1, round(hp.SCREEN_STEP_SHARE * usual_steps(context))), hp.CLEAR_GAIN * context.null_loss
    withheld: list[Withheld] = []
    regions: list[Region] = []

    def refitted_losses(columns: Tensor) -> Tensor:
        result = Pretraining(context, predictor, columns, steps, seed=1 + len(withheld)).run_on(SerialExecutor())
        return recentred_losses(context.loss, result(features.apply_mask(valid.inputs, columns)), valid)

    while True:
        view = features.apply_mask(valid.inputs, allowed)
        centred = calibrated(context.loss, predictor, view, valid, rescale=False)
        estimator = InfluenceEstimator(context.loss, settings, executor, context.seed("influence"))
        solution = estimator.solve(centred, train, features.apply_mask(train.inputs, allowed), valid, view)
        if not settings.screen or allowed.sum() < 2:
            break
        direct, influence = _harm(context, centred, allowed, solution.vector)
        suspects = (allowed & ~protected).cpu().numpy()
        if by_rows:
            regions = harmful_regions(direct, influence, suspects, features.fitted.categorical, least_gain / 2)
            suspects[[region.column for region in regions]] = False
        gains = np.where(suspects, direct.values.sum(0) + influence.values.sum(0), -np.inf)
        if gains.max() < least_gain / 2:
            break
        column, fewer = int(gains.argmax()), allowed.clone()
        fewer[column] = False
        gain, error = paired_gain(refitted_losses(allowed), refitted_losses(fewer), valid)
        # Without the column that marks a region, no tree can route round it.
        forgone = sum(region.gain for region in regions if column in region.split.columns)
        if gain - forgone < max(hp.SCREEN_STANDARD_ERRORS * error, least_gain):
            break
        # A predictor that leaned on the column has neglected the others, so it starts again.
        predictor, allowed = pretrained_afresh(context, fewer, seed=-1 - len(withheld)), fewer
        withheld.append(Withheld(column, gain, error))
    shifted = regions or not settings.screen  # without the screen, nothing says that there is no shift
    direction = estimator.reliability(centred, valid, view) * solution.vector if shifted else None
    return Screened(predictor, allowed, withheld, regions, solution, direction)
