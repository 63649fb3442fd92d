from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from diwift_dist import DIWIFTClassifier, load
from diwift_dist.costs.payoff import ErrorCost, Payoff
from diwift_dist.distributed.ray_data import BatchScorer
from diwift_dist.errors import FetchError, InputError
from diwift_dist.model.fallbacks import Fallbacks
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
        assert fitted.predict_proba(X, down)[:, 1].mean() == pytest.approx(y.mean(), abs=0.05)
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
    assert np.array_equal(fitted.predict_proba(collected, down), fitted.predict_proba(X, down))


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
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].tolist() == routed.predict(rows, ["bureau"]).tolist()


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
