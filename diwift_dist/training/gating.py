"""Gradient training of a neural selector's gates, with the predictor training along.

It starts from a tree, whose routing columns and price it takes over.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.influence.cells import toggle_influence, toggled_outputs
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.networks.features import Batch
from diwift_dist.networks.gated import GatedSelector, Turn
from diwift_dist.networks.gates import draw_gates, gate_gradient
from diwift_dist.networks.loss import soft_losses
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.training.evidence import blended_targets, influence_direction
from diwift_dist.training.optimiser import Adam, decayed
from diwift_dist.training.pretrain import masked_gradient, random_masks
from diwift_dist.training.prices import Prices
from diwift_dist.training.problem import Problem

_USUAL_STEPS = 800
_GATE_RATE = 0.01
_LABEL_SHARE = 0.6
_IMITATION_SHARE = 0.4
_REFRESH_EVERY = 120
_RANDOMLY_MASKED_SHARE = 0.15
"""These rows keep the predictor valid for cells that the gates have shut."""
_MOST_TOGGLES = 16
_IMITATED_VALUE = 50.0
_BISECTIONS = 10


@dataclass
class _GateTraining:
    problem: Problem
    predictor: Predictor
    selector: GatedSelector
    tree: TreeSelector
    prices: Prices
    price: float
    influence: InfluenceEstimator

    def _opened(self, batch: Batch) -> Tensor:
        """Half the rows are shown the first step's cells, and half the second step's too."""
        turn = self.selector.turn
        second = torch.rand(len(batch), 1, device=turn.device) < 0.5
        return (turn == Turn.FIRST) | (second & (turn == Turn.EARLY) & self.selector.masks(batch.cells))

    def _values(self, teacher: Predictor, h: Tensor | None, batch: Batch, masks: Tensor, columns: list[int]) -> Tensor:
        """By how much each cell lowers loss_i + influence_weight * s_i, given the rest of its row's mask."""
        features = self.problem.features
        targets = blended_targets(teacher(batch.inputs), batch.labels, _LABEL_SHARE)
        losses = soft_losses(toggled_outputs(self.predictor, features, batch.inputs, masks, columns), targets)
        values = (losses[1:] - losses[:1]).T * torch.where(masks[:, columns], 1.0, -1.0)
        return values if h is None else values - toggle_influence(self.predictor, features, h, batch, masks, columns)

    def run(self, steps: int) -> None:
        problem, selector, prices = self.problem, self.selector, self.prices
        weights, teacher = list(selector.parameters()), self.predictor.copy()
        gate_optimiser, predictor_optimiser = Adam([*weights]), problem.optimiser(self.predictor)
        gated = (selector.needed & ~selector.fixed).nonzero()[:, 0]
        imitating = round(_IMITATION_SHARE * steps)
        stream = problem.batches(problem.seed("gates"), prices.factors)
        for step, (batch, factors) in zip(range(steps), stream, strict=False):
            opened = self._opened(batch)
            logits = selector.logits(batch.cells, opened)
            free, share = opened | selector.fixed, (batch.weights / len(batch))[:, None]
            with torch.no_grad():
                if step < imitating:
                    slope = gate_gradient(logits, _IMITATED_VALUE * self.tree.masks(batch.cells))
                else:
                    if (step - imitating) % _REFRESH_EVERY == 0:
                        h = influence_direction(problem, self.predictor, selector.masks, self.influence)
                    done = (step - imitating) / (steps - imitating)
                    temperature = problem.settings.selection.temperature**done
                    masks = free | (selector.needed & draw_gates(logits, temperature))
                    columns = gated[torch.randperm(len(gated))[:_MOST_TOGGLES]].tolist()
                    values = self._values(teacher, h, batch, masks, columns) - prices.surcharges(factors)[:, columns]
                    slope = torch.zeros_like(logits)
                    slope[:, columns] = gate_gradient(
                        logits[:, columns], values / (self.price * factors[:, columns] + 1e-9)
                    )
                    wild = torch.rand_like(share) < _RANDOMLY_MASKED_SHARE
                    masks = torch.where(wild, random_masks(len(batch), selector.needed), masks)
                    gradient = masked_gradient(self.predictor, problem.features, batch, masks)
                    predictor_optimiser.descend(gradient, decayed(problem.settings.network.learning_rate / 2, done))
            gradients = torch.autograd.grad(logits, weights, slope * share * (selector.needed & ~free))
            gate_optimiser.step([gradient.contiguous() for gradient in gradients], decayed(_GATE_RATE, step / steps))


@torch.no_grad()
def _keep_limits(problem: Problem, selector: GatedSelector, prices: Prices) -> bool:
    """Raise the bar for opening a cell until the column count is allowed, if any bar makes it so."""
    bias = selector.body.output.bias
    trained = bias.clone()

    def within(shift: float) -> bool:
        bias.copy_(trained - shift)
        return prices.allows(selector.masks(problem.valid_sample.cells).sum(1), problem.valid_sample.weights)

    if within(0.0):
        return True
    low, high = 0.01, 100.0
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if within(middle) else (middle, high)
    return within(high)


def soften(
    problem: Problem,
    predictor: Predictor,
    tree: TreeSelector,
    always: Tensor,
    prices: Prices,
    price: float,
    influence: InfluenceEstimator,
) -> GatedSelector | TreeSelector:
    """A neural selector on the tree's routing columns; the tree itself if gates cannot keep the budget."""
    settings = problem.settings.selection
    turn = torch.where(tree.routing, Turn.EARLY, torch.where(tree.needed, Turn.LAST, Turn.NEVER))
    turn[tree.routing & tree.always_read] = Turn.FIRST
    selector = GatedSelector(problem.features, turn, always, settings.body)
    steps = problem.steps(settings.steps, _USUAL_STEPS)
    _GateTraining(problem, predictor, selector, tree, prices, price, influence).run(steps)
    return selector if _keep_limits(problem, selector, prices) else tree
