"""The plain candidate: one set of columns for all rows, chosen by the additive model on every row there is."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from diwift_dist.arrays import Float32s
from diwift_dist.network.additive import Additive, fit_additive
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import Batch
from diwift_dist.selection.backward import cheapest_first
from diwift_dist.selection.candidates import PlainSets
from diwift_dist.selection.objective import FREE_COLUMN_PENALTY, Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.tables.rows import Cells, Masks

PROJECTION_PENALTY_SHARE = 0.3  # of its penalty, when the columns that stay are refitted to its predictions


def plain_sets(
    context: TrainingContext, objective: Objective, allowed: Masks, prior: Callable[[Cells], Float32s]
) -> PlainSets:
    """`prior` gives the penalties of some rows' cells, in units of the loss."""
    rows = Batch.concatenate([context.train_sample, context.valid_sample])
    rows = replace(rows, inputs=context.features.apply_mask(rows.inputs, context.features.tensor(allowed)))
    additive = fit_additive(context, rows)
    path = _projection_path(context, objective, additive, rows, allowed, prior(rows.cells.cpu().numpy()))
    return PlainSets(path, additive.held_out[len(context.train_sample) :].cpu().numpy())


def _projection_path(
    context: TrainingContext, objective: Objective, additive: Additive, rows: Batch, allowed: Masks, penalties: Float32s
) -> Node:
    """Backward elimination, in which the columns that stay are refitted to the whole model's predictions.

    Those predictions are shrunk already, so a column is worth what it is expected to gain on new rows, and not what it
    gained on these. To second order, dropping weights w costs w' C^-1 w / 2, with C their block of the inverse Hessian.
    """
    column, shares = context.features.fitted.column, rows.weights / rows.weights.sum()
    outputs, targets = additive.predictor(rows.inputs), context.loss.targets(rows.labels)
    curvature = (shares * context.loss.curvature(outputs, targets).mean(1)).double()
    centred = rows.inputs.double() - curvature @ rows.inputs.double() / curvature.sum()
    ridge = PROJECTION_PENALTY_SHARE * additive.penalties.double().diag() / len(rows)
    inverse = torch.linalg.inv((centred.T * curvature) @ centred + ridge).cpu().numpy()
    weights = additive.predictor.layers[0][0].T.double().cpu().numpy()
    charges = shares.cpu().numpy() @ penalties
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
