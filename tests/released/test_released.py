"""saved/ holds what version 0.1.0 wrote, and what its models answered then. Never rewrite those files."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from diwift_dist import load
from tests.flow_support import BRIEF_FLAGS, diwift

SAVED = Path(__file__).with_name("saved")
NEURAL = Path(__file__).parents[1] / "runs" / "format-1"
EARLIER, CURRENT = sorted(run.name for run in (SAVED / "home" / "runs").iterdir())


def assert_answers_as_released(model, name):
    expected, rows = json.loads((SAVED / f"{name}.json").read_text()), pd.read_csv(SAVED / "rows.csv")
    parameters = json.loads(json.dumps(model.get_params()))
    assert {key: parameters[key] for key in expected["parameters"]} == expected["parameters"]
    assert model.classes_.tolist() == expected["classes"]
    assert model.feature_names_in_.tolist() == expected["columns"]
    for attribute in ("threshold", "routing_columns", "needed_columns"):
        assert getattr(model.model_, attribute) == expected[attribute]
    assert model.predict(rows).tolist() == expected["predictions"]
    assert model.select(rows).to_numpy(int).tolist() == expected["masks"]
    np.testing.assert_allclose(model.predict_proba(rows), expected["probabilities"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(model.explain(rows), expected["shares"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["binary", "multiclass", "parameters", "home"])
def test_a_saved_model_answers_as_it_did(name):
    assert_answers_as_released(load(SAVED / name), name)


@pytest.mark.parametrize("name", ["multiclass", "parameters"])
def test_a_saved_model_answers_as_it_did_after_being_saved_again(name, tmp_path):
    load(SAVED / name).save(tmp_path)
    assert_answers_as_released(load(tmp_path), name)


def test_a_pickle_answers_as_it_did(tmp_path):
    model = pickle.loads((SAVED / "pickled.pickle").read_bytes())
    assert_answers_as_released(model, "pickled")
    assert model.facts_["valid"]["columns_per_row"] <= 3.5
    assert list(model.model_.encoder.set_aside) == ["id"]
    assert_answers_as_released(pickle.loads(pickle.dumps(model)), "pickled")
    model.save(tmp_path)
    assert_answers_as_released(load(tmp_path), "pickled")


@pytest.mark.parametrize("name", ["mlp", "attention", "published"])
def test_a_pickle_with_a_neural_selector_answers_as_it_did(name):
    model = pickle.loads((SAVED / f"{name}.pickle").read_bytes())
    rows, expected = pd.read_csv(NEURAL / "rows.csv"), pd.read_csv(NEURAL / f"{name}.csv")
    assert np.array_equal(model.select(rows), expected[rows.columns])
    np.testing.assert_allclose(model.predict_proba(rows), expected[["p_leaves", "p_stays"]], atol=1e-5, rtol=0)


@pytest.mark.parametrize("folder", ["home", f"home/runs/{CURRENT}"])
def test_the_predict_command_writes_what_it_did(folder, tmp_path):
    diwift("predict", SAVED / folder, SAVED / "rows.csv", "--out", tmp_path / "found.csv")
    expected = pd.read_csv(SAVED / "predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "found.csv")[expected.columns], expected, atol=1e-5)


def test_a_home_gives_its_influence(tmp_path):
    home = shutil.copytree(SAVED / "home", tmp_path / "home")
    diwift("influence", home, "--out", tmp_path / "found.csv")
    expected = pd.read_csv(SAVED / "influence.csv", index_col="row")
    found = pd.read_csv(tmp_path / "found.csv", index_col="row").head(len(expected))
    assert (list(found.index), list(found.columns)) == (list(expected.index), list(expected.columns))
    # The solve is stochastic, and a later release may improve it.
    assert np.corrcoef(found.to_numpy().ravel(), expected.to_numpy().ravel())[0, 1] > 0.9


def test_a_home_lists_its_runs_and_rolls_back(tmp_path):
    home = shutil.copytree(SAVED / "home", tmp_path / "home")
    earlier, current = (line.split() for line in diwift("history", home)[0].splitlines())
    assert (earlier[:2], current[:3]) == ([EARLIER, "promoted"], ["current", CURRENT, "promoted"])
    diwift("rollback", home)
    assert_answers_as_released(load(home), "home-earlier")


@pytest.mark.slow
@pytest.mark.parametrize("previous", ["home", "parameters"])
@pytest.mark.usefixtures("short_teacher")
def test_a_new_run_starts_from_a_saved_one(previous, tmp_path):
    flags = ["--target", "status", "--engine", "local", *BRIEF_FLAGS, "--set=network.hidden=8"]
    diwift("run", SAVED / "customers.csv", "--out", tmp_path, "--previous", SAVED / previous, *flags)
    compared = json.loads((tmp_path / "metrics.json").read_text())["stability"]["previous"]
    read_before = {entry["column"] for entry in compared["columns"] if entry["before"]}
    assert read_before == set(load(SAVED / previous).model_.needed_columns)
