"""Train a tree selector on loss_i + influence_weight * s_i + sum_f price_if * [cell i, f is read]."""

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
from diwift_dist.training.problem import Problem
from diwift_dist.training.pruning import as_selector, prune_within
from diwift_dist.training.questions import Plan

_GROWING_ROWS = 10_000
_LABEL_SHARE_FOR_QUESTIONS, _LABEL_SHARE_FOR_COLUMNS = 0.45, 0.8
_QUESTION_CHARGE = 0.15
"""As a share of the price. It keeps the tree from skipping true columns merely where the label is already sure."""
_QUESTION_CHARGE_ON_A_BUDGET = 0.01
_CHANCE_GAIN_OF_A_QUESTION = 4.0
_ROWS_FOR_A_STRICT_DRAFT = 12_000
_USUAL_STEPS = 600
_KEPT_CHANCE = 0.85
_TOLERATED_LOSS = 0.002
"""As a share of the label entropy: about what another seed changes."""


@dataclass(frozen=True)
class TreeTraining:
    problem: Problem
    predictor: Predictor  # trained in place
    listed: Tensor
    always: Tensor
    prices: Prices
    influence: InfluenceEstimator
    expected_price: float  # in nats; questions are chosen for it
    budget_binds: bool
    plan: Plan | None = None  # an earlier tree, which competes with those grown afresh

    def run(self) -> tuple[TreeSelector, float]:
        """Grow a tree, adapt the predictor to it, judge each node again and prune. Returns the price too."""
        depth = self.problem.settings.selection.depth
        growing = Growing(
            self.problem.features, self.predictor, self.listed, self.expected_price, 0.7 * self._charge, depth
        )
        evidence = self._evidence(TreeSelector.constant(self.listed), _LABEL_SHARE_FOR_QUESTIONS)
        evidence = evidence.thinned(_GROWING_ROWS)
        root = growing.grow(evidence, self.always)
        if self.plan:  # greedy growth seldom finds an earlier tree again, even where that tree is the best
            root.splits += growing.follow(self.plan, evidence, self.always).splits
        draft = prune_within(root, self._draft_price, self._charge / 2, self.prices.allows)
        selector = as_selector(root, draft).to(self.listed.device)
        self._adapt_predictor(selector)
        evidence = self._evidence(selector, _LABEL_SHARE_FOR_COLUMNS)
        return self._at_highest_harmless_price(growing.regrow(root, draft.splits, evidence, self.always))

    @property
    def _draft_price(self) -> float:
        """The predictor adapts away from what the draft leaves out, so on little evidence the draft keeps more."""
        ladder, confidence = self.prices.ladder, min(self.problem.evidence / _ROWS_FOR_A_STRICT_DRAFT, 1.0) ** 2
        return ladder[-1] if self.budget_binds else max(confidence * ladder[0], ladder[-1])

    @property
    def _charge(self) -> float:
        """For each question: a share of the price, and what chance alone gains on a table of this size."""
        share = _QUESTION_CHARGE_ON_A_BUDGET if self.budget_binds else _QUESTION_CHARGE
        return share * self.expected_price + _CHANCE_GAIN_OF_A_QUESTION * self.problem.entropy / self.problem.evidence

    def _evidence(self, selector: TreeSelector, label_share: float) -> Evidence:
        problem, train = self.problem, self.problem.train_sample
        evidence = Evidence.gather(problem, self.predictor, self.prices, label_share)
        h = influence_direction(problem, self.predictor, selector.masks, self.influence)
        if h is not None and h.any():
            influence = removal_influence(self.predictor, problem.features, h, train, self.listed)
            evidence.surcharges[: len(train)] += influence
        return evidence

    def _adapt_predictor(self, selector: TreeSelector) -> None:
        """Some of each row's cells are hidden and some others shown, so that both kinds can still be judged."""
        problem = self.problem

        def nearby_masks(cells: Tensor) -> Tensor:
            draws = torch.rand(len(cells), cells.shape[1] + 1, device=cells.device)
            return self.listed & (draws[:, 1:] < torch.where(selector.masks(cells), _KEPT_CHANCE, draws[:, :1] ** 2))

        steps = problem.steps(problem.settings.selection.steps, _USUAL_STEPS)
        optimiser, rate = problem.optimiser(self.predictor), problem.settings.network.learning_rate / 2
        stream = problem.batches(problem.seed("adapt"), nearby_masks)
        for step, (batch, masks) in zip(range(steps), stream, strict=False):
            gradient = masked_gradient(self.predictor, problem.features, batch, masks)
            optimiser.descend(gradient, decayed(rate, step / steps))

    def _at_highest_harmless_price(self, root: Node) -> tuple[TreeSelector, float]:
        """The highest price that validation rows cannot tell from the best.

        A budget says that columns are affordable, so there a higher price must be shown to be harmless.
        """
        problem, valid = self.problem, self.problem.valid_sample
        options = [prune_within(root, price, self._charge, self.prices.allows) for price in self.prices.ladder]
        selectors = [as_selector(root, option).to(self.listed.device) for option in options]
        views = (problem.features.view(valid.inputs, selector.masks(valid.cells)) for selector in selectors)
        losses = [recentred_losses(self.predictor(view), valid) for view in views]
        best, tolerance = min(losses, key=valid.mean), _TOLERATED_LOSS * problem.entropy

        budgeted = problem.settings.selection.max_columns is not None

        def harmless(index: int) -> bool:
            rise, error = paired_gain(losses[index], losses[-1] if budgeted else best, valid)
            return not (rise + 2 * error > tolerance if budgeted else rise > max(error, tolerance))

        chosen = next(filter(harmless, range(len(options))))
        return selectors[chosen], options[chosen].price
