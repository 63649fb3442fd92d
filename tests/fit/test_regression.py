"""A numeric target through whole fits, stability control and the commands."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from benchmarks.datasets import dataset_from_table
from diwift_dist import DIWIFTRegressor
from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.intervals import set_aside
from diwift_dist.fit.train import train
from diwift_dist.influence.table import cell_influence
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.synthetic import generate
from diwift_dist.tables.rows import in_memory
from tests.flow_support import QUICK_FLAGS, diwift, read_json
from tests.support import MASKS_ONLY, QUICK, recovered


def table_of(rows, seed=0):
    """A skewed count that depends on `a` and `b`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    split = np.resize(["train", "train", "train", "valid", "test"], rows)
    return table.assign(label=rng.poisson(np.exp(1 + 0.7 * table.a - 0.4 * table.b)).astype(float), split=split)


def trained(table, settings):
    return train(dataset_from_table(table, task="regression"), settings, SerialExecutor(), MemoryStages())


@pytest.fixture(scope="module")
def result(quick_settings):
    return trained(table_of(4000), quick_settings)


@pytest.fixture(scope="module")
def fresh(result):
    table = table_of(6000, seed=1)
    return result.fitted.model.encoder.encode(table).cells, table["label"].to_numpy()


def test_the_rows_set_aside_are_a_third_of_the_validation_rows_and_no_fit_sees_them(result):
    data = dataset_from_table(table_of(4000), task="regression")
    seen, aside, whole = (set(in_memory(rows).ids) for rows in (result.data.valid, set_aside(data)[1], data.valid))
    assert (seen | aside, seen & aside, len(aside)) == (whole, set(), 267)
    assert len(result.fitted.model.intervals.scores) == 267


def test_a_skewed_count_is_learned_and_covered(result, fresh):
    (cells, targets), model = fresh, pickle.loads(pickle.dumps(result.fitted.model))
    predictions = model.answers(model.predict_with_mask(cells)[0])
    assert r2_score(targets, predictions) > 0.65
    low, high = model.predict_interval(cells, 0.9).T
    assert np.mean((low <= targets) & (targets <= high)) == pytest.approx(0.9, abs=0.05)
    assert np.mean((high - low)[predictions > 8]) > 1.5 * np.mean((high - low)[predictions < 1.5])


def test_an_interval_holds_its_prediction_is_never_negative_and_survives_saving(result, fresh):
    cells, model = fresh[0][:500], result.fitted.model
    (low, high), predictions = model.predict_interval(cells).T, model.answers(model.predict_with_mask(cells)[0])
    assert ((low >= 0) & (low <= predictions) & (predictions <= high)).all()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_interval(cells[:7]), np.c_[low, high][:7])


