"""The plain candidate: one set of columns for all rows, chosen by the additive model on every row there is."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from diwift_dist.network.additive import Additive, fit_additive
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import Batch
from diwift_dist.selection.backward import cheapest_first
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.selection.samples import FREE_COLUMN_PENALTY
from diwift_dist.tables.rows import Masks

PROJECTION_PENALTY_SHARE = 0.3  # of its penalty, when the columns that stay are refitted to its predictions


@dataclass(frozen=True)
class PlainSets:
    """path: the column sets, from all that are allowed down to those that are always read.

    valid_outputs: [validation sample, n_outputs], out of fold and from all the allowed columns.
    """

    path: Node
    valid_outputs: Tensor

    @classmethod
    def fit(cls, context: TrainingContext, objective: Objective, allowed: Masks) -> "PlainSets":
        rows = Batch.concatenate([context.train_sample, context.valid_sample])
        rows = replace(rows, inputs=context.features.apply_mask(rows.inputs, context.features.tensor(allowed)))
        additive = fit_additive(context, rows)
        path = _projection_path(context, objective, additive, rows, allowed)
        return cls(path, additive.held_out[len(context.train_sample) :])

    def shortfall(self, columns: Masks) -> float:
        """The loss that one of the path's sets adds to that of all the columns."""
        return float(self.path.losses[(self.path.column_sets == columns).all(1).argmax()])


def _projection_path(
    context: TrainingContext, objective: Objective, additive: Additive, rows: Batch, allowed: Masks
) -> Node:
    """Backward elimination, in which the columns that stay are refitted to the whole model's predictions.

    Those predictions are shrunk already, so a column is worth what it is expected to gain on new rows, and not what it
    gained on these. To second order, dropping weights w costs w' C^-1 w / 2, with C their block of the inverse Hessian.
    """
    column, shares = context.features.fitted.column, rows.weights / rows.weights.sum()
    curvature = (shares * context.loss.hessian_diagonal(additive.predictor(rows.inputs)).mean(1)).double()
    centred = rows.inputs.double() - curvature @ rows.inputs.double() / curvature.sum()
    ridge = PROJECTION_PENALTY_SHARE * additive.penalties.double().diag() / len(rows)
    inverse = torch.linalg.inv((centred.T * curvature) @ centred + ridge).cpu().numpy()
    weights = additive.predictor.layers[0][0].T.double().cpu().numpy()
    charges = shares.cpu().numpy() @ objective.prior_penalties(rows.cells.cpu().numpy())
    charges = charges + objective.free * FREE_COLUMN_PENALTY * context.null_loss / context.effective_sample_size / 2
    moves, shown = objective.moves(allowed & ~objective.always), allowed

    def rise(move: Masks) -> float:
        own = move[column]
        return float((weights[own] * np.linalg.solve(inverse[own][:, own], weights[own])).sum() / 2 - charges @ move)

    def worth(index: int) -> float:
        move = moves[index] & shown
        return rise(move) / float(objective.cost(shown) - objective.cost(shown & ~move)) if move.any() else -np.inf

    sets, losses = [shown], [0.0]
    for index, _ in cheapest_first(range(len(moves)), worth):
        if (move := moves[index] & shown).any():
            losses.append(losses[-1] + rise(move))
            own, shown = move[column], shown & ~move
            carried = np.linalg.solve(inverse[own][:, own], inverse[own]).T
            weights, inverse = weights - carried @ weights[own], inverse - carried @ inverse[own]
            sets.append(shown)
    return Node(np.stack(sets), np.array(losses), objective.cost(np.stack(sets)))
