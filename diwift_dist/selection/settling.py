"""Routes that stop once the decision is settled, and otherwise read every column.

The context's labels are the decisions of the all-columns model, so a forward tree grows towards them as it would
towards any label. It is then pruned by how often its leaves would decide otherwise.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from diwift_dist.estimates import mean
from diwift_dist.influence.term import InfluenceTerm
from diwift_dist.model.tree import Tree
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import Batch
from diwift_dist.network.mirror import TreeSelector
from diwift_dist.network.pretrain import adapted
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.candidates import Judge
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node, PruningFront, pareto_front
from diwift_dist.selection.samples import SelectionSamples
from diwift_dist.selection.search import FORWARD_LABEL_SHARE, LABEL_SHARE, TreeSearch
from diwift_dist.tables.rows import Masks
from diwift_dist.tasks.log_loss import class_logits

SETTLING_PRICE = 0.004  # relative; that for which the tree grows
AGREEMENT_STANDARD_ERRORS = 0.5  # the margin by which validation rows must reach the agreement
AGREEMENT_MIN_MISSES = 2.0  # validation rows vouch for a decision if the agreement allows them so many misses of it

Decisions = NDArray[np.int64]


@dataclass(frozen=True)
class SettlingTrees:
    """Trees from the cheapest to the one that reads every allowed column, with the surrogate that they grew on."""

    judge: Judge
    allowed: Masks
    front: PruningFront

    @classmethod
    def grow(
        cls,
        context: TrainingContext,
        surrogate: Surrogate,
        objective: Objective,
        allowed: Masks,
        depth: int,
        steps: int,
    ) -> "SettlingTrees":
        objective = replace(objective, price=SETTLING_PRICE * context.null_loss)
        no_influence = InfluenceTerm.of(context, surrogate, allowed)
        search = TreeSearch.start(context, surrogate, objective, allowed, no_influence, depth)
        draft = TreeSelector(Tree.leaf(search.fixed.best_set(search.price)), context.features.device)
        surrogate = adapted(context, surrogate, draft, steps)
        samples = search.samples(surrogate, FORWARD_LABEL_SHARE)
        grown = search.forward_grower(samples).grow(samples, np.arange(len(samples)), objective.always, allowed)
        root = _by_disagreement(grown, samples, objective, allowed)
        return cls(Judge(context, surrogate, objective), allowed, pareto_front(root, objective.within_cap))

    def surrogate_decisions(self, tree: Tree, rows: Batch) -> Decisions:
        return self._chances(tree, rows).argmax(1)

    def cheapest(self, decide: Callable[[Tree, Batch], Decisions], target: float) -> Tree:
        """The first to reach the target within every decision, or else the last within limits.

        Validation rows must reach it with a margin. Where a decision is too rare for them to vouch for that, the
        training rows must reach it too, and so must what the surrogate expects of rows like them.
        """
        context = self.judge.context
        valid, every = context.valid_sample, Batch.concatenate([context.train_sample, context.valid_sample])
        counts = np.bincount(valid.labels.cpu().numpy(), minlength=len(context.train.stratum_counts))
        rare = np.flatnonzero(counts * (1 - target) < AGREEMENT_MIN_MISSES)

        def holds(tree: Tree, rows: Batch, margin: float) -> bool:
            shares = (mean(*part) for part in within_decisions(decide(tree, rows), rows))
            return all(share.value - margin * share.standard_error >= target for share in shares)

        def reaches(index: int) -> bool:
            tree = self.front.tree(index)
            if not holds(tree, valid, AGREEMENT_STANDARD_ERRORS):
                return False
            return not len(rare) or (self._expected(tree, every)[rare].min() >= target and holds(tree, every, 0))

        last = max(self.front.affordable(self.judge.allows), 1) - 1
        return self.front.tree(bisect_left(range(last), True, key=reaches))

    def _chances(self, tree: Tree, rows: Batch) -> NDArray[np.float32]:
        """[rows, decisions]: by the surrogate, or certain where every column is read."""
        features, masks = self.judge.context.features, tree.masks(rows.cells.cpu().numpy())
        outputs = self.judge.surrogate(features.apply_mask(rows.inputs, features.tensor(masks)))
        chances = class_logits(outputs).softmax(1).cpu().numpy()
        certain = np.eye(chances.shape[1], dtype=np.float32)[rows.labels.cpu().numpy()]
        return np.where((masks == self.allowed).all(1, keepdims=True), certain, chances)

    def _expected(self, tree: Tree, rows: Batch) -> NDArray[np.float64]:
        """[decisions]: the share of each that the surrogate expects to keep; one where no row has it."""
        chances, weights = self._chances(tree, rows), rows.weights.double().cpu().numpy()
        missed = weights @ (chances * (chances.argmax(1)[:, None] != np.arange(chances.shape[1])))
        given = np.bincount(rows.labels.cpu().numpy(), minlength=len(missed)) > 0
        return 1 - given * missed / (weights @ chances).clip(min=1e-12)


def within_decisions(decisions: Decisions, rows: Batch) -> Iterator[tuple[Masks, NDArray[np.float64]]]:
    """Whether rows agree with their labels, and their weights: for those that either side gives each decision.

    So a rare alert may be neither missed nor raised in vain more often than any other decision.
    """
    labels, weights = rows.labels.cpu().numpy(), rows.weights.double().cpu().numpy()
    for side in (labels, decisions):
        for decision in np.unique(side):
            yield (labels == decisions)[side == decision], weights[side == decision]


def _by_disagreement(node: Node, samples: SelectionSamples, objective: Objective, allowed: Masks) -> Node:
    """The same tree, with the share of rows decided otherwise as its loss, and every column as one more option.

    A leaf's few rows say little about a rare error, so each counts partly by what the surrogate expects.
    """
    losses = []
    for shown in node.column_sets:
        sureness, decisions = class_logits(samples.outputs(samples.first_layer(shown))).softmax(1).max(1)
        errors = torch.lerp(1 - sureness, (decisions != samples.rows.labels).float(), LABEL_SHARE)
        losses.append(float(errors @ samples.rows.weights))
    column_sets = np.vstack([node.column_sets, allowed])
    settled = Node(column_sets, np.array([*losses, 0.0]), samples.weights.sum() * objective.cost(column_sets))
    for split, *children in node.branches:
        sides = zip(children, samples.split(split.goes_right(samples.cells)), strict=True)
        left, right = (_by_disagreement(child, side, objective, allowed) for child, side in sides)
        settled.branches.append((split, left, right))
    return settled
