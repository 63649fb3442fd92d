"""Products are exact, so no processor, BLAS or place in a batch can change them."""

from fractions import Fraction

import numpy as np
import pytest

from diwift_dist.model.head import Affine, fixed_columns, fixed_rows, product
from tests.model import built


def operands(kind, width, rows=5):
    rng = np.random.default_rng(width)
    left, right = rng.normal(size=(rows, width)), rng.normal(size=(width, 3))
    if kind == "at the bounds":  # no cancellation, and both magnitudes just below a power of two
        left, right = 2 - np.abs(left) * 1e-6, np.abs(right) / np.abs(right).sum(0) * (1 - 1e-7)
    elif kind == "of all sizes":
        left, right = (values * 10.0 ** rng.integers(-42, 12, values.shape) for values in (left, right))
        left[0], right[:, 0] = -0.0, 0
    return built.floats(left), built.floats(right)


@pytest.mark.parametrize("kind", ["usual", "at the bounds", "of all sizes"])
@pytest.mark.parametrize("width", [1, 67, 700])
def test_a_product_of_rounded_operands_is_that_of_rational_arithmetic_in_any_order(kind, width):
    left, right = operands(kind, width)
    left, right = fixed_rows(left), fixed_columns(right)
    as_fractions = np.vectorize(Fraction, otypes=[object])
    exact = (as_fractions(left) @ as_fractions(right)).tolist()
    assert (left @ right).tolist() == exact
    assert (left[:, ::-1, None] * right[::-1]).cumsum(1)[:, -1].tolist() == exact


@pytest.mark.parametrize("width", [8, 64, 1000])
def test_the_rounding_costs_little_accuracy(width):
    left, right = operands("usual", width, rows=200)
    true = left.astype(np.float64) @ right
    assert np.abs(product(left, right) - true).max() < 1e-5 * true.std()


def test_a_layer_gives_a_row_the_same_bits_in_any_batch_and_layout():
    rng = np.random.default_rng(0)
    inputs = built.floats(rng.normal(size=(600, 77)) * 10.0 ** rng.integers(-3, 4, (600, 1)))
    layer = Affine.of(built.network(rng, (77, 33), "relu").layers[0])
    expected, order = np.concatenate([layer(row[None]) for row in inputs]), rng.permutation(600)
    for batch in (inputs[order], np.asfortranarray(inputs[order]), inputs[order].reshape(40, 15, 77)):
        assert layer(batch).tobytes() == expected[order].tobytes()
