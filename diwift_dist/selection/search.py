"""Grow each kind of candidate tree, for the price that the limits are expected to set."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diwift_dist.arrays import Float32s
from diwift_dist.model.calls import as_paid
from diwift_dist.model.tree import Tree
from diwift_dist.selection.backward import BackwardGrower, elimination_path
from diwift_dist.selection.candidates import Judge
from diwift_dist.selection.evaluator import Samples
from diwift_dist.selection.forward import ForwardGrower, measured
from diwift_dist.selection.growth import Growth
from diwift_dist.selection.objective import FREE_CELL_COST, Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.selection.splitting import Conditions
from diwift_dist.tables.rows import Masks


@dataclass(frozen=True)
class TreeSearch:
    """The search for trees over the `allowed` columns. Like `categorical` and `involved`, that is bool [columns].

    train: the training rows under the first teacher, which sets the price and drafts the backward tree.
    influence: [rows, columns], in units of the loss; positive where training on a cell raises the validation loss.
    involved: the columns that the backward tree must consider, since a route round harmful cells needs them.
    """

    growth: Growth
    objective: Objective
    train: Samples
    allowed: Masks
    categorical: Masks
    max_depth: int
    influence: Float32s | float = 0.0
    involved: Masks | bool = False

    @cached_property
    def fixed(self) -> Node:
        """The elimination path of all the rows."""
        return self._elimination(self._draft_samples)

    @cached_property
    def price(self) -> float:
        """The lowest, from the objective's own upwards, at which the best fixed set keeps the limits."""
        price, limits, null_loss = self.objective.price, self.objective.limits, self.objective.null_loss
        while not limits.allow_fixed(self.fixed.best_set(price)) and price < null_loss / FREE_CELL_COST:
            price = max(1.1 * price, 1e-6 * null_loss)
        return price

    @property
    def limited(self) -> bool:
        """Whether a limit binds. If none does, a route saves only its price, so trees are kept small."""
        return self.price > self.objective.price

    def backward_draft(self, judge: Judge) -> Tree:
        """A backward tree, grown and pruned at a price at which only a real switch pays."""
        root = self._backward.grow(self._draft_samples, self.objective.always)
        price = self.objective.price if self.price == self._draft_price else self._draft_price  # a limit sets it then
        return next(judge.pruned(root, [price]), Tree.leaf(self.objective.always))

    def roots(self, train: Samples, draft: Tree, forward: bool, previous: Tree | None = None) -> dict[str, Node]:
        """The unpruned candidates by kind. `train` holds the same rows, under a teacher adapted to the draft."""
        objective, growth = self.objective, self.growth
        samples = train.for_growing(growth.forward_label_share, self.influence)
        labelled = train.for_growing(growth.leaf_label_share, self.influence)
        previous = previous and as_paid(previous, objective.costs)
        roots = {} if previous is None else {"previous": self._following(previous, samples)}  # first, to win a tie
        roots["fixed"] = self._elimination(labelled)
        if draft.routing.any():
            roots["backward"] = self._backward.regrow(draft, labelled, objective.always)
        if forward:
            grower, index = self.forward_grower, np.arange(len(samples))
            roots["forward"] = grower.grow(samples, index, objective.always, self.allowed)
            if self.limited and "backward" in roots and growth.hybrid:
                roots["hybrid"] = grower.grow_below(roots["backward"], samples, index)
            if self.limited:  # elimination can leave much of a limit unused
                capped = replace(objective, limits=objective.limits.for_fixed_set())
                unsplit = replace(grower, objective=capped, max_depth=0)
                roots["fixed forward"] = unsplit.grow(samples, index, objective.always, self.allowed)
        return roots

    @cached_property
    def forward_grower(self) -> ForwardGrower:
        growth, objective = self.growth, self.objective
        conditions = Conditions.of(self.train.cells, self.allowed & objective.routable, self.categorical)
        leaf = max(growth.forward_min_samples_leaf, round(growth.forward_min_share_leaf * len(self.train)))
        leaf *= 1 if self.limited else growth.unlimited_leaf_factor
        return ForwardGrower(
            growth, objective, self.allowed, conditions, self.price, self.max_depth, leaf, self.limited
        )

    @cached_property
    def _backward(self) -> BackwardGrower:
        """Its candidates are the columns that could earn their price on a good share of the rows."""
        growth, sets = self.growth, self.fixed.column_sets
        worthwhile = self.fixed.best_set(growth.backward_candidate_share * self.price)
        most = sets[(sets.sum(1) <= self.objective.always.sum() + growth.backward_candidates).argmax()]
        candidates = (worthwhile & most) | (self.allowed & self.involved)
        leaf = max(growth.backward_min_samples_leaf, round(growth.backward_min_share_leaf * len(self.train)))
        depth = min(self.max_depth, growth.backward_depth)
        return BackwardGrower(growth, self.objective, candidates, self.categorical, self._draft_price, depth, leaf)

    @property
    def _draft_samples(self) -> Samples:
        return self.train.for_growing(self.growth.draft_label_share, self.influence)

    @property
    def _draft_price(self) -> float:
        return max(self.price, self.growth.draft_price * self.objective.null_loss)

    def _elimination(self, samples: Samples) -> Node:
        return elimination_path(samples, self.objective, self.allowed, self.objective.always, self.growth)

    def _following(self, tree: Tree, samples: Samples, at: int = 0, depth: int = 0) -> Node:
        """An earlier tree, which pruning may cut short."""
        column_sets = tree.surely_read[at : at + 1] | self.objective.always
        if not len(samples):
            node = Node(column_sets, np.zeros(1), np.zeros(1))
        else:
            node = measured(samples, self.objective, column_sets, shared=True)
        if depth < self.max_depth and (split := tree.splits[at]) is not None:
            sides = zip(samples.split(split), tree.children[at].tolist(), strict=True)
            left, right = (self._following(tree, side, child, depth + 1) for side, child in sides)
            node.branches.append((split, left, right))
        return node
