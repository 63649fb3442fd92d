"""Train a tree selector on loss_i + influence_weight * s_i + sum_f price_if * [cell i, f is read]."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.influence.cells import removal_influence
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.training.calibration import paired_gain, recentred_losses
from diwift_dist.training.evidence import Evidence, influence_direction
from diwift_dist.training.growing import Growing, Node
from diwift_dist.training.optimiser import decayed
from diwift_dist.training.pretrain import masked_gradient
from diwift_dist.training.prices import Prices
from diwift_dist.training.problem import Problem, X
from diwift_dist.training.pruning import Pruned, as_selector, prune, prune_to_budget

_USUAL_STEPS = 600
_QUESTION_CHARGE = 0.15
"""As a share of the price. It keeps the tree from skipping true columns merely where the label is already sure."""
_QUESTION_CHARGE_ON_A_BUDGET = 0.01
_KEPT_CHANCE = 0.85
_TOLERATED_LOSS = 0.002


@dataclass
class TreeTraining:
    problem: Problem
    predictor: Predictor
    listed: Tensor
    always: Tensor
    prices: Prices
    influence: InfluenceEstimator

    def run(self) -> TreeSelector:
        """Grow a tree, train the predictor in place on masks near the tree's, then judge each node again."""
        prices = self.prices
        root = self._growing().grow(self._evidence(TreeSelector.constant(self.listed)), self.always)
        draft = self._prune(root, prices.level if prices.target is None else prices.lowest, X("LEN",0.5) * self._charge)
        selector = self._selector(root, draft)
        self._adapt_predictor(selector)
        root = self._growing().regrow(root, draft.splits, self._evidence(selector), self.always)
        final = self._cheapest_adequate(root)
        prices.level = final.price
        return self._selector(root, final)

    @property
    def _charge(self) -> float:
        """For each question: a share of the price, and what chance alone gains on a table of this size."""
        share = X("RCB",_QUESTION_CHARGE_ON_A_BUDGET) if self.problem.settings.selection.max_columns else X("RC",_QUESTION_CHARGE)
        return share * self.prices.level + X("RN",1.0) * self.problem.entropy / self.problem.evidence

    def _growing(self) -> Growing:
        depth = self.problem.settings.selection.depth
        return Growing(self.problem.features, self.predictor, self.listed, self.prices.level, self._charge * X("LG",0.7), depth)

    def _evidence(self, selector: TreeSelector) -> Evidence:
        evidence, train = Evidence.gather(self.problem, self.predictor, self.prices), self.problem.train_sample
        h = influence_direction(self.problem, self.predictor, selector.masks, self.influence)
        if h is not None and h.any():
            evidence.surcharges[: len(train)] += removal_influence(self.predictor, self.problem.features, h, train, self.listed)
        return evidence

    def _prune(self, root: Node, price: float, charge: float) -> Pruned:
        """At this price, or at the lowest higher one that keeps the target."""
        target = self.prices.target
        if target is None:
            return prune(root, price, charge)
        bounded = self.problem.settings.selection.max_columns is not None
        return prune_to_budget(root, price, charge, target, len(self.problem.valid_sample) if bounded and not self.steered else math.inf)

    @property
    def steered(self) -> bool:
        return self.prices.factors is not torch.ones_like

    def _cheapest_adequate(self, root: Node) -> Pruned:
        """Halve the price down to the lowest, and take the highest that validation rows cannot tell from the best."""
        prices, problem, valid = self.prices, self.problem, self.problem.valid_sample
        halvings = 0 if self.steered or prices.target is not None and X("BF",1) else math.ceil(math.log2(prices.level / prices.lowest)) if prices.lowest else 0
        ladder = [prices.lowest * 2**step for step in range(halvings)] + [prices.level if halvings else prices.lowest]
        options = [self._prune(root, price, self._charge) for price in reversed(ladder)]
        views = (problem.features.view(valid.inputs, self._selector(root, option).masks(valid.cells)) for option in options)
        losses = [recentred_losses(self.predictor(view), valid) for view in views]
        best = min(losses, key=valid.mean)
        for option, loss in zip(options, losses, strict=True):
            rise, error = paired_gain(loss, best, valid)
            if X("DBG",0): print("price", option.price/problem.entropy, option.columns_per_row(), rise, error, [(round(n.weight,2),"".join(map(str,n.sets[p].int().tolist()))) for n,p in option.leaves])
            if rise <= max(X("TSE",1.0) * error, X("TOL",_TOLERATED_LOSS) * problem.entropy):
                break
        return option

    def _selector(self, root: Node, pruned: Pruned) -> TreeSelector:
        return as_selector(root, pruned).to(self.listed.device)

    def _adapt_predictor(self, selector: TreeSelector) -> None:
        """Some of each row's cells are hidden and some others shown, so that both kinds can still be judged."""
        problem = self.problem

        def nearby_masks(cells: Tensor) -> Tensor:
            draws = torch.rand(len(cells), cells.shape[1] + 1, device=cells.device)
            return self.listed & (draws[:, 1:] < torch.where(selector.masks(cells), X("KC",_KEPT_CHANCE), draws[:, :1] ** X("AP",2.0)))

        steps = problem.steps(problem.settings.selection.steps, X("SS",_USUAL_STEPS))
        optimiser, rate = problem.optimiser(self.predictor), problem.settings.network.learning_rate
        for step, (batch, masks) in zip(range(steps), problem.batches(problem.seed("adapt"), nearby_masks), strict=False):
            optimiser.descend(masked_gradient(self.predictor, problem.features, batch, masks), decayed(X("AR",0.5)*rate, step / steps))
