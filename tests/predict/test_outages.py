from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from diwift_dist import DIWIFTClassifier, load
from diwift_dist.costs.cost_table import match_costs, read_costs
from diwift_dist.costs.payoff import ErrorCost, Payoff
from diwift_dist.distributed.ray_data import BatchScorer
from diwift_dist.errors import FetchError, InputError
from diwift_dist.estimator.review import labelled_rows
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit import fallbacks
from diwift_dist.fit.fallbacks import fallback_jobs, fit_fallbacks
from diwift_dist.fit.outage_calibration import with_outage_calibrations
from diwift_dist.model.fallbacks import Fallback, Fallbacks
from diwift_dist.model.saved import NO_RECORD
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.production.candidate import Incumbent, Promoted
from diwift_dist.production.gates import Gates, judge
from diwift_dist.production.service import Question, answer
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.frames import dataset_from_frames
from tests.flow_support import diwift
from tests.model import built

VENDORS = {"score": "bureau", "late": "bureau", "bills": "telco", "balance": "bank"}
COSTS = pd.DataFrame(
    [("age", 0, None, None), *((name, 0, group, 2) for name, group in VENDORS.items())],
    columns=["column", "cost", "group", "group_cost"],
)


def table(count, seed):
    """The telco's column is a noisier copy of the bureau's score."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(count, 5)), columns=["age", *VENDORS])
    X["bills"] = X["score"] + 0.6 * X["bills"]
    return X, 2 * X["score"] + X["late"] + X["age"] + X["balance"] - 1.5 > rng.logistic(size=count)


@pytest.fixture(scope="module")
def fitted():
    return DIWIFTClassifier(costs=COSTS, cost_cap=4, settings={"effort": 0.15}).fit(*table(1500, 0))


@pytest.fixture
def routed():
    return built.estimator(replace(built.model(), fallbacks=Fallbacks()))


class Vendors:
    def __init__(self, rows, down):
        self.rows, self.down, self.calls = rows, down, Counter()

    def __call__(self, *asked):
        *index, columns = asked
        self.calls.update({VENDORS.get(name, name) for name in columns})
        if any(VENDORS.get(name) in self.down for name in columns):
            raise TimeoutError
        return self.rows.loc[index[0], columns] if index else self.rows.iloc[0][columns].to_dict()


@pytest.mark.slow
def test_a_fallback_buys_a_substitute_and_stays_calibrated(fitted, tmp_path):
    X, y = table(3000, 1)
    assert fitted.select(X, unavailable="bureau")["bills"].mean() > max(0.8, fitted.select(X)["bills"].mean())
    assert fitted.cost(X, unavailable="bureau").max() <= 4
    for down in (["bureau"], ["bank"], ["bureau", "telco"], ["Bank", "score"]):
        assert fitted.predict_proba(X, down)[:, 1].mean() == pytest.approx(y.mean(), abs=0.03)
    fitted.save(tmp_path)
    without = X.drop(columns=["score", "late"])
    assert np.array_equal(load(tmp_path).predict_proba(without, ["bureau"]), fitted.predict_proba(X, ["bureau"]))
    assert set(fitted.reasons(without.head(50), unavailable="bureau")["unavailable"]) == {"bureau"}
    outages = fitted.report(X, y, tmp_path / "report.html")["outages"]
    assert {one["vendor"] for one in outages} >= {None, "bureau", "bank"}
    assert "If a vendor is down" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("down", [["bureau"], ["bank"], ["bureau", "telco"]])
def test_a_row_falls_back_calls_each_vendor_once_and_keeps_its_cap(fitted, down, monkeypatch):
    X = table(20, 2)[0]
    with pytest.raises(FetchError):
        fitted.predict_one(X.iloc[0][["age"]], Vendors(X, down))
    monkeypatch.setattr(fitted, "on_fetch_error", "fall_back")
    found = fitted.predict_one(X.iloc[0][["age"]], vendors := Vendors(X, down))
    assert found.unavailable == down
    assert max(vendors.calls.values()) == 1
    assert found.cost == sum(found.fees.values()) == 2 * len(set(vendors.calls) - set(down)) <= 4
    assert list(found.probabilities.values()) == fitted.predict_proba(X.head(1), down)[0].tolist()
    assert found.model_id == fitted.model_.model_id
    collected = fitted.collect(X[["age"]], Vendors(X, down))
    assert collected.attrs["unavailable"] == down
    each = [fitted.predict_one(X.loc[key, ["age"]], Vendors(X.loc[[key]], down)) for key in X.index]
    assert fitted.predict_proba(collected).tolist() == [list(one.probabilities.values()) for one in each]
    assert fitted.cost(collected).tolist() == [one.cost for one in each]
    assert fitted.cost(collected).max() <= 4


@pytest.mark.parametrize(("down", "columns"), [("bureau", ["debts", "branch"]), ("age", ["age"]), ("PLAN", ["plan"])])
def test_junk_in_what_is_down_changes_nothing(routed, down, columns):
    rows = built.rows(200)
    junk = rows.assign(**dict.fromkeys(columns, "n/a 7"))
    assert routed.select(rows)[columns].any(axis=None)
    assert not routed.select(junk, down)[columns].any(axis=None)
    assert np.array_equal(routed.predict_proba(junk, down), routed.predict_proba(rows, down))
    assert routed.cost(junk, down).max() <= routed.model_.calls.route_costs.max()
    row = junk.iloc[0]
    found = routed.predict_one({}, lambda asked: row[asked].to_dict(), unavailable=[down])
    assert found.prediction == routed.predict(rows.head(1), [down])[0]
    assert found.unavailable == [down.lower()]


def test_the_command_needs_no_column_that_is_down(routed, tmp_path):
    rows = built.rows(30)
    routed.save(tmp_path / "model")
    rows.drop(columns=["debts", "branch"]).to_parquet(tmp_path / "rows.parquet", index=False)
    diwift(
        "predict",
        tmp_path / "model",
        tmp_path / "rows.parquet",
        "--unavailable",
        "bureau",
        "--out",
        tmp_path / "out.csv",
    )
    out = pd.read_csv(tmp_path / "out.csv")
    assert out["prediction"].tolist() == routed.predict(rows, ["bureau"]).tolist()
    assert set(out["unavailable"]) == {"bureau"}


def test_what_cannot_be_decided_is_refused_with_its_cause(routed):
    with pytest.raises(InputError, match="'burau' is given as unavailable"):
        routed.predict(built.rows(3), ["burau"])
    with pytest.raises(InputError, match="on_fetch_error"):
        routed.set_params(on_fetch_error="skip").predict_one({})
    saved = Path(__file__).parents[1] / "released" / "saved"
    old = load(saved / "binary")
    with pytest.raises(InputError, match="refit it"):
        old.predict(pd.read_csv(saved / "rows.csv"), old.model_.needed_columns[:1])


def test_flags_costs_of_errors_and_ray_batches_need_no_column_that_is_down(routed):
    routed.model_ = replace(routed.model_, payoff=Payoff(0, ErrorCost(3), ErrorCost(3)))
    rows = built.rows(30).drop(columns=["debts", "branch"])
    decided, read = routed.predict(rows, "bureau"), routed.select(rows, "bureau")[rows.columns]
    assert routed.error_cost(rows, ["bad"] * 30, "bureau").tolist() == (3 * (decided != "bad")).tolist()
    assert routed.input_flags(rows, "bureau")["missing"].map(len).tolist() == (read & rows.isna()).sum(axis=1).tolist()
    assert not routed.exploration_cost(rows, "bureau").any()
    scored = BatchScorer.of(routed, unavailable="bureau").score(pa.Table.from_pandas(rows))
    assert scored["prediction"].to_pylist() == decided.tolist()


def reading(*names):
    return Tree.leaf(np.isin(built.NAMES, names))


@pytest.fixture
def forked():
    """The young buy the club's column. The others buy the bank's and then, if it is high, the bureau's.

    The bureau's fallback buys the registry's, and reads another of the bank's columns.
    """
    income, groups = built.NAMES[2], {"plan": "club", "debts": "bureau", "owner": "registry", "joined": "bank"}
    prices = [{"column": name, "cost": 0, "group": group, "group_cost": 2} for name, group in groups.items()]
    prices += [{"column": income, "cost": 0, "group": "bank", "group_cost": 2}, {"column": "*", "cost": 0}]
    older = Tree.branch(ThresholdSplit(2, 0.0), reading(), reading("debts"))
    usual = replace(built.model(), selector=Tree.branch(ThresholdSplit(0, 0.0), reading("plan"), older))
    costs = match_costs(read_costs(pd.DataFrame(prices)), built.NAMES)
    selector = Tree.branch(ThresholdSplit(0, 1.0), reading("owner"), reading("joined"))
    fallback = Fallback(costs.group_names.index("bureau"), selector, built.model(seed=1).predictor, 0.5, NO_RECORD)
    model = built.estimator(replace(usual, costs=costs, fallbacks=Fallbacks((fallback,))))
    return model.set_params(on_fetch_error="fall_back"), groups | {income: "bank"}


@pytest.mark.parametrize("explore", [0, 0.5])
def test_collect_reroutes_only_the_rows_that_need_what_failed_and_bills_their_calls(forked, explore, tmp_path):
    (model, vendors), rows, calls = forked, built.rows(40), Counter()
    model.set_params(explore=explore)

    def fetch(index, columns):
        if "debts" in columns:
            raise TimeoutError
        calls.update((key, vendor) for key in index for vendor in {vendors.get(name) for name in columns} - {None})
        return rows.loc[index, columns]

    model.collect(rows[["age"]], fetch).to_parquet(tmp_path / "log.parquet")
    log, rerouted = pd.read_parquet(tmp_path / "log.parquet"), model.select(rows)["debts"]
    assert max(calls.values()) == 1
    assert 0 < rerouted.mean() < 1
    assert log["diwift_unavailable"].tolist() == np.where(rerouted, '["bureau"]', "").tolist()
    invoices = [2 * sum(key == label for key, _ in calls) for label in rows.index]
    assert (model.cost(log) + model.exploration_cost(log)).tolist() == invoices
    assert model.cost(log).max() == 4

    def alone(key):
        return model.predict_one(rows.loc[key, ["age"]], lambda columns: fetch([key], columns).loc[key], key=key)

    each = list(map(alone, rows.index))
    for unavailable in (None, "bureau"):
        assert model.predict_proba(log, unavailable).tolist() == [list(one.probabilities.values()) for one in each]
    assert model.fees(log).to_dict("records") == [one.fees for one in each]
    assert model.exploration_cost(log).tolist() == [one.exploration_cost for one in each]
    assert model.predict(pd.DataFrame([one.record for one in each])).tolist() == [one.prediction for one in each]
    reasons = model.reasons(log, adverse="bad")
    assert reasons["unavailable"].tolist() == np.where(rerouted[reasons.index], "bureau", "").tolist()


def test_the_service_bills_a_row_that_it_rerouted_midway_but_not_one_that_came_whole(forked):
    model, row = forked[0], {"age": 45, built.NAMES[2]: 50_000, "joined": "2024-03-01", "owner": True}
    midway = answer(model.scorer().rows, Question(known=row, unavailable=["bureau"]))
    assert (midway["columns"], midway["cost"], midway["fees"]["bank"]) == (["age", "owner"], 4, 2)
    assert answer(model.scorer().rows, Question(known=row | {"plan": "basic"}, unavailable=["bureau"]))["cost"] == 2


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_mean_prediction_holds_with_any_vendors_cut_out(task, tmp_path):
    plain = replace(built.model(task, hidden=4), fallbacks=Fallbacks())
    rows, cells = built.rows(600), plain.encoder.encode(built.rows(600)).cells
    source = labelled_rows(plain, cells, plain.answers(plain.predict_with_mask(cells)[0]), None)
    built.estimator(with_outage_calibrations(plain, Dataset(plain.encoder, source, source, None, ""), 0)).save(tmp_path)

    def largest_shift(model):
        predict = model.predict if task == "regression" else model.predict_proba
        outages = ["bureau"], ["plan", "owner"], ["bureau", *built.NAMES[1:3], "joined", "owner"]
        return max(np.abs(predict(rows, down).mean(0) - predict(rows).mean(0)).max() for down in outages)

    assert largest_shift(load(tmp_path)) < largest_shift(built.estimator(plain)) / 20


@pytest.mark.slow
def test_a_gate_holds_back_a_model_whose_fallback_is_worse(fitted):
    (X, y), model = table(3000, 3), fitted.model_
    cells = model.encoder.encode(X).cells
    rows = labelled_rows(model, cells, y)
    data = Dataset(model.encoder, rows, rows, rows, "")
    baseline = judge("first", model, data, None, Gates(), by_time=False).baseline
    incumbent = Incumbent(Promoted("first", model, baseline), baseline.own)
    bare = replace(model, fallbacks=replace(model.fallbacks, fitted=()))
    assert judge("same", model, data, incumbent, Gates(), by_time=False).reasons == []
    (reason,) = judge("bare", bare, data, incumbent, Gates(), by_time=False).reasons
    assert reason.startswith("While 'bureau' is down: AUC")


@pytest.mark.slow
def test_only_a_vendor_that_is_missed_gets_a_fallback_and_that_is_drawn_to_the_previous_one(fitted, brief_settings):
    data, previous = dataset_from_frames(*table(1500, 0)), fitted.model_
    prices = COSTS.astype(object).where(COSTS.notna(), None).to_dict("records")
    settings = brief_settings.updated({"selection.costs": prices, "selection.fallbacks": 3, "stability.alpha": 3})
    every_cell = replace(previous, selector=Tree.leaf(np.ones(5, bool)))  # its predictor makes nothing of the telco's
    jobs = fallback_jobs(every_cell, data, settings, MemoryStages(), previous, None)
    assert [previous.costs.group_names[job.group] for job in jobs] == ["bureau", "bank"]
    (fallback,) = fit_fallbacks(jobs[:1], SerialExecutor())
    assert jobs[0].prior.previous.selector is previous.fallbacks.fitted[0].selector
    assert fallback.selector.needed.tolist() == jobs[0].prior.previous.selector.needed.tolist()


@pytest.mark.parametrize(("cap", "left"), [(None, None), (9, 8)])
def test_a_fallback_does_without_the_priced_cells_that_an_earlier_call_may_have_left_out(
    cap, left, brief_settings, monkeypatch
):
    """Every row that calls the bureau has called the bank for its income, and only some for the day of joining."""
    income, data = built.NAMES[2], dataset_from_frames(built.rows(40), np.arange(40) % 2)
    groups = {"debts": ("bureau", 1), income: ("bank", 4), "joined": ("bank", 4)}
    prices = [{"column": name, "cost": 1, "group": group, "group_cost": fee} for name, (group, fee) in groups.items()]
    prices.append({"column": "*", "cost": 0})
    tree = Tree.branch(ThresholdSplit(0, 0.0), reading(income, "debts"), reading(income, "joined", "debts"))
    model = replace(built.model(), selector=tree, costs=match_costs(read_costs(pd.DataFrame(prices)), built.NAMES))
    monkeypatch.setattr(fallbacks, "missed_vendors", lambda *_: [model.costs.group_names.index("bureau")])
    settings = brief_settings.updated({"selection": {"costs": prices, "cost_cap": cap, "fallbacks": 1}})
    (job,) = fallback_jobs(model, data, settings, MemoryStages(), None, None)
    assert {built.NAMES[at] for at in job.without} == {"debts", "joined"}
    assert (job.settings.selection.cost_cap, job.settings.selection.always) == (left, (income,) * bool(cap))
