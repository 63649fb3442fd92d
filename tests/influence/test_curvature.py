import pytest
import torch

from tests.influence.dense import relative_error, small_problem


@pytest.mark.parametrize("exact", [False, True], ids=["gauss-newton", "hessian"])
@pytest.mark.parametrize("classes", [1, 2, 3])
def test_products_match_the_dense_matrix(classes, exact):
    small = small_problem(classes=classes, rows=100, dtype=torch.float64, steps=20)
    vector = torch.linspace(-1, 1, len(small.predictor.weights), dtype=torch.float64).mul(40).sin()
    product = small.system(exact=exact).curvature @ vector
    assert relative_error(product, small.dense_curvature(exact) @ vector) < 1e-10
