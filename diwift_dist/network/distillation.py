"""Gradient training of a neural selector's gates, with the predictor training along.

It starts from a tree, whose routing columns and price it takes over.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from diwift_dist.arrays import Float32s
from diwift_dist.config.method import SelectionSettings
from diwift_dist.influence.cells import toggle_influence, toggled_outputs
from diwift_dist.influence.curvature import CURVATURE_ROWS
from diwift_dist.influence.solvers import InfluenceEstimator
from diwift_dist.model.selectors import Selector
from diwift_dist.model.tree import Tree
from diwift_dist.network.calibration import calibrated
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import Batch, tensor_masks
from diwift_dist.network.gated import GatedSelector, Turn, draw_gates, gate_gradient
from diwift_dist.network.pretrain import masked_gradient, random_masks
from diwift_dist.network.surrogate import Adam, Surrogate, lr_schedule
from diwift_dist.selection.objective import Objective
from diwift_dist.tables.rows import Cells

GATE_STEPS = 800
GATE_LEARNING_RATE = 0.01
GATE_LABEL_SHARE = 0.6  # of a target that is the label; the rest is the predictor's own prediction
GATE_IMITATION_SHARE = 0.4  # of the steps, spent imitating the tree
GATE_IMITATED_VALUE = 50.0  # meanwhile, what a cell that the tree reads is worth, in prices
GATE_INFLUENCE_EVERY = 120  # steps between influence solves
GATE_RANDOM_MASK_SHARE = 0.15  # of rows; they keep the predictor valid for cells that the gates have shut
GATE_MAX_TOGGLES = 16  # columns whose value is measured in one step

_BISECTIONS = 10


@dataclass
class _GateTraining:
    context: TrainingContext
    settings: SelectionSettings
    predictor: Surrogate
    selector: GatedSelector
    tree: Tree
    objective: Objective
    prior: Callable[[Cells], Float32s]  # the penalties of some rows' cells
    price: float
    influence: InfluenceEstimator | None  # None leaves the term out

    def _opened(self, batch: Batch) -> Tensor:
        """Half the rows are shown the first step's cells, and half the second step's too."""
        turn = self.selector.turn
        second = torch.rand(len(batch), 1, device=turn.device) < 0.5
        return (turn == Turn.FIRST) | (second & (turn == Turn.EARLY) & self.selector.masks(batch.cells))

    def _influence_direction(self) -> Tensor | None:
        """h under the current masks, times its weight and the share of it that is not the validation rows' noise."""
        if self.influence is None:
            return None
        context, masks = self.context, self.selector.masks
        train, valid = context.train_sample.take(slice(CURVATURE_ROWS)), context.valid_sample
        train_view, valid_view = (
            context.features.apply_mask(rows.inputs, masks(rows.cells)) for rows in (train, valid)
        )
        predictor = calibrated(context.loss, self.predictor, valid_view, valid, rescale=False)
        h = self.influence.solve(predictor, train, train_view, valid, valid_view).vector
        return self.settings.influence_weight * self.influence.reliability(predictor, valid, valid_view) * h

    def _values(self, teacher: Surrogate, h: Tensor | None, batch: Batch, masks: Tensor, columns: list[int]) -> Tensor:
        """By how much each cell lowers loss_i + influence_weight * s_i, given the rest of its row's mask."""
        features, loss = self.context.features, self.context.loss
        predictions = loss.inverse_link(teacher(batch.inputs))
        targets = predictions - GATE_LABEL_SHARE * (predictions - loss.targets(batch.labels))
        losses = loss.soft_value(toggled_outputs(self.predictor, features, batch.inputs, masks, columns), targets)
        values = (losses[1:] - losses[:1]).T * torch.where(masks[:, columns], 1.0, -1.0)
        return (
            values if h is None else values - toggle_influence(loss, self.predictor, features, h, batch, masks, columns)
        )

    def run(self, steps: int) -> None:
        """Imitate the tree, then open each gate where its cell is worth more than its price."""
        context, selector, objective = self.context, self.selector, self.objective
        weights, teacher = list(selector.parameters()), self.predictor.copy()
        gate_optimiser, predictor_optimiser = Adam([*weights]), context.optimiser(self.predictor)
        gated = (selector.needed & ~selector.fixed).nonzero()[:, 0]
        imitating = round(GATE_IMITATION_SHARE * steps)
        tensor, needed = context.features.tensor, selector.needed.cpu().numpy()
        costs = objective.cost(needed) - objective.cost(needed & ~np.eye(len(needed), dtype=bool))
        prices = tensor((self.price * costs).astype(np.float32)) + 1e-9
        stream = context.batches(context.seed("gates"), lambda cells: tensor(self.prior(cells.cpu().numpy())))
        for step, (batch, penalties) in zip(range(steps), stream, strict=False):
            opened = self._opened(batch)
            logits = selector.logits(batch.cells, opened)
            free, share = opened | selector.fixed, (batch.weights / len(batch))[:, None]
            with torch.no_grad():
                if step < imitating:
                    slope = gate_gradient(logits, GATE_IMITATED_VALUE * tensor_masks(self.tree, batch.cells))
                else:
                    if (step - imitating) % GATE_INFLUENCE_EVERY == 0:
                        h = self._influence_direction()
                    done = (step - imitating) / (steps - imitating)
                    temperature = self.settings.temperature**done
                    masks = free | (selector.needed & draw_gates(logits, temperature))
                    columns = gated[torch.randperm(len(gated))[:GATE_MAX_TOGGLES]].tolist()
                    values = self._values(teacher, h, batch, masks, columns) - penalties[:, columns]
                    slope = torch.zeros_like(logits)
                    slope[:, columns] = gate_gradient(logits[:, columns], values / prices[columns])
                    wild = torch.rand_like(share) < GATE_RANDOM_MASK_SHARE
                    masks = torch.where(wild, random_masks(len(batch), selector.needed), masks)
                    gradient = masked_gradient(context, self.predictor, batch, masks)
                    predictor_optimiser.descend(gradient, lr_schedule(context.settings.network.learning_rate / 2, done))
            gradients = torch.autograd.grad(logits, weights, slope * share * (selector.needed & ~free))
            gate_optimiser.step(
                [gradient.contiguous() for gradient in gradients], lr_schedule(GATE_LEARNING_RATE, step / steps)
            )


