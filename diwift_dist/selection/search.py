"""Grow each kind of candidate tree, for the price that the limits are expected to set."""

from dataclasses import dataclass, replace

import numpy as np

from diwift_dist.influence.term import InfluenceTerm
from diwift_dist.model.tree import Tree
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.backward import BackwardGrower, elimination_path
from diwift_dist.selection.candidates import Judge
from diwift_dist.selection.forward import ForwardGrower, measured
from diwift_dist.selection.objective import FREE_CELL_COST, Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.selection.samples import SelectionSamples
from diwift_dist.selection.splitting import Conditions
from diwift_dist.tables.rows import Masks

LABEL_SHARE = 0.6  # of a target that is the label; the rest is the surrogate's prediction from every column
DRAFT_PRICE = 0.006  # relative; the lowest for which its splits are chosen
LEAF_LABEL_SHARE = 0.85  # LABEL_SHARE when its leaves' columns are chosen
BACKWARD_DEPTH = 4
BACKWARD_CANDIDATES = 24  # the most columns that it considers
BACKWARD_CANDIDATE_SHARE = 0.15  # of the price, which they must earn over all rows
MIN_SAMPLES_LEAF = 100
MIN_SHARE_LEAF = 0.02  # of the root's rows
FORWARD_LABEL_SHARE = 0.4  # LABEL_SHARE here, where nodes are smaller
FORWARD_MIN_SAMPLES_LEAF = 50
FORWARD_MIN_SHARE_LEAF = 0.01  # of the root's rows
UNLIMITED_LEAF_FACTOR = 2  # on both, where no limit binds
HYBRID = True  # whether, where a limit binds, it is also grown under the backward tree's leaves


@dataclass(frozen=True)
class TreeSearch:
    """allowed: bool [columns].

    fixed: the elimination path of all the rows. price: the lowest at which its best set keeps the limits.
    """

    context: TrainingContext
    surrogate: Surrogate
    objective: Objective
    allowed: Masks
    influence: InfluenceTerm
    max_depth: int
    fixed: Node
    price: float

    @classmethod
    def start(
        cls,
        context: TrainingContext,
        surrogate: Surrogate,
        objective: Objective,
        allowed: Masks,
        influence: InfluenceTerm,
        max_depth: int,
    ) -> "TreeSearch":
        samples = SelectionSamples.gather(context, surrogate, objective, influence.values, LABEL_SHARE)
        fixed, price = elimination_path(samples, objective, allowed, objective.always), objective.price
        while not objective.within_limits(fixed.best_set(price)) and price < context.null_loss / FREE_CELL_COST:
            price = max(1.1 * price, 1e-6 * context.null_loss)
        return cls(context, surrogate, objective, allowed, influence, max_depth, fixed, price)

    @property
    def limited(self) -> bool:
        """Whether a limit binds. If none does, a route saves only its price, so trees are kept small."""
        return self.price > self.objective.price

    def backward_draft(self) -> Tree:
        """Grown and pruned at a price at which only a real switch pays. Its leaves are judged again later."""
        root = self._backward().grow(self.samples(self.surrogate, LABEL_SHARE), self.objective.always)
        judge = Judge(self.context, self.surrogate, self.objective)
        price = self.objective.price if self.price == self._draft_price else self._draft_price  # a limit sets it then
        return next(judge.pruned(root, [price]), Tree.leaf(self.objective.always))

    @property
    def _draft_price(self) -> float:
        return max(self.price, DRAFT_PRICE * self.context.null_loss)

    def roots(self, surrogate: Surrogate, draft: Tree, forward: bool) -> dict[str, Node]:
        """The candidates, as the adapted surrogate judges them."""
        objective, samples = self.objective, self.samples(surrogate, FORWARD_LABEL_SHARE)
        labelled = self.samples(surrogate, LEAF_LABEL_SHARE)
        roots = {"fixed": elimination_path(labelled, objective, self.allowed, objective.always)}
        if draft.routing.any():
            roots["backward"] = self._backward().regrow(draft, labelled, objective.always)
        if forward:
            grower, index = self.forward_grower(samples), np.arange(len(samples))
            roots["forward"] = grower.grow(samples, index, objective.always, self.allowed)
            if self.limited and "backward" in roots and HYBRID:
                roots["hybrid"] = grower.grow_below(roots["backward"], samples, index)
            if self.limited:  # elimination can leave much of a limit unused
                capped = replace(objective, cost_cap=min(objective.cost_cap, objective.max_cost))
                unsplit = replace(grower, objective=capped, max_depth=0)
                roots["fixed forward"] = unsplit.grow(samples, index, objective.always, self.allowed)
        if objective.prior and (
            previous := objective.prior.prior.previous_tree(samples.cells, self.allowed, objective.routable)
        ):
            roots = {"previous": self._following(previous, samples)} | roots  # first, so that it wins a tie
        return roots

    def forward_grower(self, samples: SelectionSamples) -> ForwardGrower:
        objective = self.objective
        conditions = Conditions.of(
            samples.cells, self.allowed & objective.routable, self.context.features.fitted.categorical
        )
        leaf = max(FORWARD_MIN_SAMPLES_LEAF, round(FORWARD_MIN_SHARE_LEAF * len(samples)))
        leaf *= 1 if self.limited else UNLIMITED_LEAF_FACTOR
        return ForwardGrower(objective, self.allowed, conditions, self.price, self.max_depth, leaf, self.limited)

    def samples(self, surrogate: Surrogate, label_share: float) -> SelectionSamples:
        return SelectionSamples.gather(self.context, surrogate, self.objective, self.influence.values, label_share)

    def _backward(self) -> BackwardGrower:
        """Its candidates are the columns that could earn their price on a good share of the rows."""
        fixed, always = self.fixed, self.objective.always
        worthwhile = fixed.best_set(BACKWARD_CANDIDATE_SHARE * self.price)
        most = fixed.column_sets[(fixed.column_sets.sum(1) <= always.sum() + BACKWARD_CANDIDATES).argmax()]
        candidates = (worthwhile & most) | (self.influence.involved & self.allowed)
        leaf = max(MIN_SAMPLES_LEAF, round(MIN_SHARE_LEAF * len(self.influence.values)))
        depth = min(self.max_depth, BACKWARD_DEPTH)
        return BackwardGrower(
            self.objective, candidates, self.context.features.fitted.categorical, self._draft_price, depth, leaf
        )

    def _following(self, tree: Tree, samples: SelectionSamples, at: int = 0, depth: int = 0) -> Node:
        """An earlier tree, which pruning may cut short."""
        column_sets = tree.surely_read[at : at + 1] | self.objective.always
        if not len(samples):
            node = Node(column_sets, np.zeros(1), np.zeros(1))
        else:
            node = measured(samples, self.objective, column_sets, shared=True)
        if depth < self.max_depth and (split := tree.splits[at]) is not None:
            sides = zip(samples.split(split.goes_right(samples.cells)), tree.children[at].tolist(), strict=True)
            left, right = (self._following(tree, side, child, depth + 1) for side, child in sides)
            node.branches.append((split, left, right))
        return node
