"""The plain candidate: one set of columns for all rows, chosen and judged out of fold on every row there is.

Its teacher is the additive model, with boosted trees on top for what that misses. Both are cheap to cross-fit, and on
few rows they beat the surrogate. Under a limit, the gains of plain boosted trees propose a second set.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.boosting.teacher import BoostedTeacher
from diwift_dist.estimates import STANDARD_ERRORS
from diwift_dist.model.features import MANY_LEVELS
from diwift_dist.model.tree import Tree
from diwift_dist.network.additive import Additive, fit_additive, held_out_outputs
from diwift_dist.network.calibration import paired_gain, recentred_losses
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import Batch
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.backward import cheapest_first
from diwift_dist.selection.candidates import PlainSets
from diwift_dist.selection.objective import FREE_COLUMN_PENALTY, Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.tables.rows import SAMPLE_ROWS, Cells, Masks, Rows, sample

PLAIN_VALID_ROWS = 4000  # the most validation rows that join the training sample
PROJECTION_PENALTY_SHARE = 0.3  # of its penalty, when the columns that stay are refitted to its predictions


def plain_sets(
    context: TrainingContext,
    surrogate: Surrogate,
    teacher: BoostedTeacher,
    objective: Objective,
    allowed: Masks,
    prior: Callable[[Cells], Float32s],
    rows_differ: bool,
) -> PlainSets | None:
    """None if the surrogate clearly knows more than the teacher, as where columns matter only together.

    `prior` gives the penalties of some rows' cells, in units of the loss. Validation rows that differ judge alone.
    """
    features, loss = context.features, context.loss
    training, validation = context.completed or (context.train, context.valid)
    train = sample(training, SAMPLE_ROWS, context.seed("train sample"))
    rows = Rows.concatenate([train, sample(validation, PLAIN_VALID_ROWS, context.seed("valid sample"))])
    whole, valid = features.batch(rows), slice(len(train), None)
    judging = valid if rows_differ else slice(None)

    shown = replace(whole, inputs=features.apply_mask(whole.inputs, features.tensor(allowed)))
    additive = fit_additive(context, shown)
    trees = teacher.cross_fit(rows, np.tile(allowed, (len(rows), 1)), additive.held_out.cpu().numpy(), with_worths=True)

    def losses(outputs: Float32s, part: slice) -> Tensor:
        return recentred_losses(loss, features.tensor(outputs[part]), whole.take(part))

    def held_out_losses(tree: Tree) -> Float32s:
        masks, used = tree.masks(rows.cells), features.tensor(tree.needed)[features.column]
        masked = replace(whole, inputs=features.apply_mask(whole.inputs, features.tensor(masks))[:, used])
        start = held_out_outputs(context, masked, additive.penalties[:, used]).cpu().numpy()
        return losses(teacher.cross_fit(rows, masks, start).outputs, judging).cpu().numpy()

    of_surrogate = recentred_losses(loss, surrogate(shown.inputs[valid]), whole.take(valid))
    lead, error = paired_gain(losses(trees.outputs, valid), of_surrogate, whole.take(valid))
    if lead > STANDARD_ERRORS * error:
        return None
    by_chance = FREE_COLUMN_PENALTY * context.null_loss / context.effective_sample_size / 2
    # A free column has no price to offset what it gains by chance, and one of many levels gains most that way.
    lucky = objective.free | np.array([len(column.levels) > MANY_LEVELS for column in teacher.encoder.columns])
    charges: Float64s = rows.weights / rows.weights.sum() @ prior(rows.cells) + by_chance * lucky
    paths = [_eliminated(objective, allowed, trees.worths - charges, _Projection.of(context, additive, shown))]
    if objective.limits.any_set:  # the last few columns that elimination leaves are often not the best few
        paths.append(_eliminated(objective, allowed, teacher.gains(rows, allowed) - charges))
    return PlainSets(paths, rows.take(judging), held_out_losses)


@dataclass
class _Projection:
    """An additive model in which the columns that stay are refitted to the whole model's predictions.

    Those predictions are shrunk already, so a column is worth what it is expected to gain on new rows, and not what it
    gained on these. To second order, dropping weights w costs w' C^-1 w / 2, with C their block of the inverse Hessian.

    column: [width], that of each feature. weights: [width, n_outputs]. inverse: [width, width].
    """

    column: NDArray[np.int64]
    weights: Float64s
    inverse: Float64s

    @classmethod
    def of(cls, context: TrainingContext, additive: Additive, rows: Batch) -> Self:
        outputs, targets = additive.predictor(rows.inputs), context.loss.targets(rows.labels)
        curvature = (rows.weights / rows.weights.sum() * context.loss.curvature(outputs, targets).mean(1)).double()
        centred = rows.inputs.double() - curvature @ rows.inputs.double() / curvature.sum()
        ridge = PROJECTION_PENALTY_SHARE * additive.penalties[0].double().diag() / len(rows)
        inverse = torch.linalg.inv((centred.T * curvature) @ centred + ridge).cpu().numpy()
        return cls(context.features.fitted.column, additive.predictor.layers[0][0].T.double().cpu().numpy(), inverse)

    def rise(self, columns: Masks) -> float:
        """Of the mean loss, without these columns."""
        own = columns[self.column]
        return float((self.weights[own] * np.linalg.solve(self.inverse[own][:, own], self.weights[own])).sum() / 2)

    def drop(self, columns: Masks) -> None:
        own, inverse = columns[self.column], self.inverse
        carried = np.linalg.solve(inverse[own][:, own], inverse[own]).T
        self.weights, self.inverse = self.weights - carried @ self.weights[own], inverse - carried @ inverse[own]


def _eliminated(objective: Objective, allowed: Masks, worths: Float64s, model: _Projection | None = None) -> Node:
    """Backward elimination. Dropping a column loses its entry in `worths`, [columns], and what any model loses."""
    moves, shown = objective.moves(allowed & ~objective.always), allowed

    def rise(move: Masks) -> float:
        return float(worths @ move) + (model.rise(move) if model else 0.0)

    def worth(index: int) -> float:
        move = moves[index] & shown
        return rise(move) / float(objective.cost(shown) - objective.cost(shown & ~move)) if move.any() else -np.inf

    sets, losses = [shown], [0.0]
    for index, _ in cheapest_first(range(len(moves)), worth):
        if (move := moves[index] & shown).any():
            losses.append(losses[-1] + rise(move))
            shown = shown & ~move
            sets.append(shown)
            if model:
                model.drop(move)
    return Node(np.stack(sets), np.array(losses), objective.cost(np.stack(sets)))