def shops(rows, seed):
    """One shop is five times as noisy, one has a long upper tail, and most of a third one's sales are zero."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=rows), "shop": rng.choice(["calm", "noisy", "skewed", "idle"], rows)})
    noise = np.where(X["shop"] == "skewed", 3 * rng.exponential(size=rows), rng.normal(size=rows))
    y = 40 + 3 * X["x"] + noise * np.where(X["shop"] == "noisy", 5, 1)
    return X, y.where((X["shop"] != "idle") | (rng.random(rows) < 0.3), 0)


def test_each_group_that_a_read_column_marks_is_covered_whatever_its_noise():
    model, (X, y) = DIWIFTRegressor(always=["shop"], settings=QUICK).fit(*shops(8000, 0)), shops(12_000, 1)
    (low, high), predictions = model.predict_interval(X).T, model.predict(X)
    assert y.between(low, high).groupby(X["shop"]).mean().tolist() == pytest.approx([0.9] * 4, abs=0.05)
    sides = pd.DataFrame({"below": predictions - low, "above": high - predictions}).groupby(X["shop"]).mean()
    assert sides.loc["skewed", "above"] > 1.5 * sides.loc["skewed", "below"]
    assert np.mean(low[X["shop"] == "idle"] == 0) > 0.98


def test_no_hidden_cell_changes_an_interval(result, fresh):
    cells, model = fresh[0], result.fitted.model
    masks = model.masks(cells)
    assert not masks.all()
    changed = np.where(masks, cells, np.random.default_rng(0).choice(np.float32([np.nan, 1e6, -3]), cells.shape))
    np.testing.assert_array_equal(model.predict_interval(changed), model.predict_interval(cells))


def test_the_targets_unit_and_origin_change_no_mask(result, fresh, quick_settings):
    table = table_of(4000)
    moved = trained(table.assign(label=1000 * table["label"] + 1e9), quick_settings).fitted.model
    cells, model = fresh[0], result.fitted.model
    np.testing.assert_array_equal(moved.masks(cells), model.masks(cells))
    before, after = (one.answers(one.predict_with_mask(cells)[0]) for one in (model, moved))
    np.testing.assert_allclose(np.maximum((after - 1e9) / 1000, 0), before, atol=1e-6)


def test_cells_that_mislead_have_the_most_harmful_influence(quick_settings):
    table = table_of(2000)
    table["c"] = table["c"].where(table["split"] != "train", table["label"] + table["c"])
    settings = quick_settings.updated({"selection.objective": "none", "workers": 2})
    leaky = trained(table, settings)
    influence = np.concatenate([cells for _, cells in cell_influence(leaky.fitted.pretrained, leaky.data, settings)])
    assert influence.mean(0).argmax() == 2
    assert influence.mean(0)[2] > 0


def test_a_tiny_table_keeps_its_validation_rows_and_says_why_it_has_no_intervals(quick_settings):
    tiny = trained(table_of(100), quick_settings.updated({"effort": 0.1}))
    assert len(tiny.data.valid) == 20
    with pytest.raises(InputError, match="too few validation rows"):
        tiny.fitted.model.predict_interval(in_memory(tiny.data.test).cells)


def test_what_is_for_classes_only_says_so_by_name(tmp_path):
    with pytest.raises(InputError, match=r"published objective .* cannot do regression"):
        trained(table_of(100), Settings().updated({"selection.objective": "paper"}))
    with pytest.raises(InputError, match=r"Biased RFE .* cannot do --task regression"):
        diwift("stability", "table.csv", "--target=label", "--task=regression", "--method=rfe", "--out", tmp_path)


@pytest.mark.slow
def test_the_defaults_find_each_rows_true_columns():
    known = generate("regression", rows=20_000)
    tpr, fdr = recovered(trained(known.table, Settings().updated(MASKS_ONLY)).fitted.model, known)
    assert tpr > 97
    assert fdr < 5


@pytest.mark.slow
@pytest.mark.usefixtures("short_teacher")
def test_a_run_with_bootstraps_is_carried_on_and_writes_intervals(tmp_path):
    table_of(1500).to_csv(tmp_path / "table.csv", index=False)
    run = ["run", tmp_path / "table.csv", "--target=label", "--task=regression", "--split-column=split"]
    run += ["--engine=local", *QUICK_FLAGS]
    diwift(*run, "--bootstraps", 2, "--out", tmp_path / "first")
    assert read_json(tmp_path / "first" / "metrics.json")["stability"]["out_of_bag"]["r2"]["mean"] > 0.5
    diwift(*run, "--previous", tmp_path / "first", "--out", tmp_path / "second")
    metrics = read_json(tmp_path / "second" / "metrics.json")
    assert metrics["test"]["r2"] > 0.5
    assert metrics["stability"]["penalty"]["held"]
    new = table_of(1500, seed=1)  # intervals cover more of the rows that the model trained on
    new.to_csv(tmp_path / "new.csv", index=False)
    diwift("predict", tmp_path / "second", tmp_path / "new.csv", "--interval", 0.8, "--out", tmp_path / "out.csv")
    scores = pd.read_csv(tmp_path / "out.csv")
    assert new["label"].between(scores["lower"], scores["upper"]).mean() == pytest.approx(0.8, abs=0.1)
