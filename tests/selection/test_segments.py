"""Routes for rare segments, from the errors of a teacher that knows only column 0."""

from dataclasses import replace

import numpy as np
import pytest

from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import pareto_front
from diwift_dist.selection.segments import Residuals, SegmentSearch, grafted

ROWS, PRICE, KIND = 20_000, 0.002, 1
EVERY = np.ones(6, bool)
FREE_OF_LIMITS = Limits(CostModel(np.ones(6), np.full(6, -1), np.zeros(0), ()))
OBJECTIVE = Objective(PRICE, FREE_OF_LIMITS, ~EVERY, EVERY)
FIRST = Tree.leaf(np.arange(6) == 0)


def residuals(missed, seed):
    """Under squared error. Kinds 1, 2 and 3 each have 0.7% of the rows, and column 5 nearly repeats column 0."""
    rng = np.random.default_rng(seed)
    cells = rng.normal(size=(ROWS, 6)).astype(np.float32)
    cells[:, KIND], cells[:, 5] = (
        rng.choice(5, ROWS, p=[0.485, 0.007, 0.007, 0.007, 0.494]),
        cells[:, 0] + cells[:, 5] / 50,
    )
    errors = missed(cells.T) + rng.normal(size=ROWS)
    return Residuals.concatenate([Residuals(cells, np.ones(ROWS), -errors[:, None], np.ones((ROWS, 1)))])


def widened(missed, tree=FIRST, objective=OBJECTIVE, depth=8, prior=np.zeros_like):
    train, valid = residuals(missed, 0), residuals(missed, 1)
    search = SegmentSearch.of(objective, PRICE, EVERY, np.arange(6) == KIND, train.cells, prior)
    front = pareto_front(
        grafted(tree, list(map(search.grow, search.routes(tree, train, valid, depth)))), objective.limits
    )
    return valid.cells.T, front.tree(front.best(PRICE, len(front))).masks(valid.cells).T


def by_kind(x):
    return 2 * (x[KIND] == 1) * x[2] + 2 * (x[KIND] == 3) * x[3]


def test_each_rare_level_reads_its_own_column():
    x, read = widened(by_kind)
    assert read[KIND].all()
    np.testing.assert_array_equal(read[2:5], [x[KIND] == 1, x[KIND] == 3, np.zeros(ROWS)])


def test_a_segment_keeps_its_route_where_all_rows_lack_a_stronger_column():
    x, read = widened(lambda x: 2 * (x[KIND] == 1) * x[2] + 0.5 * x[4])
    assert read[4].all()
    np.testing.assert_array_equal(read[2], x[KIND] == 1)


def test_a_column_beyond_the_cap_does_not_hide_a_segment():
    costs = replace(FREE_OF_LIMITS.costs, column_cost=np.array([1, 1, 1, 1, 10, 1.0]))
    x, read = widened(lambda x: by_kind(x) + x[4], objective=replace(OBJECTIVE, limits=Limits(costs, cost_cap=5)))
    np.testing.assert_array_equal(read[2:5], [x[KIND] == 1, x[KIND] == 3, np.zeros(ROWS)])


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_tail_of_a_number_gets_a_route(sign):
    x, read = widened(lambda x: 1.5 * (sign * x[0] > 2.06) * x[4])
    assert read[4][sign * x[0] > 2.2].all()
    assert read[4].mean() < 0.03


def test_a_column_that_all_rows_need_is_read_by_all_under_the_splits_that_there_were():
    tree = Tree.branch(ThresholdSplit(0, 0.0), FIRST, Tree.leaf(np.isin(range(6), [0, 2])))
    x, read = widened(lambda x: 0.2 * x[3], tree)
    np.testing.assert_array_equal(read[1:], [np.zeros(ROWS), x[0] > 0, np.ones(ROWS), np.zeros(ROWS), np.zeros(ROWS)])


def test_a_column_that_matters_only_with_an_open_one_is_read():
    read = widened(lambda x: 0.3 * x[0] * x[3], depth=0)[1]
    assert read.mean(1).tolist() == [1, 0, 0, 1, 0, 0]


def test_two_columns_that_matter_only_together_are_read():
    read = widened(lambda x: 0.3 * x[2] * x[3])[1]
    assert read.mean(1).tolist() == [1, 0, 1, 1, 0, 0]


def test_a_rare_level_reads_two_columns_that_matter_only_together():
    x, read = widened(lambda x: 3 * (x[KIND] == 2) * np.sign(x[2] * x[4]))
    np.testing.assert_array_equal(read[2:5], [x[KIND] == 2, np.zeros(ROWS), x[KIND] == 2])


def test_a_copy_of_an_open_column_is_not_read_as_one_of_a_pair():
    read = widened(lambda x: 0.3 * x[0] * x[3] + 2 * (x[KIND] == 1) * x[2])[1]
    assert read[3].all()
    assert not read[5].any()


def test_two_columns_are_left_where_the_cap_has_room_for_one():
    capped = replace(OBJECTIVE, limits=replace(FREE_OF_LIMITS, cost_cap=2.0))
    assert not widened(lambda x: x[2] * x[3], objective=capped)[1][1:].any()


@pytest.mark.parametrize("missed", [lambda x: 0, lambda x: 0.3 * (x[0] > 0)], ids=["noise", "misfit"])
def test_neither_noise_nor_a_copy_of_an_open_column_is_added(missed):
    assert not widened(missed)[1][1:].any()


@pytest.mark.parametrize(
    "bounds",
    [
        {"depth": 0},
        {"objective": replace(OBJECTIVE, routable=~EVERY)},
        {"objective": replace(OBJECTIVE, limits=replace(FREE_OF_LIMITS, cost_cap=2.0))},
        {"objective": replace(OBJECTIVE, limits=replace(FREE_OF_LIMITS, max_routes=1))},
        {"prior": lambda cells: np.full_like(cells, 10)},
    ],
)
def test_no_route_is_added_against_a_bound_or_a_prior(bounds):
    assert not widened(by_kind, **bounds)[1][2:].any()
