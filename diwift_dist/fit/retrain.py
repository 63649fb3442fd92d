"""Retraining behind frozen masks: a network, boosted trees and, with few rows, an additive model, in a blend.

`choose` lets the validation rows stop and blend them, and notes its choices in a `Recipe`. `replay` follows a recipe
on any rows, and needs no validation rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.boosting.trees import BoostingStart
from diwift_dist.fit.final_trees import BOOSTING_START_SHARE, Trees, TreeTraining, varied_masks
from diwift_dist.model.head import Head, raw_in_blocks
from diwift_dist.model.pairs import PairedHead
from diwift_dist.model.predictors import Blend, NetworkHead
from diwift_dist.model.selectors import Selector
from diwift_dist.network.additive import fit_directed, is_flat, suits_additive
from diwift_dist.network.calibration import blend_weights, fit_calibration, recentred_losses
from diwift_dist.network.context import TrainingContext, is_large, require_finite, rows_to_hold
from diwift_dist.network.feature_design import design_tree_features
from diwift_dist.network.features import tensor_masks
from diwift_dist.network.pair_design import Pairs, candidate_pairs, telling_pairs
from diwift_dist.network.pretrain import RETRAIN_RATE_SHARE, masked_gradient
from diwift_dist.network.surrogate import Surrogate, lr_schedule
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import SAMPLE_ROWS, Masks, RowSource, sample

RETRAIN_CHECKS, RETRAIN_PATIENCE = 8, 3  # validation losses in all, and those without a gain that end it
MIN_REPLAYED_CHECKS = 2  # or the network would learn nothing from the rows that are new to it
VARIED_MASK_SHARE = 0.25  # of the network's rows, whose masks are not their own
ADDITIVE_VALUES = 2_000_000  # rows times features, up to which the additive model takes more than the usual sample
PAIRING_ROWS = 50_000  # on which pairs of categories are chosen
BOOSTING_ROUNDS_PER_STEP = 1.5  # the most rounds, for each retraining step
DRAFT_ROW_SHARE = 0.25  # of the usual rows, for the trees of a draft


@dataclass(frozen=True)
class Recipe:
    """What validation rows chose for a predictor.

    steps: the length of the network's schedule. checks: how many of its `RETRAIN_CHECKS` parts were of use, or None
    if it was left out. rounds_per_row: the boosted trees' rounds over the training rows. weights: those of the network,
    the additive model and the trees with their start. intercept: [n_outputs]. The last two carry the calibration.
    pairs: the pairs of categories whose label rates the trees get.
    """

    steps: int
    checks: int | None
    rounds_per_row: float
    weights: Sequence[float]
    intercept: Sequence[float]
    pairs: Pairs = ()

    def with_calibration_share(self, share: float) -> Self:
        """With none of it, the weights add up to one and there is no intercept."""
        factor = share + (1 - share) / sum(self.weights)
        weights, intercept = [factor * one for one in self.weights], [share * one for one in self.intercept]
        return replace(self, weights=weights, intercept=intercept)

    @classmethod
    def mean(cls, recipes: Sequence[Self]) -> Self:
        checks = [one.checks for one in recipes if one.checks is not None]
        return cls(
            recipes[0].steps,
            round(np.mean(checks)) if checks else None,
            float(np.mean([one.rounds_per_row for one in recipes])),
            np.mean([one.weights for one in recipes], 0).tolist(),
            np.mean([one.intercept for one in recipes], 0).tolist(),
            recipes[0].pairs,
        )


@dataclass(frozen=True)
class Retraining:
    """The training of a model's final predictor, behind a frozen selector.

    surrogate: the network that selection left, on the features of the columns that the selector can read.
    directions: [columns], 1 or -1 where the prediction may only rise or fall with the column.
    shares_routes: as in `TreeTraining`, for a profit policy, whose few sets of columns differ by whole vendors.
    tree_rows: the most that its boosted trees get, if not `first_tree_rows`.
    """

    context: TrainingContext
    encoder: Encoder
    surrogate: Surrogate
    selector: Selector
    directions: NDArray[np.int64]
    shares_routes: bool = False
    tree_rows: int | None = None

    def choose_pairs(self) -> Pairs:
        """The pairs of categories whose label rates are worth giving to the trees, by the training rows alone."""
        if not (candidates := candidate_pairs(self.encoder, self._readable)):
            return ()
        context = self.context
        rows = sample(context.train, min(rows_to_hold(len(self._readable)), PAIRING_ROWS), context.seed("boosting"))
        features = design_tree_features(self.encoder, rows, self._readable, self.directions != 0)
        masks = self._masks(context.features.tensor(rows.cells)).cpu().numpy()
        return telling_pairs(context.task, candidates, features, rows, masks)

    def choose(self, steps: int, pairs: Pairs = ()) -> tuple[Blend, Recipe | None]:
        """The predictor, and its recipe unless it is constant. A direction rules out the network, which obeys none."""
        context, valid = self.context, self.context.valid_sample
        network, checks = (None, None) if self.directions[self._readable].any() else self._stopped_network(steps)
        additive = self._additive() if suits_additive(context, self.surrogate) else None
        start = self._start(network)
        trees = self._trees(start, round(BOOSTING_ROUNDS_PER_STEP * steps), pairs, stopping=True)
        heads = network, additive, trees
        if not any(heads):
            return constant_predictor(context), None
        cells, masks = valid.cells.cpu().numpy(), self._masks(valid.cells).cpu().numpy()
        outputs = [raw_in_blocks(head, cells, masks, len(start.intercept)) for head in heads if head]
        if trees:
            outputs[-1] = outputs[-1] + start.offset + start.share * outputs[0]
        found, intercept = blend_weights(context.loss, [context.features.tensor(one).float() for one in outputs], valid)
        weights = np.zeros(len(heads))
        weights[[head is not None for head in heads]] = found.cpu().numpy()
        rounds = (trees.trees if isinstance(trees, PairedHead) else trees).values.shape[1] if trees else 0
        recipe = Recipe(steps, checks, rounds / len(context.train), weights.tolist(), intercept.tolist(), pairs)
        return self._blend(heads, start, recipe), recipe

    def replay(self, recipe: Recipe) -> Blend:
        """The predictor that the recipe gives on the context's training rows."""
        network = None
        if recipe.checks is not None:
            *_, average = islice(self._averages(recipe.steps), max(recipe.checks, MIN_REPLAYED_CHECKS))
            network = average.as_head(self.context.features.fitted)
        _, additive_weight, trees_weight = recipe.weights
        start, rounds = self._start(network), round(recipe.rounds_per_row * len(self.context.train))
        trees = self._trees(start, rounds, recipe.pairs, stopping=False) if trees_weight else None
        return self._blend((network, self._additive() if additive_weight else None, trees), start, recipe)

    def _start(self, network: NetworkHead | None) -> BoostingStart:
        return BoostingStart(self.context.intercept.cpu().numpy(), network, BOOSTING_START_SHARE if network else 0.0)

    def _blend(self, heads: Sequence[Head | None], start: BoostingStart, recipe: Recipe) -> Blend:
        """The trees' start goes into the network's weight and the intercept."""
        weights = np.array(recipe.weights, np.float32)
        weights[0] += start.share * weights[-1]
        intercept = np.array(recipe.intercept, np.float32) + weights[-1] * start.offset
        used = {index: head for index, head in enumerate(heads) if head and weights[index]}
        return Blend(tuple(used.values()), weights[list(used)], intercept) if used else constant_predictor(self.context)

    @cached_property
    def _readable(self) -> Masks:
        return np.isin(np.arange(len(self.directions)), self.context.features.fitted.column)

    def _masks(self, cells: Tensor) -> Tensor:
        return tensor_masks(self.selector, cells)

    def _training_masks(self, cells: Tensor) -> Tensor:
        masks, varied = self._masks(cells).clone(), torch.rand(len(cells)).to(cells.device) < VARIED_MASK_SHARE
        masks[varied] = varied_masks(self.selector, self._readable, self.encoder.categorical, cells[varied])
        return masks

    def _averages(self, steps: int) -> Iterator[Surrogate]:
        """The surrogate trained on: the running average of its weights, at each check."""
        context, network, average = self.context, self.surrogate.copy(), self.surrogate.copy()
        optimiser, between_checks = context.optimiser(network), max(steps // RETRAIN_CHECKS, 1)
        batches = context.batches(context.seed("retrain"), self._training_masks)
        for step, (batch, masks) in zip(range(steps), batches, strict=False):
            rate = lr_schedule(context.settings.network.learning_rate * RETRAIN_RATE_SHARE, step / steps)
            optimiser.descend(masked_gradient(context, network, batch, masks), rate)
            average.weights.lerp_(network.weights, 1 / min(step / 2 + 1, between_checks))
            if (step + 1) % between_checks == 0:
                yield require_finite(average, "retrain").copy()

    def _stopped_network(self, steps: int) -> tuple[NetworkHead | None, int | None]:
        """The average that did best on validation rows, and its check; None if it has learned nothing."""
        context, valid = self.context, self.context.valid_sample
        if not context.features.width:
            return None, None
        view = context.features.apply_mask(valid.inputs, self._masks(valid.cells))

        def valid_loss(candidate: Surrogate) -> float:
            return valid.mean(recentred_losses(context.loss, candidate(view), valid))

        best, best_loss, best_check = self.surrogate, valid_loss(self.surrogate), 0
        for check, average in enumerate(self._averages(steps), 1):
            if (found := valid_loss(average)) < best_loss:
                best, best_loss, best_check = average, found, check
            if check - best_check == RETRAIN_PATIENCE:
                break
        return (None, None) if is_flat(context, best) else (best.as_head(context.features.fitted), best_check)

    def _additive(self) -> NetworkHead:
        """A network with no hidden layer."""
        context = self.context
        rows = context.sample(
            context.train, "train sample", max(ADDITIVE_VALUES // context.features.width, SAMPLE_ROWS)
        )
        view = context.features.apply_mask(rows.inputs, self._masks(rows.cells))
        additive = fit_directed(context, replace(rows, inputs=view), self.directions)
        return additive.as_head(context.features.fitted)

    def _trees(self, start: BoostingStart, rounds: int, pairs: Pairs, stopping: bool) -> Trees | None:
        """Validation rows do any `stopping`."""
        context, encoder, readable, directions = self.context, self.encoder, self._readable, self.directions
        if not (readable.any() and rounds):
            return None
        count = rows_to_hold(len(readable))
        most = self.tree_rows or first_tree_rows(context.train, len(readable))
        train = sample(context.train, most, context.seed("boosting"))
        valid = sample(context.valid, min(count, SAMPLE_ROWS), context.seed("valid sample")) if stopping else None
        features = design_tree_features(encoder, train, readable, directions != 0)
        training = TreeTraining(
            encoder, self.selector, readable, directions, features, start, pairs, context.null_loss, self.shares_routes
        )
        return training.fit([train], valid, rounds, context.seed("trees"))


def first_tree_rows(train: RowSource, columns: int) -> int:
    """The most rows for a fit's first boosted trees. On a large table those are a draft, for `fit/boost.py`."""
    return round(rows_to_hold(columns) * (DRAFT_ROW_SHARE if is_large(train, columns) else 1))


def constant_predictor(context: TrainingContext) -> Blend:
    """The class rates or the mean, from no features at all."""
    bias, valid = context.intercept, context.valid_sample
    scale, intercept = fit_calibration(context.loss, bias.expand(len(valid), -1), valid)
    no_features = context.features.kept(~context.every_column)[0].fitted
    head = Surrogate((0, len(bias)), scale * bias + intercept).as_head(no_features)
    return Blend((head,), np.ones(1, np.float32), np.zeros(len(bias), np.float32))
