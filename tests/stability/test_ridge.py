import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from diwift_dist.stability.rfe import ridge_logistic


@pytest.mark.parametrize("shape", [(60, 8), (20, 300)], ids=["primal", "dual"])
@pytest.mark.parametrize("l2", [0.01, 100.0])
def test_matches_scikit_learn(shape, l2):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape)
    x[1] = x[0]  # a singular Gram matrix
    target, weights = (x[:, 0] + rng.standard_normal(len(x)) > 0.3) * 1.0, rng.uniform(0.5, 3, len(x))
    expected = LogisticRegression(C=1 / (2 * l2), solver="newton-cholesky", tol=1e-12).fit(x, target, weights)
    np.testing.assert_allclose(ridge_logistic(x, target[:, None], weights, l2), expected.coef_, atol=1e-6)
