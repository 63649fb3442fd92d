"""Exact fronts, limits and prices on a tree of three nodes."""

from itertools import product

import numpy as np
import pytest

from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.model.calls import CallPlan, as_paid
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node, pareto_front

EVERY = np.ones(3, bool)
BUREAU = CostModel(np.array([0.0, 1, 0]), np.array([-1, 0, 0]), np.array([5.0]), ("bureau",))


def sets(*texts):
    return np.array([[digit == "1" for digit in text] for text in texts])


def node(weight, options, *branches):
    column_sets = sets(*options)
    return Node(column_sets, np.array(list(options.values())), weight * column_sets.sum(1), list(branches), 0.5)


# Column 0 says whether 1 or 2 matters, and the left half has more to gain.
LEFT, RIGHT = node(0.5, {"110": 0.0, "100": 6.0}), node(0.5, {"101": 0.0, "100": 4.0})
ROOT = node(1.0, {"111": 0.0, "110": 4.0, "100": 10.0, "000": 10.0}, (ThresholdSplit(0, 0.0), LEFT, RIGHT))


UNLIMITED = Limits(BUREAU)


def test_the_front_holds_the_best_subtree_at_each_cost():
    front = pareto_front(ROOT, UNLIMITED)
    assert list(zip(front.costs, front.losses, strict=True)) == [(0, 10), (1.5, 4.5), (2, 0.5), (3, 0)]
    np.testing.assert_array_equal(front.tree(1).reads[1:], sets("110", "100"))


@pytest.mark.parametrize(("price", "cost"), [(0.4, 3), (0.6, 2), (4.7, 2), (4.8, 0)])
def test_a_price_picks_its_point(price, cost):
    front = pareto_front(ROOT, UNLIMITED)
    assert front.costs[front.best(price, len(front))] == cost


def test_a_budget_reaches_a_point_that_no_price_would_pick():
    front, cells = pareto_front(ROOT, UNLIMITED), np.float32([[-1, 0, 0], [1, 0, 0]])
    count = front.affordable(lambda tree: tree.masks(cells).sum(1).mean() <= 1.7)
    assert front.costs[front.best(0.0, count)] == 1.5


def test_no_leaf_exceeds_the_cap():
    front = pareto_front(ROOT, Limits(BUREAU, cost_cap=5.0))
    np.testing.assert_array_equal(front.tree(len(front) - 1).reads[1:], sets("100", "101"))


def test_a_group_is_paid_once_and_a_free_cell_still_counts_a_little():
    objective = Objective(0.0, UNLIMITED, ~EVERY, EVERY)
    assert objective.cost(sets("000", "100", "001", "011", "111")) == pytest.approx([0, 0.05, 2.425, 2.95, 3])
    np.testing.assert_array_equal(objective.moves(EVERY), sets("100", "010", "001", "011"))


def test_a_limit_on_a_mean_keeps_a_margin_only_where_rows_differ():
    limits, weights = Limits(BUREAU, max_columns=2.0), np.ones(4)
    assert limits.allow_means(sets(*["110"] * 4), weights)
    assert not limits.allow_means(sets("100", "111", "100", "111"), weights)


VENDORS = CostModel(
    np.array([0.0, 0, 0, 1, 1, 0, 2]), np.array([-1, 0, 0, 1, 1, 1, -1]), np.array([5.0, 1]), ("a", "b")
)


def grown(rng, depth, opened):
    """A random tree, which takes no notice of vendors. Each column that is open lowers the loss."""
    column_sets = np.logical_or.accumulate(np.vstack([opened, rng.random((2, len(opened))) < 0.2]))
    weight = 2.0**depth
    losses = weight * (rng.random(3) - column_sets.sum(1))
    found = Node(column_sets, losses, weight * VENDORS.cost(column_sets))
    if depth:
        column = int(rng.integers(len(opened)))
        below = column_sets[rng.integers(2)] | (np.arange(len(opened)) == column)
        found.branches.append((ThresholdSplit(column, 0.0), grown(rng, depth - 1, below), grown(rng, depth - 1, below)))
    return found


def subtrees(root):
    """Every one, with its cost and loss."""
    yield from zip(map(Tree.leaf, root.column_sets), root.costs, root.losses, strict=True)
    for split, *sides in root.branches:
        for left, right in product(*map(subtrees, sides)):
            yield Tree.branch(split, left[0], right[0]), left[1] + right[1], left[2] + right[2]


@pytest.mark.parametrize("max_rounds", [1, 2])
def test_no_pruned_tree_takes_more_rounds_than_allowed_or_pays_for_a_cell_that_it_does_not_read(max_rounds):
    cells, most = np.float32(list(product([-1, 1], repeat=7))), 0
    for seed in range(12):
        root = grown(np.random.default_rng(seed), 4, np.zeros(7, bool))
        front = pareto_front(root, Limits(VENDORS, max_rounds=max_rounds))
        for tree in map(front.tree, range(len(front) - 1, -1, -4)):
            np.testing.assert_array_equal(as_paid(tree, VENDORS).reads, tree.reads)
            most = max(most, CallPlan(tree, VENDORS).rounds(cells).max())
    assert most == max_rounds


@pytest.mark.parametrize("max_routes", [1, 2, 3])
def test_a_limit_on_routes_leaves_the_best_subtree_that_keeps_it(max_routes):
    for seed in range(5):
        root = grown(np.random.default_rng(seed), 2, np.zeros(7, bool))
        front = pareto_front(root, Limits(CostModel.uniform(7), max_routes=max_routes))
        allowed = [loss + 0.2 * cost for tree, cost, loss in subtrees(root) if tree.is_leaf.sum() <= max_routes]
        assert (front.losses + 0.2 * front.costs).min() == pytest.approx(min(allowed))
        assert max(front.tree(index).is_leaf.sum() for index in range(len(front))) <= max_routes
