"""A grown tree, and its pruning: the best subtree, with each leaf's columns, at every cost."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.model.tree import Split, Tree
from diwift_dist.tables.rows import Masks

FRONT_SIZE, ROOT_FRONT_SIZE = 60, 300  # the most subtrees kept at a node, and at the root
FEWER_ROUTES = 0.8  # under a limit on routes, a node also keeps the best subtrees with this share of them, and so on
SMALLER_FRONT_SIZE = 20  # the most kept at each of those steps

Branch = tuple[Split, "Node", "Node"]
"""A split with its left and right children."""
_LEAF = -1


@dataclass(eq=False)
class Node:
    """A node of the routing tree, with the column sets that it could read as a leaf.

    column_sets: bool [sets, columns]; each holds the columns that the splits above have tested.
    losses: [sets], the objective without the price, in units of the loss. costs: [sets], in average columns.
    Both are totals over the node's rows, whose weights add up to one at the root.
    branches: the ways to split it. split_penalty: what using one of them adds to the objective.
    """

    column_sets: Masks
    losses: NDArray[np.float64]
    costs: NDArray[np.float64]
    branches: list[Branch] = field(default_factory=list)
    split_penalty: float = 0.0

    def best_set(self, price: float) -> Masks:
        """The columns of a leaf here, at this price."""
        return self.column_sets[(self.losses + price * self.costs).argmin()]

    def least(self, price: float) -> float:
        """The objective of that leaf."""
        return float((self.losses + price * self.costs).min())


@dataclass(frozen=True)
class PruningFront:
    """The Pareto front of a node's subtrees. At the root, they run from the cheapest to the most accurate.

    costs, losses, routes: [subtrees]. choices: [subtrees, 3], a branch and a subtree of each of its children, or else
    _LEAF and a column set. children: the two fronts under each branch that may be used.
    """

    node: Node
    costs: Float64s
    losses: Float64s
    routes: NDArray[np.int64]
    choices: NDArray[np.int64]
    children: dict[int, tuple["PruningFront", "PruningFront"]]

    def __len__(self) -> int:
        return len(self.costs)

    def tree(self, index: int) -> Tree:
        branch, first, second = self.choices[index].tolist()
        if branch == _LEAF:
            return Tree.leaf(self.node.column_sets[first])
        left, right = self.children[branch]
        return Tree.branch(self.node.branches[branch][0], left.tree(first), right.tree(second))

    def affordable(self, allows: Callable[[Tree], bool]) -> int:
        """How many of the cheapest subtrees are allowed. The last of them has been checked."""
        return bisect_left(range(len(self)), True, key=lambda index: not allows(self.tree(index)))

    def best(self, price: float, count: int) -> int:
        """The subtree with the least objective at this price, among the `count` cheapest."""
        return int((self.losses + price * self.costs)[:count].argmin())


def pareto_front(node: Node, limits: Limits) -> PruningFront:
    """A knapsack over the tree, solved from the leaves up.

    No leaf reads a set that no row may, no route takes too many rounds or calls a vendor twice, and no subtree has
    too many routes.
    """
    nothing = np.zeros(node.column_sets.shape[1], bool)
    return _front(node, limits, _Calls(limits.costs.at_hand, nothing, nothing, 0), is_root=True)


@dataclass(frozen=True)
class _Calls:
    """The calls that a node's rows have made on their way to it, in so many rounds. The rest is bool [columns].

    had: the cells that need no further call. read: those that every leaf below must read, since they were ordered.
    shut: the priced cells that the one call to their vendor left out.
    """

    had: Masks
    read: Masks
    shut: Masks
    rounds: int

    def allow(self, column_sets: Masks, max_rounds: float) -> Masks:
        """[sets]: whether a leaf here may read each."""
        strays = ((column_sets & self.shut) | (~column_sets & self.read)).sum(1)
        return (strays == 0) & (self.rounds + (column_sets & ~self.had).any(1) <= max_rounds)

    def after(self, branch: Branch, costs: CostModel) -> "_Calls":
        """A split that lacks a cell starts a round, which also fetches what both its sides are sure to read.

        A vendor that the split does not test is left for later while some of its priced cells are in doubt.
        """
        split, left, right = branch
        if self.had[list(split.columns)].all():
            return self
        sure = np.logical_and.reduce(np.vstack([left.column_sets, right.column_sets]))
        touched = costs.with_groups(sure)
        doubtful = touched & costs.priced_in_group & ~sure
        shut = self.shut | (doubtful & costs.settled_by(split.columns))
        called = touched & ~shut & ~costs.with_groups(doubtful & ~shut)
        return _Calls(self.had | called, self.read | sure, shut, self.rounds + 1)


def _front(node: Node, limits: Limits, calls: _Calls, is_root: bool = False) -> PruningFront:
    sets = np.flatnonzero(limits.allow_row(node.column_sets) & calls.allow(node.column_sets, limits.max_rounds))
    costs, losses, routes = [node.costs[sets]], [node.losses[sets]], [np.ones(len(sets), np.int64)]
    choices, children = [np.c_[np.full(len(sets), _LEAF), sets, sets]], {}
    for index, branch in enumerate(node.branches):
        if (below := calls.after(branch, limits.costs)).rounds > limits.max_rounds:
            continue
        left, right = children[index] = _front(branch[1], limits, below), _front(branch[2], limits, below)
        first, second = np.nonzero(left.routes[:, None] + right.routes <= limits.max_routes)
        costs.append(left.costs[first] + right.costs[second])
        losses.append(left.losses[first] + right.losses[second] + node.split_penalty)
        routes.append(left.routes[first] + right.routes[second])
        choices.append(np.c_[np.full(len(first), index), first, second])
    cost, loss, count = np.concatenate(costs), np.concatenate(losses), np.concatenate(routes)
    order = np.lexsort((loss, cost))
    kept = _undominated(order, cost, loss, ROOT_FRONT_SIZE if is_root else FRONT_SIZE)
    if not is_root and limits.max_routes < math.inf:  # the parent may have room only for a smaller subtree
        most = int(count[kept].max(initial=1))
        while most := min(most - 1, round(most * FEWER_ROUTES)):
            kept = np.union1d(kept, _undominated(order[count[order] <= most], cost, loss, SMALLER_FRONT_SIZE))
    return PruningFront(node, cost[kept], loss[kept], count[kept], np.concatenate(choices)[kept], children)


def _undominated(order: NDArray[np.intp], costs: Float64s, losses: Float64s, size: int) -> NDArray[np.intp]:
    """Those of `order`, which is by cost and then by loss, that are better than all before them.

    Beyond `size` of them, the cheapest stays, and the best in each of so many ranges of cost.
    """
    order = order[losses[order] < np.minimum.accumulate(np.r_[np.inf, losses[order]])[:-1]]
    if len(order) <= size:
        return order
    ranges = np.ceil((costs[order] - costs[order[0]]) * size / np.ptp(costs[order]))
    return order[np.r_[np.diff(ranges) > 0, True]]
