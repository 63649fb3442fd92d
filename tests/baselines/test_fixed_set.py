"""The search, on losses that are known exactly."""

import numpy as np
import pytest

from diwift_dist.baselines.boosting import best_fixed_set
from diwift_dist.costs.cost_model import CostModel

BUREAU = CostModel(np.array([0.0, 0, 0, 4, 1, 1]), np.array([0, 0, 0, -1, -1, -1]), np.array([5.0]), ("bureau",))


def additive(*worth):
    def scout(columns):
        gains = np.array(worth, float)[list(columns)]
        return 100 - gains.sum(), gains

    return scout


@pytest.mark.parametrize(
    ("limit", "expected"), [(0.5, ()), (2, (4, 5)), (4, (3,)), (5, (0, 1, 2)), (6, (0, 1, 2, 4)), (99, tuple(range(6)))]
)
def test_a_group_is_bought_whole_when_together_it_is_worth_most(limit, expected):
    assert best_fixed_set(additive(3, 3, 3, 5, 2, 1), BUREAU, limit) == expected


def test_columns_that_are_always_read_stay_and_are_paid_for():
    assert best_fixed_set(additive(3, 3, 3, 0, 2, 1), BUREAU, 5, always=[3]) == (3, 4)


def test_cheap_columns_beat_a_dear_one_that_is_better_alone():
    assert best_fixed_set(additive(0, 0, 0, 5, 3, 3), BUREAU, 4) == (4, 5)


def test_columns_that_matter_only_together_are_found():
    def scout(columns):
        pair = {28, 29} <= set(columns)
        gains = np.array([5.0 * pair if column >= 28 else 0.1 for column in columns])
        return 100 - gains.sum(), gains

    assert best_fixed_set(scout, CostModel.uniform(30), 2) == (28, 29)
