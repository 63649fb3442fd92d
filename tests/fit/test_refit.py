"""The refit on training and validation rows, and the folds that it and selection use."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from diwift_dist.config.data import DataSettings
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_model
from diwift_dist.fit.record import ready_to_save, with_record
from diwift_dist.fit.retrain import Retraining
from diwift_dist.fit.train import train
from diwift_dist.model.tree import Tree
from diwift_dist.network.runtime import seeded
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.tables.dataset import fold_numbers
from diwift_dist.tables.frames import dataset_from_frames
from tests.support import pretrained_context


def table(rows, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "y"])
    return frame, rng.random(rows) < expit(1.5 * frame["x"] + shift)


class Elsewhere(SerialExecutor):
    """Runs jobs as a cluster may: on copies, and in another order."""

    def map(self, function, items, *, uses_device=False):
        return [pickle.loads(pickle.dumps(function))(item) for item in items[::-1]][::-1]


@pytest.fixture(scope="module")
def shifted(brief_settings):
    data, stages = dataset_from_frames(*table(600, 0), *table(600, 1, -2), *table(4000, 2, -2)), MemoryStages()
    return data, stages, train(data, brief_settings, SerialExecutor(), stages).fitted


def test_validation_rows_that_differ_still_govern_the_calibration(shifted):
    data, _, fitted = shifted
    test = data.test.shard(0)
    assert fitted.facts["refit"] == {"rows": 1200, "folds": 2}
    assert fitted.model.predict_with_mask(test.cells)[0][:, 1].mean() == pytest.approx(test.labels.mean(), abs=0.03)


def test_folds_give_the_same_model_wherever_they_run(shifted, brief_settings):
    data, _, fitted = shifted
    assert train(data, brief_settings, Elsewhere(), MemoryStages()).fitted.model.digest == fitted.model.digest


@pytest.mark.engine
def test_folds_on_ray_give_the_same_model(shifted, brief_settings, ray_executor):
    data, _, fitted = shifted
    assert train(data, brief_settings, ray_executor, MemoryStages()).fitted.model.digest == fitted.model.digest


def test_what_is_measured_on_validation_rows_is_as_without_a_refit(shifted, brief_settings):
    data, stages, fitted = shifted
    settings = brief_settings.updated({"decision": {"alert_budget": 0.1, "positive": True}})
    first = fit_model(data, brief_settings, stages=stages)
    saved = ready_to_save(fitted, data, settings, SerialExecutor())
    expected = with_record(first.model, data, settings, SerialExecutor())
    assert (saved.threshold, saved.review.route_scores) == (expected.threshold, expected.review.route_scores)
    assert fitted.facts["valid"] == first.facts["valid"]
    assert saved.predictor is fitted.model.predictor
    assert fitted.model.digest != fitted.before_refit.digest == replace(first.model, fallbacks=saved.fallbacks).digest


def test_the_refit_learns_what_only_validation_rows_show(brief_settings):
    def bent(rows, seed, reach):
        x = np.random.default_rng(seed).uniform(-2, reach, rows)
        return pd.DataFrame({"x": x}), np.random.default_rng(seed + 1).random(rows) < expit(3 - 3 * abs(x))

    data = dataset_from_frames(*bent(400, 0, 0), *bent(400, 2, 2), *bent(2000, 4, 2))
    fitted = train(data, brief_settings.updated({"retrain.steps": 40}), SerialExecutor(), MemoryStages()).fitted
    test = data.test.shard(0)
    before, after = (
        model.task.loss.value(model.raw_predict(test.cells, model.masks(test.cells)), test.labels).mean()
        for model in (fitted.before_refit, fitted.model)
    )
    assert after < 0.8 * before


def test_folds_share_out_the_strata_and_keep_groups_and_periods_whole():
    strata, units = (np.arange(240) % 10 == 0).astype(int), np.arange(240) // 6
    assert np.bincount(fold_numbers(strata, 4, 0)[strata == 1]).tolist() == [6] * 4
    assert not np.ptp(fold_numbers(strata, 4, 0, groups=units).reshape(-1, 6), axis=1).any()
    assert fold_numbers(strata, 4, 0, periods=units).tolist() == (np.arange(240) // 60).tolist()
    by_both = fold_numbers(strata, 2, 0, groups=np.arange(240) % 120, periods=units)
    assert by_both.tolist() == (np.arange(240) % 120 // 60).tolist()


@pytest.mark.parametrize("loss", [{}, {"loss": "quantile", "quantile": 0.9}])
def test_a_replay_on_the_same_rows_predicts_as_the_first_predictor_did(loss, brief_settings):
    frame = table(600, 0)[0]
    target = frame["x"] + np.random.default_rng(1).normal(size=600) * (1 + (frame["y"] > 0))
    data = dataset_from_frames(frame, target, task="regression", settings=DataSettings(**loss))
    context, surrogate = pretrained_context(data, brief_settings)
    retraining = Retraining(context, data.encoder, surrogate, Tree.leaf(np.ones(2, bool)), np.array([1, 0]))
    with seeded(0):
        first, recipe = retraining.choose(40)
        only_trees = replace(recipe, weights=[0, 0, 1], intercept=[0.0], rounds_per_row=0.1)
        again, trees = retraining.replay(recipe), retraining.replay(only_trees)
    rows = data.train.shard(0)
    expected, found, of_trees = (one.raw_predict(rows.cells, rows.cells < np.inf) for one in (first, again, trees))
    assert np.abs(found - expected).mean() < 0.1 * expected.std()
    assert np.mean(rows.labels < of_trees[:, 0]) == pytest.approx(loss.get("quantile", 0.5), abs=0.07)
