"""Whole fits under the profit objective."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit

from diwift_dist import DIWIFTClassifier, DIWIFTRegressor, load
from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import with_cost_rows
from diwift_dist.costs.payoff import Payoff
from diwift_dist.errors import InputError
from diwift_dist.evaluation.metrics import model_score
from diwift_dist.evaluation.rivals import fit_rivals
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.tuning import search_space
from diwift_dist.model.tree import Tree
from diwift_dist.production.candidate import Incumbent, Promoted
from diwift_dist.production.gates import Gates, judge
from diwift_dist.report.pays import answer
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.run import run_stages
from diwift_dist.runs.tracking import ingested
from diwift_dist.storage import Location
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.rows import in_memory
from tests.model.test_export import run_sql
from tests.support import BRIEF
from tests.tables.test_logs import logged

COSTS = pd.DataFrame(
    [("*", 0, None, None), ("late", 0, "bureau", 8), ("debts", 0, "bureau", 8), ("noise", 0, "broker", 8)],
    columns=["column", "cost", "group", "group_cost"],
)
PROFIT = {"objective": "profit", "costs": COSTS, "positive": "bad", "settings": BRIEF | {"selection.steps": 40}}
PROFIT |= {"false_negative_cost": "0.5*loan", "false_positive_cost": 50}


def loans(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)).round(2), columns=["score", "late", "debts", "noise"])
    X["loan"] = (10 ** rng.uniform(1, 3, rows)).round()
    return X, np.where(rng.random(rows) < expit(2 * X["score"] + 2 * X["late"] + X["debts"] - 1), "bad", "good")


(X, y), (NEW, NEW_Y) = loans(1500, 0), loans(2000, 1)


@pytest.fixture(scope="module")
def model():
    return DIWIFTClassifier(**PROFIT).fit(X, y)


def total_cost(model):
    return (model.error_cost(NEW, NEW_Y) + model.cost(NEW)).mean()


def test_it_beats_the_true_models_that_buy_nothing_or_the_bureau_for_all(model):
    def errors(log_odds):
        refused = expit(log_odds) >= 50 / (50 + NEW["loan"] / 2)
        return np.where(NEW_Y == "bad", ~refused * NEW["loan"] / 2, refused * 50).mean()

    nothing, bureau = (
        errors(0.6 * (2 * NEW["score"] - 1)),
        errors(2 * NEW["score"] + 2 * NEW["late"] + NEW["debts"] - 1),
    )
    assert total_cost(model) < min(nothing, bureau + 8)
    read = model.select(NEW)
    assert read[["score", "loan"]].all(axis=None)
    assert read["late"].equals(read["debts"])
    assert 0.1 < read["late"].mean() < 0.8
    assert read["noise"].mean() < 0.02


def test_cells_that_are_not_bought_change_nothing(model, tmp_path):
    model.save(tmp_path / "model")
    read, again = model.select(NEW), load(tmp_path / "model")
    changed = NEW.where(read, NEW.iloc[::-1].to_numpy())
    assert again.model_.objective == "profit"
    assert again.select(changed).equals(read)
    np.testing.assert_array_equal(again.predict_proba(changed), model.predict_proba(NEW))
    np.testing.assert_array_equal(again.predict(changed), model.predict(NEW))


def test_the_exports_follow_the_stake_and_refer_a_row_without_one(model, tmp_path):
    rows = NEW.head(200).copy()
    rows.loc[:2, "loan"] = [np.nan, -1, 0]
    expected = model.predict(rows).tolist()
    assert expected[:3] == [None, None, "good"]
    scored = run_sql("sqlite", model, rows, tmp_path)
    assert scored["prediction"].fillna("none").tolist() == [each or "none" for each in expected]
    assert scored["referred"].tolist() == [each is None for each in expected]
    model.export(tmp_path / "model.onnx", "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    inputs = {entry.name: rows[[entry.name]].to_numpy() for entry in session.get_inputs()}
    probabilities, thresholds = session.run(["probabilities", "threshold"], inputs)
    assert json.loads(session.get_modelmeta().custom_metadata_map["threshold"]) == "by row"
    assert np.isnan(probabilities[:2]).all()
    assert model.classes_[(probabilities[2:, 1] >= thresholds[2:, 0]).astype(int)].tolist() == expected[2:]


def test_tuning_and_the_gates_judge_by_errors_plus_fees(model):
    data = dataset_from_frames(X, y, X_test=NEW, y_test=NEW_Y)
    ours = model.model_
    constant = min(50 * np.mean(NEW_Y == "good"), np.mean((NEW_Y == "bad") * NEW["loan"] / 2))
    assert model_score(ours, data.test.shard(0), 1.0).value == pytest.approx(total_cost(model) / constant, 1e-5)

    def failures(new, current):
        baseline = judge("first", current, data, None, Gates(), by_time=False).baseline
        incumbent = Incumbent(Promoted("first", current, baseline), baseline.own)
        found = judge("second", new, data, incumbent, Gates(min_stability=-1), by_time=False).failures
        return [gate for gate, sentences in found.items() if sentences]

    unmeasured = replace(ours.review, route_rows=(), route_scores=())
    spendthrift = replace(ours, selector=Tree.leaf(ours.selector.needed), review=unmeasured)  # its AUC is higher
    assert failures(ours, spendthrift) == []
    assert failures(spendthrift, ours) == ["profit"]
    space = search_space(Settings().updated({"selection.objective": "profit"}))
    assert "selection.depth" in space
    assert "selection.price" not in space


def test_buying_nothing_has_the_same_predictor_and_what_every_row_must_read(tmp_path):
    X.assign(label=y).to_parquet(tmp_path / "loans.parquet")
    COSTS.assign(group_cost=COSTS["group_cost"] * 1000).to_csv(tmp_path / "costs.csv", index=False)
    options = {"data.tables": [str(tmp_path / "loans.parquet")], "data.target": "label", "review.challenger": False}
    options |= {"selection.objective": "profit", "selection.costs": str(tmp_path / "costs.csv")}
    options |= {"selection.always": ["noise"], "decision.positive": "bad"}
    options |= {f"decision.{name}": PROFIT[name] for name in ("false_negative_cost", "false_positive_cost")}
    settings = Settings().updated(PROFIT["settings"] | options)
    with RunFolder.open(Location.of(tmp_path / "run")) as folder:
        metrics = run_stages(settings, folder, SerialExecutor())
        data = ingested(settings, folder.stages, SerialExecutor())
        nothing = fit_rivals(data, with_cost_rows(settings), SerialExecutor(), folder.stages).free_columns
    rows = in_memory(data.test)
    chances = nothing.predict_with_mask(rows.cells)[0][:, 1]
    payoff = Payoff.of(settings.decision, data.encoder)
    errors = payoff.error_costs(rows.cells, rows.labels, chances >= payoff.thresholds(rows.cells))
    assert nothing.needed_columns == ["score", "noise", "loan"]
    assert metrics["money"]["policies"]["buy_nothing"]["errors"] == pytest.approx(errors.mean())
    assert answer(metrics).startswith("The model buys only what it must always read")


def test_a_retrain_keeps_the_previous_policy_and_a_direction_holds(model, tmp_path):
    model.save(tmp_path / "model")
    settings = PROFIT["settings"] | {"stability.previous": str(tmp_path / "model")}
    again = DIWIFTClassifier(**PROFIT | {"settings": settings}, monotone={"debts": 1}).fit(*loans(1500, 2))
    assert (again.select(NEW) == model.select(NEW)).all(axis=1).mean() > 0.95
    assert "debts" not in again.model_.routing_columns
    assert (again.predict_proba(NEW.assign(debts=NEW["debts"] + 1))[:, 0] >= again.predict_proba(NEW)[:, 0]).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"costs": None}, "needs the fees"),
        ({"false_positive_cost": None}, "costs of both errors"),
        ({"max_columns": 3}, "takes no max_columns"),
        ({"agreement": 0.9}, "takes no agreement"),
    ],
)
def test_what_it_cannot_weigh_or_keep_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        DIWIFTClassifier(**PROFIT | change).fit(X, y)


def test_regression_is_refused():
    with pytest.raises(InputError, match="two classes"):
        DIWIFTRegressor(objective="profit", costs=COSTS).fit(X, X["score"])


def test_another_objective_with_fees_and_costs_of_errors_points_to_it(model):
    other = DIWIFTClassifier(**PROFIT | {"objective": "none", "settings": BRIEF}).fit(X.head(200), y[:200])
    assert ["--objective profit" in " ".join(each.facts_["notices"]) for each in (other, model)] == [True, False]


def test_an_outage_that_leaves_nothing_to_buy_reads_nothing():
    columns = ["late", "debts", "noise"]
    log = logged(X[columns], pd.DataFrame({"noise": True}, X.index), 0)
    costs = COSTS[COSTS["column"].isin(columns)]
    changes = {"costs": costs, "false_negative_cost": 100, "settings": BRIEF | {"selection.fallbacks": 1}}
    model = DIWIFTClassifier(**PROFIT | changes).fit(log, y)
    assert model.select(log).any(axis=None)
    assert not model.select(log, unavailable=COSTS.set_index("column").at["late", "group"]).any(axis=None)
