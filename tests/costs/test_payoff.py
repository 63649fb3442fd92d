import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from diwift_dist import DIWIFTClassifier, load
from diwift_dist.config import Settings
from diwift_dist.costs.payoff import Payoff
from diwift_dist.errors import InputError
from diwift_dist.model.tree import Tree
from diwift_dist.predict.table import OutputColumns
from diwift_dist.tables.encoder import Column, Encoder
from tests.evaluation.known import hand_made
from tests.model.built import estimator
from tests.support import BRIEF

COLUMNS = (
    Column("risk", "number"),
    Column("amount", "number", center=22.0, scale=250.0, special_values=(999.0,)),
    Column("shop", "category", ("a", "b")),
)
ONE_IN_TEN = np.log(1 / 9)
ENCODER = Encoder(COLUMNS, np.array(["fraud", "sound"]))


def decision(miss, false_alert, positive="fraud"):
    given = {"false_negative_cost": miss, "false_positive_cost": false_alert, "positive": positive}
    return Settings().updated({"decision": given}).decision


def with_stakes(miss="amount", false_alert=4):
    """The `risk` cell is the log-odds of fraud."""
    payoff = Payoff.of(decision(miss, false_alert), ENCODER)
    model = hand_made(ENCODER, Tree.leaf([True, True, False]), lambda cells: -cells[:, 0])
    return estimator(replace(model, payoff=payoff, threshold=payoff.threshold))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (3, (3, None)),
        ("2.5", (2.5, None)),
        ("loan", (1, "loan")),
        (" 0.5 * loan amount ", (0.5, "loan amount")),
        ("loan*1e-1", (0.1, "loan")),
        ("1*15", (1, "15")),
        ("a*b", (1, "a*b")),
    ],
)
def test_a_cost_is_a_number_a_column_or_their_product(written, expected):
    assert decision(written, None).error_costs == (expected, (1, None))


@pytest.mark.parametrize("written", [0, "-1", "0*loan", "-0.5*loan", "nan*loan", "0.5*", "", True])
def test_a_cost_that_is_not_above_zero_is_refused(written):
    with pytest.raises(InputError, match="false_negative_cost"):
        decision(written, 1)


@pytest.mark.parametrize(
    ("written", "positive", "cause"),
    [("amont", "fraud", "did you mean 'amount'"), ("shop", "fraud", "--numeric"), ("amount", None, "Which class")],
)
def test_a_stake_must_be_a_column_of_numbers_and_needs_the_positive_class(written, positive, cause):
    with pytest.raises(InputError, match=cause):
        Payoff.of(decision(written, 4, positive), ENCODER)


def test_the_threshold_follows_the_stake():
    X = pd.DataFrame({"risk": ONE_IN_TEN, "amount": [0, 0.01, 35.9, 36.1, 5000], "shop": "a"}, index=list("vwxyz"))
    model, expected = with_stakes(), ["sound"] * 3 + ["fraud"] * 2  # fraud pays from 0.1 * amount > 0.9 * 4
    assert model.predict(X).tolist() == expected
    assert [model.predict_one(row).prediction for row in X.to_dict("records")] == expected
    costs = model.error_cost(X, ["fraud", "fraud", "sound", "sound", "fraud"])
    assert costs.to_dict() == {"v": 0, "w": 0.01, "x": 0, "y": 4, "z": 0}


def test_one_stake_in_both_costs_gives_one_threshold():
    assert with_stakes("0.5*amount", "0.1*amount").model_.threshold == pytest.approx(5 / 6)


def test_a_row_without_a_usable_stake_is_referred_under_any_policy():
    X, model = pd.DataFrame({"risk": ONE_IN_TEN, "amount": [50, None, -0.01, 999, 0], "shop": "a"}), with_stakes()
    referred = [False, True, True, True, False]
    assert model.predict(X).tolist() == ["fraud", None, None, None, "sound"]
    assert model.input_flags(X)["referred"].tolist() == referred
    assert [model.predict_one(row).referred for row in X.to_dict("records")] == referred
    assert model.error_cost(X, ["fraud"] * 5).isna().tolist() == referred
    assert OutputColumns(model.scorer())(ENCODER.encode(X)).columns["referred"].to_pylist() == referred
    with pytest.raises(InputError, match="Row 2 is refused, because 'amount' is missing"):
        model.set_params(on_suspect_input="refuse").predict(X)


def payments():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"risk": rng.normal(size=600), "amount": rng.lognormal(2, 1.5, 600).round(2)})
    return X, (3 * X["risk"] + rng.logistic(size=600) > 1).astype(int)


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "missing"), (-3, r"negative \(-3\)")])
def test_training_refuses_a_stake_that_is_missing_or_negative(value, fault):
    X, y = payments()
    X.loc[41, "amount"] = value
    with pytest.raises(InputError, match=f"Row 42: the stake 'amount' is {fault}"):
        DIWIFTClassifier(false_negative_cost="amount", settings=BRIEF).fit(X, y)


def test_a_fit_reads_the_stake_in_every_row_and_keeps_it(tmp_path):
    X, y = payments()
    model = DIWIFTClassifier(false_negative_cost="amount", false_positive_cost=4, settings=BRIEF).fit(X, y)
    expected = model.predict_proba(X)[:, 1] >= 4 / (4 + X["amount"])
    assert model.select(X)["amount"].all()
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.predict(X), expected)
    found = model.report(X, y, tmp_path / "report.html")["decision"]["error_cost"]
    assert found["per_row"] == pytest.approx(model.error_cost(X, y).mean())
    assert found["no_model"] == pytest.approx(min(4 * (1 - y).mean(), (X["amount"] * y).mean()))
    assert "by its stake" in (tmp_path / "report.html").read_text()
