"""The additive model, and the test of signal, which keep a fit on few rows from giving up."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from diwift_dist.boosting.teacher import BoostedTeacher
from diwift_dist.config import Settings
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.executor import SerialExecutor
from diwift_dist.model.features import FeatureKind
from diwift_dist.model.tree import Tree
from diwift_dist.network.additive import columns_beat_chance, fit_additive, fit_directed, row_folds
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.feature_design import design_features
from diwift_dist.network.plain_set import plain_sets
from diwift_dist.selection.objective import Objective
from diwift_dist.tables.frames import dataset_from_frames


def numbers(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x"), rng


def context_of(frame, labels, **options):
    data = dataset_from_frames(frame, labels, **options)
    return TrainingContext.of(data, design_features(data.encoder, data.train.shard(0)), Settings().training)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_it_is_scikit_learns_model_at_the_penalties_that_it_chose(task):
    frame, rng = numbers(400, 4)
    score = frame["x0"] - 0.5 * frame["x1"] + rng.logistic(size=400)
    labels = {"binary": score > 1, "multiclass": np.digitize(score, [-1, 1]), "regression": score}[task]
    context = context_of(frame, labels, task="regression" if task == "regression" else "classification")
    rows = context.train_sample
    additive = fit_additive(context, rows)
    ours = context.loss.inverse_link(additive.predictor(rows.inputs)).numpy()
    scaled = (rows.inputs / additive.penalties[0].sqrt()).double().numpy()
    if task == "regression":
        theirs = Ridge().fit(scaled, rows.labels).predict(scaled)[:, None]
    else:
        theirs = LogisticRegression(tol=1e-8, max_iter=1000).fit(scaled, rows.labels).predict_proba(scaled)
    np.testing.assert_allclose(ours, theirs[:, -ours.shape[1] :], atol=0.02)


def test_outputs_out_of_fold_do_not_know_their_labels():
    frame, rng = numbers(200, 40)
    context = context_of(frame, rng.random(200) < 0.5)
    rows = context.train_sample
    assert rows.mean(context.loss.value(fit_additive(context, rows).held_out, rows.labels)) > 0.97 * context.null_loss


def test_folds_keep_groups_whole_and_share_out_a_rare_class():
    frame, _ = numbers(500, 1)
    rows = context_of(frame, np.arange(500) < 25).train_sample
    assert row_folds(rows, 5, 0)[rows.labels == 1].bincount().tolist() == [4] * 5
    folds = row_folds(replace(rows, groups=torch.arange(len(rows)) // 4), 5, 0).view(-1, 4)
    assert (folds == folds[:, :1]).all()
    assert folds[:, 0].bincount().tolist() == [20] * 5


def test_a_direction_binds_it_against_the_data():
    frame, rng = numbers(400, 2)
    context = context_of(frame, frame["x0"] + frame["x1"].abs() - 0.3 * frame["x1"] > rng.logistic(size=400))
    predictor, sweep = fit_directed(context, context.train_sample, np.array([1, 1])), torch.linspace(-3, 3, 50)
    for column, least_rise in enumerate([2, 0]):
        outputs = predictor(context.features(sweep[:, None] * torch.eye(2)[column]))[:, 0]
        assert outputs.diff().min() >= -1e-6
        assert outputs[-1] - outputs[0] >= least_rise


def plain_of(frame, labels, strength=0, **limits):
    """Beside a surrogate that multiplies the columns, and `strength`."""
    data, every = dataset_from_frames(frame, labels), np.ones(frame.shape[1], bool)
    context = context_of(frame, labels)

    def surrogate(inputs):
        return strength * inputs[:, context.features.fitted.kind == FeatureKind.SMOOTH].prod(1, keepdim=True)

    objective = Objective(0.005, Limits(CostModel.uniform(len(every)), **limits), ~every, every)
    teacher = BoostedTeacher(data.encoder, SerialExecutor(), 0)
    return plain_sets(context, surrogate, teacher, objective, every, np.zeros_like, rows_differ=False)


def test_the_plain_set_keeps_a_pair_that_only_trees_can_use_and_judges_it_out_of_fold():
    frame, rng = numbers(1200, 5)
    plain = plain_of(frame, frame["x0"] + 2 * np.sign(frame["x1"] * frame["x2"]) > rng.logistic(size=1200))
    assert np.flatnonzero(plain.paths[0].best_set(0.005)).tolist() == [0, 1, 2]
    useful, noise = (plain.held_out_losses(Tree.leaf((np.arange(5) < 3) == first)) for first in (True, False))
    assert len(useful) == 1200
    assert useful.mean() < 0.6 < 0.685 < noise.mean()


def test_under_a_limit_the_gains_of_trees_rank_the_columns_too():
    frame, rng = numbers(600, 4)
    _, by_gain = plain_of(frame, 3 * frame["x2"] + 1.5 * frame["x0"] > rng.logistic(size=600), max_columns=2).paths
    assert [np.flatnonzero(columns).tolist() for columns in by_gain.column_sets[2:]] == [[0, 2], [2], []]
    assert 0.2 < by_gain.losses[-1] < np.log(2)


def test_there_is_no_plain_set_where_the_surrogate_knows_more():
    frame, rng = numbers(1500, 3)
    assert plain_of(frame, 6 * frame.prod(axis=1) > rng.logistic(size=1500), 6) is None


def test_the_plain_set_keeps_one_of_two_near_copies_and_drops_noise():
    frame, rng = numbers(600, 8)
    frame["x2"] = frame["x0"] + 0.05 * frame["x2"]
    chosen = plain_of(frame, 2 * frame["x0"] + frame["x1"] > rng.logistic(size=600)).paths[0].best_set(0.005)
    assert np.flatnonzero(chosen).tolist() in ([0, 1], [1, 2])


@pytest.mark.parametrize("spread", [0, 1])
def test_a_category_of_many_levels_must_beat_what_it_gains_by_chance(spread):
    for seed in range(4):
        frame, rng = numbers(1000, 1, seed)
        level = rng.integers(50, size=1000)
        labels = frame["x0"] + spread * rng.normal(size=50)[level] > rng.logistic(size=1000)
        path = plain_of(frame.assign(shop=[f"s{code}" for code in level]), labels).paths[0]
        assert path.best_set(0.0003).tolist() == [True, bool(spread)]


@pytest.mark.parametrize(("slope", "fewest", "most"), [(1.2, 10, 10), (0, 0, 1)], ids=["signal", "noise"])
def test_thirty_positive_rows_show_a_strong_column_and_noise_does_not_pass(slope, fewest, most):
    passed = 0
    for seed in range(10):
        frame, rng = numbers(500, 4, seed)
        risk = slope * frame["x0"] + rng.logistic(size=500)
        context = context_of(frame, risk > risk.quantile(0.94))
        passed += columns_beat_chance(context, context.features, np.ones(4, bool))
    assert fewest <= passed <= most


def test_signal_in_the_rarer_levels_of_a_large_category_is_found():
    rng = np.random.default_rng(0)
    shop = np.r_[rng.integers(16, size=600), rng.integers(16, 116, size=600)]
    labels = rng.random(1200) < np.where(shop < 16, 0.5, 0.1 + 0.8 * (shop % 2))
    context = context_of(pd.DataFrame({"shop": [f"shop {number}" for number in shop]}), labels)
    assert columns_beat_chance(context, context.features, np.ones(1, bool))
