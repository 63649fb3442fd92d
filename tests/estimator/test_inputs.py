"""What goes into and comes out of the estimators: other libraries' frames, names, costs and a numeric target."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

from diwift_dist import DIWIFTClassifier, DIWIFTRegressor, load
from diwift_dist.errors import InputError
from tests.flow_support import BRIEF_FLAGS, diwift, read_json
from tests.model import built
from tests.support import BRIEF

ROWS = built.rows(60).reset_index(drop=True)
LIBRARIES = {"polars": pl.from_pandas, "arrow": pa.table, "batch": pa.record_batch}
COSTS = pd.DataFrame({"column": ["a  b ", "*"], "cost": [2.5, 1], "group": [None, "rest"], "group_cost": [None, 4]})


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a  b ", "noise"])
    frame["kind"] = rng.choice(["x", "y"], rows)
    return frame, 100 + 10 * frame["a  b "] + 8 * (frame["kind"] == "x") + 2 * rng.normal(size=rows)


@pytest.fixture(scope="module")
def regressor():
    return DIWIFTRegressor(price=0.01, costs=COSTS, settings=BRIEF).fit(*table(900))


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_another_librarys_frame_gives_what_pandas_does(convert):
    model, other = built.estimator(built.model()), convert(ROWS)
    expected = model.predict_proba(ROWS)
    np.testing.assert_array_equal(model.predict_proba(other), expected)
    np.testing.assert_array_equal(model.predict_proba(model.transform(other)), expected)
    pd.testing.assert_frame_equal(model.explain(other), model.explain(ROWS))
    pd.testing.assert_series_equal(model.cost(other), model.cost(ROWS))
    collected = model.collect(convert(ROWS[["age"]]), lambda rows, columns: convert(ROWS.loc[rows, columns]))
    np.testing.assert_array_equal(model.predict_proba(collected), expected)


def test_a_lazy_frame_is_refused_by_name():
    with pytest.raises(InputError, match="lazy"):
        built.estimator(built.model()).predict(pl.from_pandas(ROWS).lazy())


@pytest.mark.slow
@pytest.mark.parametrize(("convert", "column"), [(pl.from_pandas, pl.Series), (pa.table, pa.array)])
def test_a_fit_on_another_librarys_frame_gives_the_same_model(regressor, convert, column):
    X, y = table(900)
    fitted = clone(regressor).set_params(costs=convert(COSTS)).fit(convert(X), column(y.to_numpy()))
    assert fitted.model_.digest == regressor.model_.digest
    assert list(fitted.feature_names_in_) == list(X.columns)


@pytest.mark.slow
def test_a_regressor_predicts_numbers_and_intervals_in_the_targets_units(regressor):
    X, y = table(1000, seed=1)
    low, high = regressor.predict_interval(X, coverage=0.8).T
    assert regressor.score(X, y) > 0.85
    assert 0.65 < ((low <= y) & (y <= high)).mean() < 0.93
    assert np.ptp(regressor.predict(X) - regressor.explain(X).sum(axis=1)) < 1e-3
    assert not hasattr(regressor, "predict_proba")
    with pytest.raises(InputError, match="agreement"):
        DIWIFTRegressor(agreement=0.99).fit(X, y)


@pytest.mark.slow
def test_names_stay_as_they_were_spelled(regressor):
    X, _ = table(5)
    assert list(regressor.get_feature_names_out(X.columns)) == list(regressor.select(X)) == list(X.columns)
    assert "a  b " in regressor.predict_one(X.iloc[0]).columns
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        np.testing.assert_array_equal(regressor.predict(X.to_numpy()), regressor.predict(X))


def test_a_model_fitted_on_an_array_warns_of_names():
    saved = {"parameters": {}, "columns": built.NAMES, "named": False}
    with pytest.warns(UserWarning, match="fitted without feature names"):
        DIWIFTClassifier._restore(built.model(), saved).predict(ROWS)


@pytest.mark.slow
def test_every_fitted_attribute_and_parameter_survives_saving(regressor, tmp_path):
    X, _ = table(20)
    regressor.predict_one(X.iloc[0])
    regressor.save(tmp_path)
    fitted = {name: value for name, value in vars(regressor).items() if name.endswith("_") and name != "model_"}
    assert {"facts_", "feature_names_in_"} <= set(fitted)
    for copy in (load(tmp_path), pickle.loads(pickle.dumps(regressor))):
        assert type(copy) is DIWIFTRegressor
        np.testing.assert_equal({name: getattr(copy, name) for name in fitted}, fitted)
        assert copy._resolved_settings() == regressor._resolved_settings()
        np.testing.assert_array_equal(copy.predict_interval(X), regressor.predict_interval(X))
        read = copy.select(X)
        expected = 2.5 * read["a  b "] + read[["noise", "kind"]].sum(axis=1) + 4 * (read["noise"] | read["kind"])
        assert copy.cost(X).tolist() == expected.tolist()


@pytest.mark.slow
def test_the_flags_reach_the_settings_and_predict_writes_each_rows_cost(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = table(300)
    X.assign(y=y > 104).to_csv("table.csv", index=False)
    COSTS.to_csv("costs.csv", index=False)
    limits = ["--costs", "costs.csv", "--max-cost", 8, "--cost-cap", 9, "--increasing", "a b", "--decreasing", "noise"]
    diwift("run", "table.csv", "--target", "y", "--out", "run", "--engine", "local", *limits, *BRIEF_FLAGS)
    selection = read_json(tmp_path / "run" / "config.json")["settings"]["selection"]
    assert (selection["max_cost"], selection["cost_cap"], selection["monotone"]) == (8, 9, {"a b": 1, "noise": -1})
    diwift("predict", "run", "table.csv", "--out", "out.csv", "--no-reasons")
    assert pd.read_csv("out.csv")["cost"].tolist() == load("run").cost(X).tolist()
    assert load("run").cost(X).min() >= 2.5
    with pytest.raises(InputError, match="both --increasing and --decreasing"):
        diwift("run", "table.csv", "--target", "y", "--out", "run", "--increasing", "noise", "--decreasing", "noise")


def test_the_version_is_shown():
    assert diwift("--version")[0].startswith("diwift-dist 0.")
