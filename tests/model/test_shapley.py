from itertools import permutations

import numpy as np
import pytest

from diwift_dist.model import shapley


def shapley_shares(value, masks):
    """For a `value` of rows and their masks, which is easier to write down."""

    def of_subsets(rows, columns, coalitions):
        shown = np.zeros((len(coalitions), len(rows), masks.shape[1]), bool)
        shown[:, np.arange(len(rows))[:, None], columns] = coalitions[:, None]
        return np.column_stack([value(rows, one) for one in shown])

    return shapley.shapley_shares(of_subsets, masks)


def table(rows, width, share, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, width)), rng.random((rows, width)) < share


def tangled(cells):
    def value(rows, coalitions):
        shown = np.where(coalitions, cells[rows], 0)
        return 0.3 + np.tanh(shown.sum(axis=1)) + shown.max(axis=1)

    return value


def test_shares_are_the_mean_gain_over_every_ordering():
    cells, masks = table(12, 6, 0.6)
    value = tangled(cells)
    expected = np.zeros(masks.shape)
    for row, mask in enumerate(masks):
        orderings = list(permutations(np.flatnonzero(mask)))
        for ordering in orderings:
            prefixes = np.array([np.isin(np.arange(6), ordering[:size]) for size in range(len(ordering) + 1)])
            expected[row, list(ordering)] += np.diff(value(np.full(len(prefixes), row), prefixes)) / len(orderings)
    shares, base = shapley_shares(value, masks)
    np.testing.assert_allclose(shares, expected, atol=1e-12)
    np.testing.assert_allclose(base, 0.3)


@pytest.mark.parametrize("width", [1, 7, 14, 80])
def test_a_sum_and_its_square_have_closed_forms_at_any_width(width):
    cells, masks = table(20, width, 0.8)
    shown = np.where(masks, cells, 0)

    def value(rows, coalitions):
        total = (cells[rows] * coalitions).sum(axis=1)
        return total + total**2

    np.testing.assert_allclose(shapley_shares(value, masks)[0], shown * (1 + shown.sum(axis=1)[:, None]), atol=1e-9)


def test_sampled_shares_add_up_and_are_near_the_exact_ones(monkeypatch):
    cells, masks = table(30, 11, 1.0)
    value = tangled(cells)
    shares, base = shapley_shares(value, masks)
    np.testing.assert_allclose(shares.sum(axis=1) + base, value(np.arange(30), masks), atol=1e-12)
    monkeypatch.setattr(shapley, "_design", shapley._every_coalition)
    exact, _ = shapley_shares(value, masks)
    assert 0 < np.abs(shares - exact).mean() < 0.2 * np.abs(exact).mean()


def test_a_row_gives_the_same_bits_alone_or_in_any_block(monkeypatch):
    cells, masks = table(60, 12, 0.65)
    together, _ = shapley_shares(tangled(cells), masks)
    alone = [shapley_shares(tangled(cells[[row]]), masks[[row]])[0][0] for row in range(60)]
    np.testing.assert_array_equal(together, alone)
    monkeypatch.setattr(shapley, "BLOCK_CELLS", 10_000)
    np.testing.assert_array_equal(together, shapley_shares(tangled(cells), masks)[0])


def test_only_cells_in_the_mask_are_ever_shown():
    cells, masks = table(40, 12, 0.6)
    masks[0] = False

    def value(rows, coalitions):
        assert not (coalitions & ~masks[rows]).any()
        return tangled(cells)(rows, coalitions)

    shares, base = shapley_shares(value, masks)
    assert not shares[~masks].any()
    assert base[0] == 0.3


def test_no_rows():
    shares, base = shapley_shares(None, np.zeros((0, 3), bool))
    assert (shares.shape, base.shape) == ((0, 3), (0,))
