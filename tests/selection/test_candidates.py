"""Which trees keep a limit on the mean, and which is chosen."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.estimates import Estimate
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.selection.candidates import Candidate, Judge, PlainSets
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node
from tests.selection.known import known_samples

COLUMNS = np.arange(11)
TREE = Tree.branch(ThresholdSplit(0, 0.0), Tree.leaf(COLUMNS < 1), Tree.leaf(COLUMNS < 3))


def rows_with(count, share_right):
    cells = np.full((count, 11), -1, np.float32)
    cells[: round(share_right * count), 0] = 1
    return known_samples(cells, np.zeros_like(cells))


def judge_of(valid_share, limit):
    objective = Objective(0.0, Limits(CostModel.uniform(11), max_columns=limit), COLUMNS < 0, COLUMNS >= 0)
    return Judge(rows_with(300, 0.5), rows_with(100, valid_share), objective)


# The mean is 1 + 2 * share. Its standard error is 0.1 on the 100 validation rows, and 0.05 on all 400.
@pytest.mark.parametrize(
    ("valid_share", "limit", "new", "previous"),
    [
        (0.5, 2.1, True, True),
        (0.5, 2.03, False, True),
        (0.5, 1.97, False, False),
        (0.62, 2.2, False, True),
        (0.8, 2.3, False, False),
    ],
)
def test_a_new_tree_needs_a_margin_and_a_previous_one_must_not_clearly_fail(valid_share, limit, new, previous):
    judge = judge_of(valid_share, limit)
    assert (judge.allows(TREE), judge.allows(TREE, fitted_elsewhere=True)) == (new, previous)


@pytest.mark.parametrize(
    ("kind", "lead", "winner"),
    [("forward", 0.009, "fixed"), ("forward", 0.012, "forward"), ("previous", 0.001, "previous")],
)
def test_a_new_route_must_beat_the_fixed_set_by_more_than_its_noise(kind, lead, winner):
    errors = np.resize([0.001, -0.001], 100)  # a standard error of 0.01
    fixed = Candidate("fixed", Tree.leaf(COLUMNS < 2), Estimate(0.5, 0 * errors), 0.0)
    assert judge_of(0.5, 3).best([Candidate(kind, TREE, Estimate(0.5 - lead, errors), 0.0), fixed]).kind == winner


@pytest.mark.parametrize(("losses", "winner"), [((0.4, 0.5, 0.45), 4), ((0.5, 0.4, 0.45), 5), ((0.5, 0.45, 0.4), 0)])
def test_the_plain_sets_and_the_tree_are_judged_out_of_fold(losses, winner):
    judge, by_column = judge_of(0.5, 3), dict(zip((4, 5, 0), losses, strict=True))
    paths = [Node(np.array([one == COLUMNS]), np.zeros(1), np.ones(1)) for one in (4, 5)]
    rows = SimpleNamespace(cells=judge.valid.cells, weights=judge.valid.weights, groups=None)
    plain = PlainSets(paths, rows, lambda tree: np.full(100, by_column[tree.needed.argmax()]))
    tree = Candidate("forward", TREE, Estimate(0.0, np.zeros(100)), 0.0)
    assert judge.or_plain(tree, plain).tree.needed.argmax() == winner


def test_a_weak_signal_lowers_the_price_to_a_floor_and_a_strong_one_leaves_it():
    objective = replace(judge_of(0.5, 3).objective, price=0.002)
    assert [objective.for_signal(explained).price for explained in (0.8, 0.2, -0.1)] == [0.002, 0.001, 0.0004]
