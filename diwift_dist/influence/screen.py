"""The shift screen: withhold cells that help on training rows and hurt on validation rows."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.config.method import InfluenceSettings
from diwift_dist.estimates import CLEAR_GAIN, STANDARD_ERRORS
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.influence.cells import removal_influence, toggled_outputs
from diwift_dist.influence.curvature import CURVATURE_ROWS
from diwift_dist.influence.solvers import InfluenceEstimator, Solution
from diwift_dist.model.saved import Saved, by_kind
from diwift_dist.model.tree import SPLITS, Split
from diwift_dist.network.calibration import calibrated, paired_gain, recentred_losses
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import Batch
from diwift_dist.network.pretrain import Pretraining, pretrained_afresh, usual_steps
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.splitting import Conditions
from diwift_dist.tables.rows import Cells, Masks

SCREEN_STEP_SHARE = 0.3  # of the pretraining steps, for the refits that confirm a shifted column
SCREEN_STANDARD_ERRORS = 3.0  # more than usual, since the worst of many columns is tested
REGION_STANDARD_ERRORS = 4.0  # the same for a column in some rows, where thousands of groups are tested

_MOST_SUSPECTS = 64  # bounds the work on a wide table
_COLUMNS_AT_ONCE = 32


@dataclass(frozen=True)
class Harm:
    """values: [rows, columns], by how much showing each cell raises the validation loss, weighted to add up."""

    cells: Cells
    values: NDArray[np.float32]


@dataclass(frozen=True)
class Region:
    """`column` does harm in the rows that `split` sends right, or left. gain: the loss saved by hiding it there."""

    column: int
    split: Split
    right: bool
    gain: float

    def holds(self, cells: Cells) -> Masks:
        return self.split.goes_right(cells) == self.right

    def to_saved(self) -> Saved:
        return vars(self) | {"split": self.split.to_saved()}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Region":
        return cls(saved["column"], by_kind(SPLITS, saved["split"]), saved["right"], saved["gain"])


def harmful_regions(
    direct: Harm, influence: Harm, columns: Masks, categorical: Masks, least_gain: float
) -> list[Region]:
    """For each of the marked columns, the side of one condition where it does most harm, if that is beyond doubt.

    `direct` is the effect on the validation rows themselves, and `influence` that of training rows, through the
    weights. The column must also be of use outside the region; otherwise it is better withheld from every row.
    """
    both_ways = np.minimum(direct.values.clip(min=0).sum(0), -direct.values.clip(max=0).sum(0))
    suspects = np.flatnonzero(columns & (both_ways > least_gain))
    suspects = np.sort(suspects[np.argsort(-both_ways[suspects], kind="stable")[:_MOST_SUSPECTS]])
    conditions = Conditions.of(direct.cells, np.full(len(columns), len(suspects) > 0), categorical)
    if not conditions.splits:
        return []

    def by_side(met: Masks, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """[left or right, conditions, suspects]."""
        right = met.T.astype(np.float32) @ values[:, suspects]
        return np.stack([values[:, suspects].sum(0) - right, right])

    met = np.stack([split.goes_right(influence.cells) for split in conditions.splits], 1)
    harm, squares = by_side(conditions.met, direct.values), by_side(conditions.met, direct.values**2)
    clear = (harm > least_gain) & (harm > REGION_STANDARD_ERRORS * np.sqrt(squares.clip(min=0)))
    clear &= (harm[::-1] < -least_gain) & (conditions.column[:, None] != suspects)
    ranked = np.where(clear, harm + by_side(met, influence.values), -np.inf)
    regions = []
    for place in np.flatnonzero(clear.any((0, 1))):
        side, at = np.unravel_index(ranked[..., place].argmax(), ranked.shape[:2])
        regions.append(Region(int(suspects[place]), conditions.splits[at], bool(side), float(harm[side, at, place])))
    return regions


@dataclass(frozen=True)
class Withheld:
    """A column that no row may read, and the validation loss that this saves."""

    column: int
    gain: float
    standard_error: float


@dataclass(frozen=True)
class Screening:
    """allowed: bool [columns]. regions: where a column that is allowed must still not be read.

    direction: h, shrunk by its reliability. It is None where no shift was found, since it then holds only the
    surrogate's overfitting, which would count against every weak column. A loss with no curvature has
    no `solution`, and is screened by the direct harm alone.
    """

    predictor: Surrogate
    allowed: Tensor
    withheld: list[Withheld]
    regions: list[Region]
    solution: Solution | None
    direction: Tensor | None


def _weighted(rows: Batch, values: Tensor) -> Harm:
    return Harm(rows.cells.cpu().numpy(), (values * (rows.weights / rows.weights.sum())[:, None]).cpu().numpy())


def _direct_harm(context: TrainingContext, predictor: Surrogate, allowed: Tensor) -> Harm:
    """What showing each cell of a validation row adds to that row's loss."""
    features, valid, rises = context.features, context.valid_sample.take(slice(CURVATURE_ROWS)), []
    for columns in torch.arange(features.column_count).split(_COLUMNS_AT_ONCE):
        outputs = toggled_outputs(predictor, features, valid.inputs, allowed, columns.tolist())
        shown, *hidden = (recentred_losses(context.loss, one, valid) for one in outputs)
        rises += [shown - one for one in hidden]
    return _weighted(valid, torch.stack(rises, 1))


