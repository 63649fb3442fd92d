"""0.2.1/ holds what that version wrote, and what its models answered then. Never rewrite those files.

`binary` has costs, a direction, a threshold and a named positive class. `multiclass` routes by a scorecard. The run
folders lack their reports, logs and later stages, and their paths were made relative.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from diwift_dist import load
from tests.flow_support import BRIEF_FLAGS, diwift

SAVED = Path(__file__).with_name("0.2.1")
PICKLED = ["binary", "multiclass", "regression", "neural", "paper"]
EARLIER, CURRENT = sorted(run.name for run in (SAVED / "home" / "runs").iterdir())


def assert_answers_as_released(model, name):
    expected, rows = json.loads((SAVED / f"{name}.json").read_text()), pd.read_csv(SAVED / "rows.csv")
    assert model.feature_names_in_.tolist() == expected["columns"]
    for attribute in ("threshold", "routing_columns", "needed_columns"):
        assert getattr(model.model_, attribute) == expected[attribute]
    assert model.select(rows).to_numpy(int).tolist() == expected["masks"]
    assert model.cost(rows).tolist() == expected["costs"]
    if "classes" in expected:
        assert model.classes_.tolist() == expected["classes"]
        assert model.predict(rows).tolist() == expected["predictions"]
        np.testing.assert_allclose(model.predict_proba(rows), expected["probabilities"], atol=1e-5, rtol=0)
        np.testing.assert_allclose(model.explain(rows), expected["shares"], atol=1e-5, rtol=0)
    else:
        tolerance = {"atol": 1e-5 * np.std(expected["predictions"]), "rtol": 0}
        np.testing.assert_allclose(model.predict(rows), expected["predictions"], **tolerance)
        np.testing.assert_allclose(model.predict_interval(rows), expected["intervals"], **tolerance)
        np.testing.assert_allclose(model.explain(rows), expected["shares"], **tolerance)


@pytest.mark.parametrize("name", [*PICKLED, "agreement", "run", "home"])
def test_a_saved_model_answers_as_it_did_and_again_after_another_save(name, tmp_path):
    assert_answers_as_released(model := load(SAVED / name), name)
    model.save(tmp_path)
    assert_answers_as_released(load(tmp_path), name)


@pytest.mark.parametrize("name", PICKLED)
def test_a_pickle_answers_as_it_did_and_again_after_another_pickling(name):
    assert_answers_as_released(model := pickle.loads((SAVED / f"{name}.pickle").read_bytes()), name)
    assert_answers_as_released(pickle.loads(pickle.dumps(model)), name)


@pytest.mark.parametrize("name", PICKLED)
def test_an_estimator_keeps_its_parameters(name):
    expected = json.loads((SAVED / f"{name}.json").read_text())["parameters"]
    for model in (load(SAVED / name), pickle.loads((SAVED / f"{name}.pickle").read_bytes())):
        parameters = json.loads(json.dumps(model.get_params()))
        assert {key: parameters[key] for key in expected} == expected


def test_a_pickled_feature_eliminator_keeps_the_columns_that_it_did():
    rfe, expected = pickle.loads((SAVED / "rfe.pickle").read_bytes()), json.loads((SAVED / "rfe.json").read_text())
    rows = pd.read_csv(SAVED / "loans.csv")[expected["columns"]]
    assert (rfe.ranking_.tolist(), rfe.beta_.tolist()) == (expected["ranking"], expected["beta"])
    assert rfe.get_params()["shape"] == 2
    assert np.array_equal(rfe.transform(rows), rows[expected["kept"]])


@pytest.mark.parametrize("folder", ["run", "home"])
def test_the_predict_command_writes_what_it_did(folder, tmp_path):
    diwift("predict", SAVED / folder, SAVED / "rows.csv", "--out", tmp_path / "found.csv")
    expected = pd.read_csv(SAVED / f"{folder}-predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "found.csv")[expected.columns], expected, atol=1e-5)


def test_a_home_lists_its_runs_and_its_log_and_rolls_back(tmp_path):
    home = shutil.copytree(SAVED / "home", tmp_path / "home")
    earlier, current, *log = diwift("history", home)[0].splitlines()
    assert (earlier.split()[:2], current.split()[:3]) == ([EARLIER, "promoted"], ["current", CURRENT, "promoted"])
    assert f"promoted {CURRENT} in place of {EARLIER}" in log[-1]
    diwift("rollback", home)
    assert_answers_as_released(load(home), "home-earlier")


def test_a_run_folder_gives_the_influence_of_its_training_rows(tmp_path):
    run = shutil.copytree(SAVED / "run", tmp_path / "run")
    diwift("influence", run, "--out", tmp_path / "found.csv")
    found = pd.read_csv(tmp_path / "found.csv")
    assert len(found) == len(pd.read_parquet(next(run.glob("stages/ingest-*/train-*"))))
    assert found["late"].abs().sum() > 0


@pytest.mark.slow
@pytest.mark.parametrize("previous", ["home", "run", "binary"])
@pytest.mark.usefixtures("short_teacher")
def test_a_new_run_starts_from_a_saved_one(previous, tmp_path):
    flags = ["--target", "status", "--engine", "local", *BRIEF_FLAGS, "--set=network.hidden=8"]
    diwift("run", SAVED / "loans.csv", "--out", tmp_path, "--previous", SAVED / previous, *flags)
    compared = json.loads((tmp_path / "metrics.json").read_text())["stability"]["previous"]
    read_before = {entry["column"] for entry in compared["columns"] if entry["before"]}
    assert read_before == set(load(SAVED / previous).model_.needed_columns)
