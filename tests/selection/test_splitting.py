import numpy as np
import pytest

from diwift_dist.selection.splitting import best_splits

NONE = np.zeros(3, bool)


def best(switch, right, categorical=False):
    """Column 1 pays on the right and column 2 on the left; the switch itself just earns its price."""
    cells = np.c_[switch, np.random.default_rng(0).normal(size=(len(switch), 2))].astype(np.float32)
    surplus = np.where(right[:, None], np.float32([0, 1, -1]), np.float32([0, -1, 1]))
    gain, split = best_splits(cells, surplus, [0, 1, 2], NONE, np.array([categorical, False, False]), ~NONE, 5)[0]
    assert split.goes_right(cells).tolist() in (right.tolist(), (~right).tolist())
    return gain, split


def test_a_threshold_is_found_exactly():
    switch = np.arange(100.0)
    gain, split = best(switch, switch > 49)
    assert (split.column, split.threshold, gain) == (0, 49.5, pytest.approx(100))


def test_missing_cells_go_to_the_side_that_suits_them():
    switch = np.where(np.arange(100) % 5, np.arange(100), np.nan)
    assert best(switch, np.isnan(switch) | (switch > 70))[1].missing_right
    assert best(switch, np.isnan(switch))[1].column == 0


def test_categories_are_grouped_in_any_order_and_unseen_ones_follow_the_majority():
    switch = np.arange(120.0) % 6 + 1
    split = best(switch, (switch == 2) | (switch == 5), categorical=True)[1]
    assert (split.levels, split.missing_right) == ((2, 5), False)
