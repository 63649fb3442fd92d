"""The two growers, against a table of known losses."""

from dataclasses import replace

import numpy as np
import pytest

from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.model.tree import ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.selection.backward import BackwardGrower, elimination_path
from diwift_dist.selection.forward import ForwardGrower, _Options
from diwift_dist.selection.growth import Growth
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import pareto_front
from diwift_dist.selection.splitting import Conditions, fit_points
from tests.selection.known import known_samples

ROWS, EVERY = 2000, np.ones(4, bool)
CELLS = np.random.default_rng(0).normal(size=(ROWS, 4)).astype(np.float32)
GROWTH = Growth()
UNIT = Objective(0.002, Limits(CostModel.uniform(4)), ~EVERY, EVERY)


def samples(weights, inputs=CELLS):
    """A logistic regression on the inputs, whose own probabilities are the targets."""
    return known_samples(CELLS, inputs * np.float32(weights)).for_growing(label_share=0)


def pruned(root, objective, price):
    front = pareto_front(root, objective.limits)
    return front.tree(front.best(price, len(front)))


def forward(rows, objective=UNIT, price=0.04, depth=8):
    grower = ForwardGrower(GROWTH, objective, EVERY, Conditions.of(CELLS, objective.routable, ~EVERY), price, depth, 30)
    return pruned(grower.grow(rows, np.arange(ROWS), ~EVERY, EVERY), objective, price)


def backward(rows, price=0.02):
    return pruned(BackwardGrower(GROWTH, UNIT, EVERY, ~EVERY, price, 2, 100).grow(rows, np.arange(4) == 0), UNIT, price)


def test_elimination_drops_the_weakest_first():
    path = elimination_path(samples([1, 3, 0, 2]), UNIT, EVERY, ~EVERY, GROWTH)
    assert (path.column_sets[:-1] & ~path.column_sets[1:]).argmax(1).tolist() == [2, 0, 3, 1]
    assert path.costs == pytest.approx([4, 3, 2, 1, 0])


def test_a_group_goes_as_a_whole_though_no_single_column_of_it_saves_anything():
    costs = CostModel(np.array([0.0, 0, 0, 1]), np.array([0, 0, 0, -1]), np.array([9.0]), ("bureau",))
    path = elimination_path(samples([1, 1, 1, 1]), replace(UNIT, limits=Limits(costs)), EVERY, ~EVERY, GROWTH)
    assert path.column_sets[1].tolist() == [False, False, False, True]


def test_a_group_is_entered_where_only_its_columns_together_earn_the_fee():
    costs = CostModel(np.array([0.0, 0, 0, 1]), np.array([0, 0, 0, -1]), np.array([3.0]), ("bureau",))
    tree = forward(samples([1, 1, 1, 0]), replace(UNIT, limits=Limits(costs)), price=0.05, depth=0)
    assert tree.needed.tolist() == [True, True, True, False]


def test_the_backward_tree_finds_a_switch():
    left = CELLS[:, 0] <= 0
    tree = backward(samples([0, 3, 3, 0], CELLS * np.c_[left, left, ~left, left]), price=0.05)
    assert np.mean(tree.masks(CELLS) == np.c_[left | ~left, left, ~left, left & ~left]) > 0.999


def test_the_forward_tree_reads_on_only_where_the_prediction_so_far_is_unsure():
    tree = forward(samples([2, 2, 1.2, 0]))
    margin, masks = np.abs(2 * CELLS[:, 0] + 2 * CELLS[:, 1]), tree.masks(CELLS)
    assert masks[margin < 1, 2].mean() > 0.8
    assert masks[margin > 5, 2].mean() < 0.1
    assert not masks[:, 3].any()
    assert any(isinstance(split, ScorecardSplit) for split in tree.splits)


@pytest.mark.parametrize("limit", ["max_routes", "max_rounds"])
def test_a_node_whose_split_a_limit_forbids_still_reads_what_pays(limit):
    tree = forward(samples([2, 2, 1.2, 0]), replace(UNIT, limits=replace(UNIT.limits, **{limit: 1})))
    assert tree.reads.tolist() == [[True, True, True, False]]


def test_a_column_that_may_not_route_is_still_read():
    tree = forward(samples([2, 2, 1.2, 0]), replace(UNIT, routable=np.array([True, False, True, True])))
    assert (tree.needed[1], tree.routing[1]) == (True, False)
    assert forward(samples([2, 2, 1.2, 0])).routing[1]


@pytest.mark.parametrize("grow", [forward, backward])
def test_a_positive_penalty_shuts_its_cells_and_no_others(grow):
    harmful = np.c_[np.zeros(ROWS), CELLS[:, 0] > 0, np.zeros((ROWS, 2))].astype(np.float32)
    masks = grow(replace(samples([1.5, 1.5, 0, 0]), penalties=harmful), price=0.01).masks(CELLS)
    assert masks[CELLS[:, 0] > 0.1, 1].mean() == 0
    assert masks[(CELLS[:, 0] < -0.1) & (CELLS[:, 0] > -1.5), 1].mean() == 1


def test_points_follow_the_target_and_leave_out_what_does_not():
    met = (np.random.default_rng(1).random((ROWS, 4)) < 0.5).astype(np.float32)
    assert fit_points(met, met @ np.float32([2, 0, -1, 0.4]), 20).tolist() == [50, 0, -25, 10]


@pytest.mark.parametrize(("common_gain", "expected"), [(0.7, [False, False, True]), (0.5, None)])
def test_a_split_waits_for_a_column_that_both_its_sides_want_nearly_as_much(common_gain, expected):
    gains = np.float32([[1, 0, common_gain], [0, 1, common_gain]])
    options = _Options(np.eye(3, dtype=bool), np.ones(3), gains, np.ones(2, np.float32))
    column = options.common_column(np.array([False, True]), 0.1, GROWTH)
    assert expected == (None if column is None else column.tolist())


def test_a_hybrid_tree_keeps_the_backward_split_and_grows_forwards_below_it():
    switch, first = ThresholdSplit(3, 0.0), np.arange(4) == 3
    rows, price = samples([2, 2, 1.2, 0]), 0.04
    draft = Tree.branch(switch, Tree.leaf(EVERY), Tree.leaf(EVERY))
    top = BackwardGrower(GROWTH, UNIT, EVERY, ~EVERY, price, 2, 100).regrow(draft, rows, ~EVERY)
    grower = ForwardGrower(GROWTH, UNIT, EVERY, Conditions.of(CELLS, EVERY, ~EVERY), price, 8, 30, limited=True)
    ((split, *sides),) = grower.grow_below(top, rows, np.arange(ROWS)).branches
    assert split == switch
    for side in sides:
        np.testing.assert_array_equal(side.column_sets[0], first)
        tree = pruned(side, UNIT, price)
        assert tree.needed.all()
        assert tree.routing[:2].any()


def test_shared_penalties_add_up_to_the_whole_and_others_are_paid_by_each_side():
    rows = samples([1, 1, 0, 0])
    sides = rows.split(ThresholdSplit(0, 0.5))
    for shared, times in ((True, 1), (False, 2)):
        total = sum(UNIT.column_penalties(side, shared) for side in sides)
        assert total == pytest.approx(times * UNIT.column_penalties(rows), rel=0.01)
