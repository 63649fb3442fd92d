"""Train a tree selector on loss_i + influence_weight * s_i + sum_f price_if * [cell i, f is read]."""

from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.config.method import SelectionSettings
from diwift_dist.influence.cells import removal_influence
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.selection.objective import Prices
from diwift_dist.selection.samples import SelectionSamples, influence_direction
from diwift_dist.selection.tree.grower import Node, TreeGrower
from diwift_dist.selection.tree.pruning import as_selector, prune_within
from diwift_dist.selection.tree.splitting import TreeStructure
from diwift_dist.training.calibration import paired_gain, recentred_losses
from diwift_dist.training.context import TrainingContext
from diwift_dist.training.optimiser import lr_schedule
from diwift_dist.training.pretrain import masked_gradient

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
"""As a share of the null loss: about what another seed changes."""


@dataclass(frozen=True)
class TreeSelectorTrainer:
    context: TrainingContext
    settings: SelectionSettings
    predictor: Predictor  # trained in place
    candidates: Tensor
    always: Tensor
    prices: Prices
    influence: InfluenceEstimator
    expected_price: float  # in units of the loss; splits are chosen for it
    budget_binds: bool
    previous_tree: TreeStructure | None = None  # competes with those grown afresh

    def run(self) -> tuple[TreeSelector, float]:
        """Grow a tree, adapt the predictor to it, judge each node again and prune. Returns the price too."""
        depth = self.settings.depth
        grower = TreeGrower(
            self.context.features,
            self.predictor,
            self.candidates,
            self.expected_price,
            0.7 * self._split_penalty,
            depth,
        )
        samples = self._samples(TreeSelector.constant(self.candidates), _LABEL_SHARE_FOR_QUESTIONS)
        samples = samples.subsample(_GROWING_ROWS)
        root = grower.grow(samples, self.always)
        if self.previous_tree:  # greedy growth seldom finds an earlier tree again, even where that tree is the best
            root.branches += grower.follow(self.previous_tree, samples, self.always).branches
        draft = prune_within(root, self._draft_price, self._split_penalty / 2, self.prices.allows)
        selector = as_selector(root, draft).to(self.candidates.device)
        self._adapt_predictor(selector)
        samples = self._samples(selector, _LABEL_SHARE_FOR_COLUMNS)
        return self._at_highest_harmless_price(grower.regrow(root, draft.branches, samples, self.always))

    @property
    def _draft_price(self) -> float:
        """The predictor adapts away from what the draft leaves out, so on little evidence the draft keeps more."""
        price_grid, confidence = (
            self.prices.price_grid,
            min(self.context.effective_sample_size / _ROWS_FOR_A_STRICT_DRAFT, 1.0) ** 2,
        )
        return price_grid[-1] if self.budget_binds else max(confidence * price_grid[0], price_grid[-1])

    @property
    def _split_penalty(self) -> float:
        """For each split: a share of the price, and what chance alone gains on a table of this size."""
        share = _QUESTION_CHARGE_ON_A_BUDGET if self.budget_binds else _QUESTION_CHARGE
        return (
            share * self.expected_price
            + _CHANCE_GAIN_OF_A_QUESTION * self.context.null_loss / self.context.effective_sample_size
        )

    def _samples(self, selector: TreeSelector, label_share: float) -> SelectionSamples:
        context, train = self.context, self.context.train_sample
        samples = SelectionSamples.gather(context, self.predictor, self.prices, label_share)
        h = influence_direction(context, self.predictor, selector.masks, self.influence, self.settings.influence_weight)
        if h is not None and h.any():
            influence = removal_influence(context.loss, self.predictor, context.features, h, train, self.candidates)
            samples.influence[: len(train)] = influence
        return samples

    def _adapt_predictor(self, selector: TreeSelector) -> None:
        """Some of each row's cells are hidden and some others shown, so that both kinds can still be judged."""
        context = self.context

        def nearby_masks(cells: Tensor) -> Tensor:
            draws = torch.rand(len(cells), cells.shape[1] + 1, device=cells.device)
            return self.candidates & (
                draws[:, 1:] < torch.where(selector.masks(cells), _KEPT_CHANCE, draws[:, :1] ** 2)
            )

        steps = context.steps(self.settings.steps, _USUAL_STEPS)
        optimiser, rate = context.optimiser(self.predictor), context.settings.network.learning_rate / 2
        stream = context.batches(context.seed("adapt"), nearby_masks)
        for step, (batch, masks) in zip(range(steps), stream, strict=False):
            gradient = masked_gradient(context, self.predictor, batch, masks)
            optimiser.descend(gradient, lr_schedule(rate, step / steps))

    def _at_highest_harmless_price(self, root: Node) -> tuple[TreeSelector, float]:
        """The highest price that validation rows cannot tell from the best.

        A budget says that columns are affordable, so there a higher price must be shown to be harmless.
        """
        context, valid = self.context, self.context.valid_sample
        options = [
            prune_within(root, price, self._split_penalty, self.prices.allows) for price in self.prices.price_grid
        ]
        selectors = [as_selector(root, option).to(self.candidates.device) for option in options]
        views = (context.features.view(valid.inputs, selector.masks(valid.cells)) for selector in selectors)
        losses = [recentred_losses(context.loss, self.predictor(view), valid) for view in views]
        best, tolerance = min(losses, key=valid.mean), _TOLERATED_LOSS * context.null_loss

        budgeted = self.settings.max_columns is not None

        def harmless(index: int) -> bool:
            rise, error = paired_gain(losses[index], losses[-1] if budgeted else best, valid)
            return not (rise + 2 * error > tolerance if budgeted else rise > max(error, tolerance))

        chosen = next(filter(harmless, range(len(options))))
        return selectors[chosen], options[chosen].price
