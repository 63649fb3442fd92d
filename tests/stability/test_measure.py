import math

import numpy as np
import pytest

from diwift_dist.errors import InputError
from diwift_dist.stability import Stability, compare, global_stability, nogueira, per_row_stability
from diwift_dist.stability.measure import UndefinedStability, row_values


def matrix(text):
    return np.array([[int(digit) for digit in run] for run in text.split()])


def noisy_masks(rng, runs, rows=40, columns=8, flips=0.1, seed_of_truth=0):
    truth = np.random.default_rng(seed_of_truth).random((rows, columns)) < 0.4
    return truth ^ (rng.random((runs, rows, columns)) < flips)


@pytest.mark.parametrize(
    ("runs", "value", "variance"),
    [
        ("110 110 110", 1, 0),
        ("110 011 101", -1 / 2, 0),
        ("1100 1100 1010", 1 / 3, 8 / 243),
        ("1110000000 1111000000 1111100000", 13 / 18, 325 / 209952),
        ("11000 11100 10000 11010", 13 / 33, 7225 / 970299),
    ],
)
def test_values_worked_out_in_fractions(runs, value, variance):
    phi = nogueira(matrix(runs))
    assert (phi.value, phi.variance) == pytest.approx((value, variance), abs=1e-12)
    reach = 1.959964 * math.sqrt(variance)
    assert phi.interval == pytest.approx((value - reach, value + reach), abs=1e-6)


def test_random_selections_score_zero():
    assert nogueira(np.random.default_rng(0).random((50, 400)) < 0.2).value == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    ("runs", "cause"), [("110", "fewer than two"), ("111 111", "everything"), ("000 000", "nothing")]
)
def test_undefined_cases_say_why(runs, cause):
    with pytest.raises(UndefinedStability, match=cause):
        nogueira(matrix(runs))


@pytest.mark.parametrize("selections", [[1, 0, 1], [[1, 0], [1]], [[0, 2], [1, 0]], [[0.5, 1], [np.nan, 0]]])
def test_anything_but_a_binary_matrix_is_refused(selections):
    with pytest.raises(InputError, match="Selections must"):
        nogueira(selections)


def test_per_row_pools_numerators_and_denominators():
    # The rows' own fractions are (1/6) / (1/4) and 0 / (3/16).
    masks = np.stack([matrix("1100 1100 1010"), matrix("1000 1000 1000")], axis=1).astype(bool)
    assert row_values(masks) == pytest.approx([1 / 3, 1])
    assert per_row_stability(masks).value == pytest.approx(1 - (1 / 6) / (1 / 4 + 3 / 16))


def test_the_jackknife_matches_the_spread_between_repeats():
    rng = np.random.default_rng(0)
    repeats = [per_row_stability(noisy_masks(rng, runs=6)) for _ in range(400)]
    values = np.array([phi.value for phi in repeats])
    assert np.mean([phi.variance for phi in repeats]) == pytest.approx(values.var(), rel=0.25)
    assert 0.92 <= np.mean([low <= values.mean() <= high for low, high in (phi.interval for phi in repeats)]) <= 0.99


def test_two_runs_have_a_value_but_no_interval():
    phi = per_row_stability(noisy_masks(np.random.default_rng(0), runs=2))
    assert 0 < phi.value < 1
    assert np.isnan([phi.variance, *phi.interval]).all()
    with pytest.raises(UndefinedStability, match="three runs"):
        compare(phi, phi)


def test_a_global_set_holds_columns_read_for_a_twentieth_of_rows():
    masks = np.zeros((2, 100, 4), bool)
    masks[:, :, 0] = masks[0, :4, 1] = True
    assert global_stability(masks).value == 1
    masks[0, :5, 1] = True
    assert global_stability(masks).value == nogueira(matrix("1100 1000")).value


def test_the_z_test():
    test = compare(Stability(0.5, 0.0016, (0, 1)), Stability(0.6, 0.0009, (0, 1)))
    assert (test.difference, test.z, test.p_value) == pytest.approx((0.1, 2, 0.0455), abs=1e-4)
    constant, scattered = nogueira(matrix("110 110")), nogueira(matrix("10 01"))
    assert compare(constant, constant).p_value == 1
    assert compare(constant, scattered).z == -math.inf
