"""A grown tree, and its pruning: the best subtree, with each leaf's columns, at every cost."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.costs.limits import Limits
from diwift_dist.model.tree import Split, Tree
from diwift_dist.tables.rows import Masks

FRONT_SIZE, ROOT_FRONT_SIZE = 60, 300  # the most subtrees kept at a node, and at the root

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


@dataclass(frozen=True)
class PruningFront:
    """The Pareto front of a node's subtrees, from the cheapest to the most accurate.

    costs, losses: [subtrees]. choices: [subtrees, 3], a branch and a subtree of each of its children, or else _LEAF and
    a column set. children: the two fronts under each branch.
    """

    node: Node
    costs: Float64s
    losses: Float64s
    choices: NDArray[np.int64]
    children: list[tuple["PruningFront", "PruningFront"]]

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


def pareto_front(node: Node, limits: Limits, size: int = ROOT_FRONT_SIZE) -> PruningFront:
    """A knapsack over the tree, solved from the leaves up. No leaf reads a set that no row may."""
    sets = np.flatnonzero(limits.allow_row(node.column_sets))
    costs, losses = [node.costs[sets]], [node.losses[sets]]
    choices, children = [np.c_[np.full(len(sets), _LEAF), sets, sets]], []
    for branch, (_, *sides) in enumerate(node.branches):
        left, right = (pareto_front(side, limits, FRONT_SIZE) for side in sides)
        first, second = np.indices((len(left), len(right))).reshape(2, -1)
        costs.append(left.costs[first] + right.costs[second])
        losses.append(left.losses[first] + right.losses[second] + node.split_penalty)
        choices.append(np.c_[np.full(len(first), branch), first, second])
        children.append((left, right))
    cost, loss, choice = map(np.concatenate, (costs, losses, choices))
    kept = _undominated(cost, loss, size)
    return PruningFront(node, cost[kept], loss[kept], choice[kept], children)


def _undominated(costs: Float64s, losses: Float64s, size: int) -> NDArray[np.intp]:
    """By rising cost. Beyond `size` of them, the cheapest stays, and the best in each of so many ranges of cost."""
    order = np.lexsort((losses, costs))
    order = order[losses[order] < np.minimum.accumulate(np.r_[np.inf, losses[order]])[:-1]]
    if len(order) <= size:
        return order
    ranges = np.ceil((costs[order] - costs[order[0]]) * size / np.ptp(costs[order]))
    return order[np.r_[np.diff(ranges) > 0, True]]
