"""Which trees keep a limit on the mean."""

from dataclasses import replace

import numpy as np
import pytest

from diwift_dist.costs.cost_model import CostModel
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.selection.candidates import Judge
from diwift_dist.selection.objective import Objective
from tests.support import context_for, synthetic_data

COLUMNS = np.arange(11)
TREE = Tree.branch(ThresholdSplit(0, 0.0), Tree.leaf(COLUMNS < 1), Tree.leaf(COLUMNS < 3))


@pytest.fixture(scope="module")
def judge_of(quick_settings):
    context = context_for(synthetic_data("syn2", 500)[1], quick_settings)

    def with_share_right(rows, share):
        cells = rows.cells.clone()
        cells[:, 0] = -1
        cells[: round(share * len(rows)), 0] = 1
        return replace(rows, cells=cells)

    def judge(valid_share, limit):
        samples = with_share_right(context.train_sample, 0.5), with_share_right(context.valid_sample, valid_share)
        objective = Objective(0.0, CostModel.uniform(11), COLUMNS < 0, COLUMNS >= 0, max_columns=limit)
        return Judge(replace(context, fixed_samples=samples), context.new_predictor(), objective)

    return judge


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
def test_a_new_tree_needs_a_margin_and_a_previous_one_must_not_clearly_fail(
    judge_of, valid_share, limit, new, previous
):
    judge = judge_of(valid_share, limit)
    assert (judge.allows(TREE), judge.allows(TREE, fitted_elsewhere=True)) == (new, previous)
