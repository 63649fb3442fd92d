"""Routes that stop once the decision is settled, and otherwise read every column.

The context's labels are the decisions of the all-columns model, so a forward tree grows towards them as it would
towards any label. It is then pruned by how often its leaves would decide otherwise.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from diwift_dist import hyperparameters as hp
from diwift_dist.estimates import mean
from diwift_dist.model.tree import Tree
from diwift_dist.networks.loss import class_logits
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.selection.adaptation import adapted
from diwift_dist.selection.candidates import Judge
from diwift_dist.selection.influence_term import InfluenceTerm
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.samples import SelectionSamples
from diwift_dist.selection.search import TreeSearch
from diwift_dist.selection.tree.node import Node
from diwift_dist.selection.tree.pruning import Front, pareto_front
from diwift_dist.tables.rows import Masks
from diwift_dist.training.context import TrainingContext


@dataclass(frozen=True)
class Cascades:
    """Trees from the cheapest to the one that reads every allowed column, with the surrogate that they grew on."""

    judge: Judge
    allowed: Masks
    front: Front

    @classmethod
    def grow(
        cls,
        context: TrainingContext,
        surrogate: Predictor,
        objective: Objective,
        allowed: Masks,
        depth: int,
        steps: int,
    ) -> "Cascades":
        objective = replace(objective, price=hp.SETTLING_PRICE * context.null_loss)
        no_influence = InfluenceTerm.of(context, surrogate, allowed)
        search = TreeSearch.start(context, surrogate, objective, allowed, no_influence, depth)
        draft = TreeSelector(Tree.leaf(search.fixed.best_set(search.price)), context.features.device)
        surrogate = adapted(context, surrogate, draft, steps)
        samples = search.samples(surrogate, hp.FORWARD_LABEL_SHARE)
        grown = search.forward_grower(samples).grow(samples, np.arange(len(samples)), objective.always, allowed)
        root = _by_disagreement(grown, samples, objective, allowed)
        return cls(Judge(context, surrogate, objective), allowed, pareto_front(root, objective.within_cap))

    def surrogate_agrees(self, tree: Tree) -> Masks:
        """[validation sample]."""
        features, valid = self.judge.context.features, self.judge.context.valid_sample
        masks = tree.masks(valid.cells.cpu().numpy())
        decisions = class_logits(
            self.judge.surrogate(features.apply_mask(valid.inputs, features.tensor(masks)))
        ).argmax(1)
        return (decisions == valid.labels).cpu().numpy() | (masks == self.allowed).all(1)

    def cheapest(self, agrees: Callable[[Tree], Masks], target: float) -> Tree:
        """The first to reach the target on the validation sample with a margin, or else the last within limits."""
        weights = self.judge.context.valid_sample.weights.cpu().numpy()

        def reaches(index: int) -> bool:
            share = mean(agrees(self.front.tree(index)), weights)
            return share.value - hp.AGREEMENT_STANDARD_ERRORS * share.standard_error >= target

        last = max(self.front.affordable(self.judge.allows), 1) - 1
        return self.front.tree(bisect_left(range(last), True, key=reaches))


def _by_disagreement(node: Node, samples: SelectionSamples, objective: Objective, allowed: Masks) -> Node:
    """The same tree, with the share of rows decided otherwise as its loss, and every column as one more option.

    A leaf's few rows say little about a rare error, so each counts partly by what the surrogate expects.
    """
    losses = []
    for shown in node.column_sets:
        sureness, decisions = class_logits(samples.outputs(samples.first_layer(shown))).softmax(1).max(1)
        errors = torch.lerp(1 - sureness, (decisions != samples.rows.labels).float(), hp.LABEL_SHARE)
        losses.append(float(errors @ samples.rows.weights))
    column_sets = np.vstack([node.column_sets, allowed])
    settled = Node(column_sets, np.array([*losses, 0.0]), samples.weights.sum() * objective.cost(column_sets))
    for split, *children in node.branches:
        sides = zip(children, samples.split(split.goes_right(samples.cells)), strict=True)
        left, right = (_by_disagreement(child, side, objective, allowed) for child, side in sides)
        settled.branches.append((split, left, right))
    return settled
