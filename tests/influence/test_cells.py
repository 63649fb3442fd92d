from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.func import grad, jacrev

from benchmarks.chains import conjugate_gradients
from diwift_dist.influence.cells import removal_influence, row_influence
from diwift_dist.model.features import FeatureKind, FeatureMap
from diwift_dist.network.features import Batch, Features
from tests.influence.dense import relative_error, small_problem

L2 = 0.01


def perturbation_influence(loss, predictor, h, view, labels):
    """The paper's phi_i = d s_i / d x_i (Eq. 12).

    Nudging the inputs of one of n training rows by delta changes the mean validation loss by phi_i . delta / n.
    """
    with torch.enable_grad():
        view = view.detach().requires_grad_()
        return torch.autograd.grad(row_influence(loss, predictor, h, view, labels).sum(), view)[0]


def with_ones(x):
    return torch.cat([x, torch.ones_like(x[:, :1])], 1)


def fit_logistic(x, y):
    """Newton's method on mean log loss + L2 |w|^2 / 2, sharing no code with the product."""
    x, weights = with_ones(x), torch.zeros(x.shape[1] + 1, dtype=x.dtype)
    for _ in range(12):
        p = (x @ weights).sigmoid()
        curvature = x.T * (p * (1 - p)) @ x / len(x) + L2 * torch.eye(len(weights))
        weights = weights - torch.linalg.solve(curvature, x.T @ (p - y) / len(x) + L2 * weights)
    return weights, curvature


@pytest.fixture(scope="module")
def logistic():
    small = small_problem(hidden=(), rows=300, dtype=torch.float64, steps=0)
    small.predictor = replace(small.predictor, weights=fit_logistic(small.x, small.y)[0])
    h = conjugate_gradients(small.system(damping=L2), tolerance=1e-10).vector
    return small, perturbation_influence(small.loss, small.predictor, h, small.x, small.y)


def test_logistic_regression_matches_its_closed_form(logistic):
    small, phi = logistic
    weights, curvature = fit_logistic(small.x, small.y)
    x, valid_x = with_ones(small.x), with_ones(small.valid_x)
    h = torch.linalg.solve(curvature, valid_x.T @ ((valid_x @ weights).sigmoid() - small.valid_y) / len(valid_x))
    p = (x @ weights).sigmoid()
    expected = -((p - small.y)[:, None] * h[:-1] + (p * (1 - p) * (x @ h))[:, None] * weights[:-1])
    assert relative_error(phi, expected) < 1e-6


def test_influence_predicts_real_retraining(logistic):
    small, phi = logistic

    def valid_loss(x):
        return float(
            small.loss.value((with_ones(small.valid_x) @ fit_logistic(x, small.y)[0])[:, None], small.valid_y).mean()
        )

    rng, before = np.random.default_rng(0), valid_loss(small.x)
    predicted, observed = [], []
    for row, column, nudge in zip(
        rng.integers(300, size=40), rng.integers(5, size=40), rng.normal(0, 0.1, 40), strict=True
    ):
        nudged = small.x.clone()
        nudged[row, column] += nudge
        predicted.append(float(phi[row, column]) * nudge / len(nudged))
        observed.append(valid_loss(nudged) - before)
    assert np.corrcoef(predicted, observed)[0, 1] > 0.99
    assert np.polyfit(predicted, observed, 1)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_a_small_network_matches_dense_mixed_derivatives(classes):
    small = small_problem(classes=classes, rows=60, dtype=torch.float64, steps=20)
    h = conjugate_gradients(small.system(), tolerance=1e-10).vector
    phi = perturbation_influence(small.loss, small.predictor, h, small.x, small.y)
    dense_h = small.dense_solution()
    for row in range(5):
        row_gradient = grad(lambda w, x, row=row: small.loss.value(small.outputs(w, x[None]), small.y[row, None]).sum())
        mixed = jacrev(row_gradient, argnums=1)(small.predictor.weights, small.x[row])
        assert relative_error(phi[row], -dense_h @ mixed) < 1e-6


def test_removal_influence_is_shown_minus_hidden():
    small = small_problem(rows=50, steps=20)
    owners, zeros = torch.tensor([0, 0, 1, 2, 2]), np.zeros(5)
    features = Features(
        FeatureMap(owners.numpy(), np.full(5, FeatureKind.RAMP), zeros, zeros, zeros, *np.zeros((2, 3, 2)))
    )
    h = small.dense_solution().float()
    rows = Batch(small.x, small.x, small.y, torch.ones(50))
    found = removal_influence(small.loss, small.predictor, features, h, rows, torch.ones(3, dtype=torch.bool))
    shown = row_influence(small.loss, small.predictor, h, small.x, small.y)
    for column in range(3):
        hidden = row_influence(small.loss, small.predictor, h, small.x * (owners != column), small.y)
        torch.testing.assert_close(found[:, column], shown - hidden)
