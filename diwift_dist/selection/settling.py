"""Routes that stop once the decision is settled, and otherwise read every column.

The rows' labels are the decisions of the all-columns model, so a forward tree grows towards them as it would towards
any label. It is then pruned by how often its leaves would decide otherwise.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.estimates import mean
from diwift_dist.model.tree import Tree
from diwift_dist.selection.candidates import Judge
from diwift_dist.selection.evaluator import Evaluator, Samples
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node, PruningFront, pareto_front
from diwift_dist.selection.search import TreeSearch
from diwift_dist.tables.rows import Masks

SETTLING_PRICE = 0.004  # relative; that for which the tree grows
SEEN_ERROR_SHARE = 0.6  # of a leaf's disagreement that is counted in its rows; the rest is what the teacher expects
AGREEMENT_STANDARD_ERRORS = 0.5  # the margin by which validation rows must reach the agreement
AGREEMENT_MIN_MISSES = 2.0  # validation rows vouch for a decision if the agreement allows them so many misses of it

Decisions = NDArray[np.int64]
Decide = Callable[[Tree, Evaluator], Decisions]
"""The decisions for an evaluator's rows, from the cells that a tree reads."""


@dataclass(frozen=True)
class SettlingTrees:
    """Trees from the cheapest to the one that reads every allowed column, with the judge whose rows they grew on."""

    judge: Judge
    allowed: Masks
    front: PruningFront

    @classmethod
    def grow(cls, search: TreeSearch, judge: Judge) -> "SettlingTrees":
        objective, allowed = search.objective, search.allowed
        samples = judge.train.for_growing(search.growth.forward_label_share)
        grown = search.forward_grower.grow(samples, np.arange(len(samples)), objective.always, allowed)
        settled = _by_disagreement(grown, samples, objective, allowed, np.zeros_like(allowed))
        return cls(judge, allowed, pareto_front(settled, objective.limits))

    def teacher_decisions(self, tree: Tree, rows: Evaluator) -> Decisions:
        return self._chances(tree, rows).argmax(1)

    def cheapest(self, decide: Decide, target: float) -> Tree:
        """The first to reach the target within every decision, or else the last within limits.

        Validation rows must reach it with a margin. Where a decision is too rare for them to vouch for that, the
        training rows must reach it too, and so must what the teacher expects of rows like them.
        """
        valid = self.judge.valid.evaluator
        every = self.judge.train.evaluator, valid
        counts = np.bincount(valid.labels, minlength=_class_chances(valid.outputs(self.allowed)).shape[1])
        rare = np.flatnonzero(counts * (1 - target) < AGREEMENT_MIN_MISSES).tolist()

        def holds(tree: Tree, parts: Sequence[Evaluator], margin: float) -> bool:
            decisions = np.concatenate([decide(tree, rows) for rows in parts])
            shares = (mean(*part) for part in within_decisions(decisions, *_labelled(parts)))
            return all(share.value - margin * share.standard_error >= target for share in shares)

        def reaches(index: int) -> bool:
            tree = self.front.tree(index)
            if not holds(tree, [valid], AGREEMENT_STANDARD_ERRORS):
                return False
            return not rare or (self._expected(tree, every)[rare].min() >= target and holds(tree, every, 0))

        last = max(self.front.affordable(self.judge.allows), 1) - 1
        return self.front.tree(bisect_left(range(last), True, key=reaches))

    def _chances(self, tree: Tree, rows: Evaluator) -> Float32s:
        """[rows, decisions]: by the teacher, or certain where every column is read."""
        masks = tree.masks(rows.cells)
        chances = _class_chances(rows.outputs(masks))
        certain = np.eye(chances.shape[1], dtype=np.float32)[rows.labels]
        return np.where((masks == self.allowed).all(1, keepdims=True), certain, chances)

    def _expected(self, tree: Tree, parts: Sequence[Evaluator]) -> Float64s:
        """[decisions]: the share of each that the teacher expects to keep; one where no row has it."""
        chances, (labels, weights) = np.concatenate([self._chances(tree, rows) for rows in parts]), _labelled(parts)
        missed = weights @ (chances * (chances.argmax(1)[:, None] != np.arange(chances.shape[1])))
        given = np.bincount(labels, minlength=len(missed)) > 0
        return 1 - given * missed / (weights @ chances).clip(min=1e-12)


def within_decisions(decisions: Decisions, labels: Decisions, weights: Float64s) -> Iterator[tuple[Masks, Float64s]]:
    """Whether rows agree with their labels, and their weights: for those that either side gives each decision.

    So a rare alert may be neither missed nor raised in vain more often than any other decision.
    """
    for side in (labels, decisions):
        for decision in np.unique(side):
            yield (labels == decisions)[side == decision], weights[side == decision]


def _labelled(parts: Sequence[Evaluator]) -> tuple[Decisions, Float64s]:
    """The labels and weights of all their rows."""
    return np.concatenate([rows.labels for rows in parts]), np.concatenate(
        [rows.weights for rows in parts], dtype=float
    )


def _class_chances(outputs: Float32s) -> Float32s:
    """[rows, classes]. A single output is the log-odds of the second class."""
    return softmax(np.pad(outputs, ((0, 0), (1, 0))) if outputs.shape[1] == 1 else outputs, 1)


def _by_disagreement(node: Node, samples: Samples, objective: Objective, allowed: Masks, ordered: Masks) -> Node:
    """The same tree, with the share of rows decided otherwise as its loss, and every column as one more option.

    A leaf's few rows say little about a rare error, so each counts partly by what the teacher expects.
    Any row may go on to read every column, so a vendor that a split calls is `ordered` whole.
    """
    losses = []
    for shown in node.column_sets | ordered:
        chances = _class_chances(samples.evaluator.outputs(shown))
        seen, expected = chances.argmax(1) != samples.evaluator.labels, 1 - chances.max(1)
        losses.append(float((expected + SEEN_ERROR_SHARE * (seen - expected)) @ samples.weights))
    column_sets = np.vstack([node.column_sets | ordered, allowed])
    settled = Node(column_sets, np.array([*losses, 0.0]), samples.weights.sum() * objective.cost(column_sets))
    for split, *children in node.branches:
        sides = zip(children, samples.split(split), strict=True)
        below = ordered | (allowed & objective.costs.settled_by(split.columns))
        left, right = (_by_disagreement(child, side, objective, allowed, below) for child, side in sides)
        settled.branches.append((split, left, right))
    return settled
