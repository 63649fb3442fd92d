"""Gradient training of a routed selector's gates, with the predictor training along.

The selector minimises loss_i + influence_weight * s_i + sum_f price_if * P(read cell i, f).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from diwift_dist.influence.cells import perturbation_influence
from diwift_dist.influence.estimate import CURVATURE_ROWS, InfluenceEstimator
from diwift_dist.networks.features import Batch
from diwift_dist.networks.gates import hard_concrete, straight_through
from diwift_dist.networks.loss import residuals
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.selector import RoutingStep
from diwift_dist.training.optimiser import Adam, decayed
from diwift_dist.training.problem import Problem, X

_GATE_RATE = X("GR",5e-3)
_ROUTING_RATE = 40.0
"""Divided by the number of steps, so that routing gates can close in a short run too."""
_PRICED_FROM, _FULLY_PRICED_AT, _SETTLED_AT = 0.3, 0.5, 0.8
_ENTROPY_BONUS, _ENTROPY_FADES_AT = X("EB",3.0), X("EF",0.7)
_REFRESH_EVERY = 150
_INFLUENCE_EVERY = 4


@dataclass
class Prices:
    """What a cell costs, in nats. With a target, `level` moves until that many columns are read."""

    level: float
    lowest: float
    target: float | None
    routing_charge: float  # the extra share of its price that a cell costs when it steers the mask
    factors: Callable[[Tensor], Tensor]

    def steer(self, columns_per_row: float, steps: int) -> None:
        if self.target is not None:
            excess = min(max(columns_per_row / max(self.target, 0.5) - 1, -0.3), 0.3)
            self.level = max(self.lowest, self.level * math.exp(X("CG",60.0) / steps * excess))


@dataclass
class GateTraining:
    problem: Problem
    predictor: Predictor
    chain: list[RoutingStep]
    fixed: Tensor
    prices: Prices
    influence: InfluenceEstimator

    def __post_init__(self) -> None:
        self.first_logits = torch.full_like(self.fixed, 2.0, dtype=torch.float32).requires_grad_()

    def _open(self, batch: Batch, settled: bool) -> tuple[list[Tensor], list[Tensor]]:
        """Route with random gates. Returns each step's logits, and each level's chance of opening each cell."""
        sees = self.chain[0].sees
        if settled:
            shown = chance = (sees & (self.first_logits > 0)).float().expand(len(batch), -1)
        else:
            chance = (sees * self.first_logits.sigmoid()).expand(len(batch), -1)
            shown = straight_through(chance)
        logits, chances = [], [chance]
        for step in self.chain:
            if logits:
                shown = straight_through(chances[-1])
            whole = len(step.members) == batch.inputs.shape[1]
            logits.append(step(batch.inputs if whole else batch.inputs.index_select(1, step.members), shown))
            chances.append(logits[-1].sigmoid() * step.opens)
        return logits, chances

    def _shown(self, gates: Tensor, chances: list[Tensor], settled: bool) -> Tensor:
        """Until routing is settled, routing cells feed only the selector, which keeps their two uses apart."""
        free = self.fixed | (chances[0][0] > 0) if settled else self.fixed
        return (gates * self.chain[-1].opens).masked_fill(free, 1.0)

    @torch.no_grad()
    def _refresh(self, settled: bool) -> Tensor:
        sides = []
        for rows in (self.problem.train_sample, self.problem.valid_sample):
            rows = rows.take(slice(CURVATURE_ROWS) if not sides else slice(2 * CURVATURE_ROWS))
            chances = self._open(rows, settled)[1]
            shown = self._shown(straight_through(chances[-1]), chances, settled)
            sides += [rows, self.problem.features.view(rows.inputs, shown)]
        return self.influence.solve(self.predictor, *sides).vector

    def _cost(self, logits: list[Tensor], chances: list[Tensor], done: float) -> tuple[Tensor, Tensor]:
        """The expected number of times that each cell is paid for, and whether it would be read now."""
        settled = done >= _SETTLED_AT
        priced = min(max((done - _PRICED_FROM) / (_FULLY_PRICED_AT - _PRICED_FROM), 0.0), 1.0)
        unpaid = ~self.fixed & (chances[0][0] == 0) if settled else ~self.fixed
        cost, missed = chances[-1] * unpaid, (1 - chances[-1].detach()) * ~self.fixed
        read = (chances[-1] > 0.5) | self.fixed
        for level in range(len(self.chain) - 1, -1, -1):
            share = 1.0 if level else priced
            cost = cost + share * chances[level] * (missed + self.prices.routing_charge) * (unpaid if settled else 1)
            missed = missed * (1 - chances[level].detach())
            if level or done > _FULLY_PRICED_AT + 0.1:
                read = read | (chances[level] > 0.5)
        bonus = _ENTROPY_BONUS * (1 - done / _ENTROPY_FADES_AT)
        if bonus > 0:  # keeps gates from saturating before the routing is learned
            cost = cost - bonus * binary_cross_entropy_with_logits(logits[0], chances[1], reduction="none") * self.chain[0].opens
        return cost, read

    def run(self, steps: int, seed: int) -> Tensor:
        """Train the chain and the predictor in place, and return the columns that every row opens first."""
        problem, features, selection = self.problem, self.problem.features, self.problem.settings.selection
        weights = [parameter for step in self.chain for parameter in step.parameters()]
        gate_optimiser, first_optimiser = Adam(weights), Adam([self.first_logits])
        predictor_optimiser = problem.optimiser(self.predictor)
        stream = problem.batches(seed, self.prices.factors)
        deepening = len(self.chain) > 1
        for index, (batch, factors) in zip(range(steps), stream, strict=False):
            done = index / steps
            settled = done >= _SETTLED_AT
            if selection.influence_weight and index % _REFRESH_EVERY == 0:
                h = self._refresh(settled)
            logits, chances = self._open(batch, settled)
            cooled = 1.0 if deepening else done
            gates = hard_concrete(logits[-1], 1 + (selection.temperature - 1) * cooled)
            shown = self._shown(gates, chances, settled)
            share = (batch.weights / len(batch))[:, None]

            with torch.no_grad():
                view = features.view(batch.inputs, shown)
                trace = self.predictor.trace(view)
                deltas = self.predictor.pull_back(trace, residuals(trace.outputs, batch.labels) * share)
                slope = self.predictor.input_gradient(deltas)
                if selection.influence_weight and index % _INFLUENCE_EVERY == 0:  # rarer and heavier: the same mean
                    phi = perturbation_influence(self.predictor, h, view, batch.labels)
                    slope.addcmul_(phi, share, value=_INFLUENCE_EVERY * selection.influence_weight)
                slope = features.column_sums(slope.mul_(batch.inputs))
                gradient = self.predictor.weight_gradient(trace, deltas)
                predictor_optimiser.descend(gradient, decayed(problem.settings.network.learning_rate, done))

            cost, read = self._cost(logits, chances, done)
            goal = (shown * slope + cost * (factors * share * self.prices.level)).sum()
            routing = _PRICED_FROM < done < _SETTLED_AT
            gradients = torch.autograd.grad(goal, [*weights, self.first_logits] if routing else weights)
            gate_optimiser.step([g.contiguous() for g in gradients[: len(weights)]], decayed(_GATE_RATE, done))
            if routing:
                first_optimiser.step([gradients[-1]], X("RR",_ROUTING_RATE) / steps)
            self.prices.steer(batch.mean(read.sum(1).float()), steps)
            if X("DBG",0) and index % (steps//10)==0: print(index, round(self.prices.level/problem.entropy,5), round(batch.mean(read.sum(1).float()),2), (self.first_logits.sigmoid()*self.chain[0].sees*9.9).int().tolist(), [(c.mean(0)*9.9).int().tolist() for c in chances[1:]])
        return self.chain[0].sees & (self.first_logits.detach() > 0)