@torch.no_grad()
def _keep_limits(context: TrainingContext, selector: GatedSelector, objective: Objective) -> bool:
    """Raise the bar for opening a cell until the limits are kept, if any bar makes it so."""
    bias = selector.body.output.bias
    trained, valid, turn = bias.clone(), context.valid_sample, selector.turn.cpu().numpy()

    def within(shift: float) -> bool:
        bias.copy_(trained - shift)
        masks = selector.masks(valid.cells).cpu().numpy()
        paid = objective.costs.with_orders(masks, turn < Turn.LAST, turn < Turn.NEVER)
        return objective.limits.allow_means(paid, valid.row_weights)

    if within(0.0):
        return True
    low, high = 0.01, 100.0
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if within(middle) else (middle, high)
    return within(high)


def distill_to_gates(
    context: TrainingContext,
    settings: SelectionSettings,
    predictor: Surrogate,
    tree: Tree,
    objective: Objective,
    prior: Callable[[Cells], Float32s],
    price: float,
    influence: InfluenceEstimator | None,
) -> Selector:
    """A neural selector on the tree's routing columns; the tree itself if gates cannot keep the budget."""
    turn = np.where(tree.routing, Turn.EARLY, np.where(tree.needed, Turn.LAST, Turn.NEVER))
    turn[tree.routing & tree.surely_read[0]] = Turn.FIRST
    tensor = context.features.tensor
    selector = GatedSelector(context.features, tensor(turn), tensor(objective.always), settings.body)
    steps = context.steps(settings.steps, GATE_STEPS)
    _GateTraining(context, settings, predictor, selector, tree, objective, prior, price, influence).run(steps)
    return selector.fitted() if _keep_limits(context, selector, objective) else tree
