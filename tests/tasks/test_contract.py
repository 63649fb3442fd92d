"""What every task and loss must keep. A loss that is listed in `LOSSES` is tested here unasked."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import d2_pinball_score, mean_tweedie_deviance
from torch.func import grad, hessian

from diwift_dist.boosting.booster import train_booster
from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.network.runtime import seeded
from diwift_dist.tasks import Binary, Multiclass, Regression
from diwift_dist.tasks.metrics import values_of
from diwift_dist.tasks.numeric_losses import LOSSES, Gamma, NumericLoss, Poisson, Quantile, Tweedie
from tests.model import built
from tests.model.test_export import run_onnx, run_sql

NUMERIC = list(LOSSES.values())
AMOUNTS = np.array([3.0, 40.0, 11.0, 7.0, 25.0, 9.0])


def fitted(kind):
    return kind().fit(AMOUNTS, np.ones(6), np.ones(6), lambda scale: [])


def numeric_case(kind):
    loss, scale = fitted(kind)
    return pytest.param((Regression(loss), scale.standardise(AMOUNTS).astype(np.float64)), id=kind.name)


CLASS_CASES = [
    pytest.param((Binary(), np.array([0, 1, 1, 0, 0, 0])), id="binary"),
    pytest.param((Multiclass(3), np.array([2, 0, 1, 2, 2, 0])), id="multiclass"),
]


@pytest.fixture(params=[*CLASS_CASES, *map(numeric_case, NUMERIC)])
def case(request):
    task, labels = request.param
    return task, np.linspace(-1.5, 1.8, 6 * task.n_outputs).reshape(6, -1) ** 2 - 1, labels


def test_the_value_is_the_tasks_row_loss(case):
    task, outputs, labels = case
    expected, loss = task.row_losses(labels, task.inverse_link(outputs)), task.loss
    for convert in (np.asarray, torch.tensor):
        np.testing.assert_allclose(loss.value(convert(outputs), convert(labels)), expected)
        np.testing.assert_allclose(loss.soft_value(convert(outputs), loss.targets(convert(labels))), expected)


def test_derivatives_match_autograd(case):
    loss, outputs, labels = case[0].loss, *map(torch.tensor, case[1:])
    slope = grad(lambda x: loss.value(x, labels).sum())(outputs)
    expected = loss.inverse_link(outputs)
    dense = torch.einsum("rirj->rij", hessian(lambda x: loss.soft_value(x, expected).sum())(outputs))
    for x, y in ((outputs, labels), case[1:]):
        np.testing.assert_allclose(loss.gradient(x, y), slope, atol=1e-12)
        np.testing.assert_allclose(loss.soft_gradient(x, loss.inverse_link(x)), 0, atol=1e-12)
    if not loss.curved:
        assert not dense.any()
        return
    for x in (outputs, case[1]):
        np.testing.assert_allclose(loss.hessian_diagonal(x), dense.diagonal(dim1=1, dim2=2))
        np.testing.assert_allclose(loss.hessian_product(x, x), (dense @ outputs[..., None])[..., 0])
    with seeded(0):
        roots = loss.hessian_root(outputs.repeat(4000, 1)).view(4000, 6, -1)
    torch.testing.assert_close(torch.einsum("nri,nrj->rij", roots, roots) / 4000, dense, rtol=0, atol=0.01)


def assert_no_shift_helps(loss, outputs, labels, tolerance=1e-7):
    for shift in np.concatenate([sign * 0.002 * np.eye(outputs.shape[1]) for sign in (1, -1)]):
        assert loss.value(outputs + shift, labels).mean() > loss.value(outputs, labels).mean() - tolerance


def test_the_intercept_is_the_best_constant_and_has_the_null_loss(case):
    task, _, labels = case
    counts, loss = 10_000 * np.unique(labels, return_counts=True)[1], task.loss
    outputs = np.tile(loss.intercept(counts), (6, 1))
    np.testing.assert_allclose(loss.intercept(torch.tensor(counts)), outputs[0], atol=1e-5)
    assert_no_shift_helps(loss, outputs, labels)
    assert loss.value(outputs, labels).mean() == pytest.approx(loss.null_loss(counts), rel=1e-5)


@pytest.mark.parametrize("stopping", [True, False])
def test_lightgbm_ends_at_the_least_loss(case, stopping):
    task, _, labels = case
    rows = {
        "data": np.repeat([[0.0], [1.0]], [12, 14], axis=0),
        "label": np.r_[labels, labels, labels, labels, labels[:2]],
    }
    shape = {"min_data_in_leaf": 1, "learning_rate": 0.5 if task.loss.curved else 0.1}
    booster = train_booster(task, shape, rows, rows if stopping else None, 60, seed=0, patience=60)
    outputs = booster.predict(rows["data"], raw_score=True, num_threads=1).reshape(26, -1)
    for part in (slice(12), slice(12, None)):
        assert_no_shift_helps(task.loss, outputs[part], rows["label"][part], 1e-6 if task.loss.curved else 3e-4)


@pytest.mark.parametrize("kind", NUMERIC)
def test_the_exports_and_the_saved_model_follow_the_link(kind, tmp_path):
    (loss, scale), rows = fitted(kind), built.rows(40).reset_index(drop=True)
    model = built.model("regression", depth=2, hidden=2)
    model = replace(model, encoder=replace(model.encoder, loss=loss, target_scale=scale))
    cells, estimator = model.encoder.encode(rows).cells, built.estimator(model)
    expected = scale.restore(loss.inverse_link(model.raw_predict(cells, model.masks(cells))))[:, 0]
    close = pytest.approx(expected, rel=1e-4, abs=1e-3)
    assert pickle.loads(pickle.dumps(estimator)).predict(rows) == close
    assert run_onnx(estimator, rows, tmp_path)[0][:, 0] == close
    for engine in ("sqlite", "duckdb"):
        assert run_sql(engine, estimator, rows, tmp_path)["prediction"].to_numpy() == close


@pytest.mark.parametrize("kind", [Poisson, Gamma, Tweedie])
def test_d2_is_scikit_learns_for_rates_weighted_by_exposure(kind):
    rng = np.random.default_rng(0)
    targets, predictions, weights, exposures = rng.gamma(2, size=(4, 50))
    targets[:10] *= kind is Gamma
    found = values_of(kind().estimates(targets, predictions, weights, exposures))
    rates, weighted = (targets / exposures, predictions / exposures), weights * exposures
    constant = np.full(50, np.average(rates[0], weights=weighted))
    ours, null = (
        mean_tweedie_deviance(rates[0], one, sample_weight=weighted, power=kind.power) for one in (rates[1], constant)
    )
    assert found["d2"] == pytest.approx(1 - ours / null)
    assert found["total_ratio"] == pytest.approx(weights @ predictions / (weights @ targets))


def test_a_quantiles_d2_is_scikit_learns():
    targets, predictions = np.random.default_rng(0).normal(size=(2, 51))
    found = values_of(Quantile(0.9).estimates(targets, predictions, np.ones(51)))
    assert found["d2"] == pytest.approx(d2_pinball_score(targets, predictions, alpha=0.9), abs=1e-3)
    assert found["share_below"] == pytest.approx(np.mean(targets <= predictions))


@pytest.mark.parametrize("kind", NUMERIC)
@pytest.mark.parametrize("targets", [np.zeros(0), np.zeros(5), np.ones(5)])
def test_no_score_is_given_where_the_targets_do_not_vary(kind, targets):
    assert kind().estimates(targets, targets + 1, targets * 0 + 1)[kind.primary_metric] is None


def test_a_floor_holds_in_the_exports_and_the_shares_still_add_up(tmp_path):
    model, rows = built.model("regression", depth=2, hidden=2), built.rows(60).reset_index(drop=True)
    cells = model.encoder.encode(rows).cells
    free = built.estimator(model).predict(rows)
    scale = replace(model.encoder.target_scale, floor=float(np.quantile(free, 0.3)))
    model = replace(model, encoder=replace(model.encoder, target_scale=scale))
    estimator, expected = pickle.loads(pickle.dumps(built.estimator(model))), np.maximum(free, scale.floor)
    np.testing.assert_array_equal(estimator.predict(rows), expected)
    explanation = model.explain(cells)
    np.testing.assert_allclose(explanation.base + explanation.shares.sum(1), expected, rtol=1e-5)
    exported = [run_sql(engine, estimator, rows, tmp_path)["prediction"] for engine in ("sqlite", "duckdb")]
    for found in (*exported, run_onnx(estimator, rows, tmp_path)[0][:, 0]):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", NUMERIC)
def test_boosting_on_a_constant_input_keeps_the_intercept(kind):
    loss, scale = fitted(kind)
    rows = {"data": np.zeros((6, 1)), "label": scale.standardise(AMOUNTS)}
    booster = train_booster(Regression(loss), {}, rows, rows, 5, seed=0, patience=5)
    np.testing.assert_allclose(booster.predict(rows["data"], raw_score=True, num_threads=1), 0, atol=1e-6)


def test_an_unknown_loss_is_refused():
    with pytest.raises(InputError, match="squared_error"):
        Settings().updated({"data.loss": "hinge"})
    with pytest.raises(InputError, match="newer version"):
        NumericLoss.from_json({"name": "hinge"})
