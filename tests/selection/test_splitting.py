import pytest
import torch

from diwift_dist.network.runtime import seeded
from diwift_dist.selection.splitting import best_splits

NONE = torch.zeros(3, dtype=torch.bool)


def best(switch, right, categorical=False):
    """Column 1 pays on the right and column 2 on the left; the switch itself just earns its price."""
    with seeded(0):
        cells = torch.cat([switch[:, None], torch.randn(len(switch), 2)], 1)
    surplus = torch.where(right[:, None], torch.tensor([0.0, 1, -1]), torch.tensor([0.0, -1, 1]))
    gain, split = best_splits(cells, surplus, [0, 1, 2], NONE, torch.tensor([categorical, False, False]), ~NONE, 5)[0]
    assert split.goes_right(cells.numpy()).tolist() in (right.tolist(), (~right).tolist())
    return gain, split


def test_a_threshold_is_found_exactly():
    switch = torch.arange(100.0)
    gain, split = best(switch, switch > 49)
    assert (split.column, split.threshold, gain) == (0, 49.5, pytest.approx(100))


def test_missing_cells_go_to_the_side_that_suits_them():
    switch = torch.arange(100.0).where(torch.arange(100) % 5 > 0, torch.nan)
    assert best(switch, switch.isnan() | (switch > 70))[1].missing_right
    assert best(switch, switch.isnan())[1].column == 0


def test_categories_are_grouped_in_any_order_and_unseen_ones_follow_the_majority():
    switch = torch.arange(120.0) % 6 + 1
    split = best(switch, (switch == 2) | (switch == 5), categorical=True)[1]
    assert (split.levels, split.missing_right) == ((2, 5), False)
