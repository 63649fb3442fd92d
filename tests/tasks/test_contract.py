"""What every task and loss must keep. A loss that is listed in `LOSSES` is tested here unasked."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.func import grad, hessian

from diwift_dist import DIWIFTRegressor, load
from diwift_dist.boosting.booster import train_booster
from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.network.runtime import seeded
from diwift_dist.tasks import Binary, Multiclass, Regression
from diwift_dist.tasks.arrays import library
from diwift_dist.tasks.numeric_losses import LOSSES, Link, NumericLoss, SquaredError
from diwift_dist.tasks.scaling import TargetScale
from tests.model import built
from tests.model.test_export import run_onnx, run_sql


@dataclass(frozen=True)
class Relative(NumericLoss):
    """A loss from outside the package, with a link that is not canonical and labels that are not standardised."""

    null: float = 1.0
    name = "relative"
    link = Link(inverse=("exp",), forward=("log",))
    lightgbm = property(lambda self: {"objective": "gamma"})

    def fit(self, values, weights, explained):
        mean = float(np.average(values, weights=weights))
        scale = TargetScale(0.0, mean / 2**20, 2.0**60, 0.0, 2.0**20)
        return replace(self, null=float(-np.average(np.log(values / mean), weights=weights))), scale

    def soft_value(self, outputs, targets):
        xp = library(outputs)
        return (targets * xp.exp(-outputs) + outputs - xp.log(targets) - 1)[..., 0]

    def soft_gradient(self, outputs, targets):
        return 1 - targets * library(outputs).exp(-outputs)

    hessian_diagonal, intercept = SquaredError.hessian_diagonal, SquaredError.intercept

    def null_loss(self, stratum_counts):
        return self.null


NUMERIC = [*LOSSES.values(), Relative]
AMOUNTS = np.array([3.0, 40.0, 11.0, 7.0, 25.0, 9.0])


def fitted(kind):
    return kind().fit(AMOUNTS, np.ones(len(AMOUNTS)), lambda scale: [])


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
        np.testing.assert_allclose(loss.hessian_diagonal(x), dense.diagonal(dim1=1, dim2=2))
        np.testing.assert_allclose(loss.hessian_product(x, x), (dense @ outputs[..., None])[..., 0])
    with seeded(0):
        roots = loss.hessian_root(outputs.repeat(4000, 1)).view(4000, 6, -1)
    torch.testing.assert_close(torch.einsum("nri,nrj->rij", roots, roots) / 4000, dense, rtol=0, atol=0.01)


def test_the_intercept_is_the_best_constant_and_has_the_null_loss(case):
    task, _, labels = case
    counts, loss = 10_000 * np.unique(labels, return_counts=True)[1], task.loss
    outputs = np.tile(loss.intercept(counts), (6, 1))
    np.testing.assert_allclose(loss.intercept(torch.tensor(counts)), outputs[0], atol=1e-5)
    np.testing.assert_allclose(loss.gradient(outputs, labels).mean(0), 0, atol=1e-4)
    assert loss.value(outputs, labels).mean() == pytest.approx(loss.null_loss(counts), rel=1e-5)


def test_lightgbm_ends_where_the_gradient_is_zero(case):
    task, _, labels = case
    rows = {
        "data": np.repeat([[0.0], [1.0]], [12, 14], axis=0),
        "label": np.r_[labels, labels, labels, labels, labels[:2]],
    }
    booster = train_booster(task, {"min_data_in_leaf": 1, "learning_rate": 0.5}, rows, rows, 60, seed=0, patience=60)
    outputs = booster.predict(rows["data"], raw_score=True, num_threads=1).reshape(26, -1)
    for part in np.split(task.loss.gradient(outputs, rows["label"]), [12]):
        np.testing.assert_allclose(part.mean(0), 0, atol=1e-3)


@pytest.mark.parametrize("kind", NUMERIC)
def test_the_exports_and_the_saved_model_follow_the_link(kind, tmp_path, monkeypatch):
    monkeypatch.setitem(LOSSES, kind.name, kind)
    (loss, scale), model, rows = fitted(kind), built.model("regression"), built.rows(40).reset_index(drop=True)
    model = replace(model, encoder=replace(model.encoder, loss=loss, target_scale=scale))
    cells, estimator = model.encoder.encode(rows).cells, built.estimator(model)
    expected = scale.restore(loss.inverse_link(model.raw_predict(cells, model.masks(cells))))[:, 0]
    close = pytest.approx(expected, rel=1e-4, abs=1e-3)
    assert pickle.loads(pickle.dumps(estimator)).predict(rows) == close
    assert run_onnx(estimator, rows, tmp_path)[0][:, 0] == close
    for engine in ("sqlite", "duckdb"):
        assert run_sql(engine, estimator, rows, tmp_path)["prediction"].to_numpy() == close


@pytest.mark.slow
def test_a_loss_that_is_only_listed_is_fitted_saved_and_loaded(tmp_path, monkeypatch):
    monkeypatch.setitem(LOSSES, Relative.name, Relative)
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 3)), columns=["a", "b", "c"])
    mean = 100 * np.exp(X["a"])
    model = DIWIFTRegressor(settings={"data.loss": "relative", "effort": 0.2}).fit(X, mean * rng.gamma(20, 1 / 20, 900))
    assert isinstance(model.model_.task.loss, Relative)
    assert np.median(np.abs(np.log(model.predict(X) / mean))) < 0.15
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


def test_an_unknown_loss_is_refused():
    with pytest.raises(InputError, match="squared_error"):
        Settings().updated({"data.loss": "hinge"})
    with pytest.raises(InputError, match="newer version"):
        NumericLoss.from_json({"name": "hinge"})