def _harm_through_training(context: TrainingContext, predictor: Surrogate, allowed: Tensor, h: Tensor) -> Harm:
    """What showing each cell of a training row adds to the validation loss."""
    train = context.train_sample.take(slice(CURVATURE_ROWS))
    return _weighted(train, removal_influence(context.loss, predictor, context.features, h, train, allowed))


def shows_harm(context: TrainingContext, predictor: Surrogate) -> bool:
    """Whether a column seems to raise the validation loss, in all the rows or in a region. This needs no solve.

    It finds shifts that no column shows alone: those of a small segment, or of two columns together.
    """
    direct, least_gain = _direct_harm(context, predictor, context.every_column), CLEAR_GAIN * context.null_loss / 2
    chance = STANDARD_ERRORS * np.linalg.norm(direct.values, axis=0)
    every, categorical = np.ones(len(chance), bool), context.features.fitted.categorical
    as_a_whole = (direct.values.sum(0) > chance.clip(min=least_gain)).any()
    return bool(as_a_whole or harmful_regions(direct, direct, every, categorical, least_gain))


def screen(
    context: TrainingContext,
    settings: InfluenceSettings,
    predictor: Surrogate,
    protected: Tensor,
    by_rows: bool,
    executor: Executor,
) -> Screening:
    """Estimate each column's removal, confirm the best by a refit against an equally long control, and repeat.

    `protected` columns are never withheld. With `by_rows`, one that harms only some rows is withheld only from those.
    """
    features, allowed, valid = context.features, context.every_column, context.valid_sample
    train = context.train_sample.take(slice(2 * CURVATURE_ROWS))
    steps, least_gain = max(1, round(SCREEN_STEP_SHARE * usual_steps(context))), CLEAR_GAIN * context.null_loss
    withheld: list[Withheld] = []
    regions: list[Region] = []

    def refitted_losses(columns: Tensor) -> Tensor:
        result = Pretraining(context, predictor, columns, steps, seed=1 + len(withheld)).run_on(SerialExecutor())
        return recentred_losses(context.loss, result(features.apply_mask(valid.inputs, columns)), valid)

    while True:
        view = features.apply_mask(valid.inputs, allowed)
        centred = calibrated(context.loss, predictor, view, valid, rescale=False)
        estimator = InfluenceEstimator(context.loss, settings, executor, context.seed("influence"))
        train_view = features.apply_mask(train.inputs, allowed)
        solution = estimator.solve(centred, train, train_view, valid, view) if context.loss.curved else None
        if not settings.screen or allowed.sum() < 2:
            break
        direct = _direct_harm(context, centred, allowed)
        influence = Harm(direct.cells, np.zeros_like(direct.values))
        if solution is not None:
            influence = _harm_through_training(context, centred, allowed, solution.vector)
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
        if gain - forgone < max(SCREEN_STANDARD_ERRORS * error, least_gain):
            break
        # A predictor that leaned on the column has neglected the others, so it starts again.
        predictor, allowed = pretrained_afresh(context, fewer, seed=-1 - len(withheld)), fewer
        withheld.append(Withheld(column, gain, error))
    shifted = regions or not settings.screen  # without the screen, nothing says that there is no shift
    direction = estimator.reliability(centred, valid, view) * solution.vector if solution and shifted else None
    return Screening(predictor, allowed, withheld, regions, solution, direction)
