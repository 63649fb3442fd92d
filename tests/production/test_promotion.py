"""The gates, on tables with a known fault. The models are logistic regressions, so that no fit is slow or uncertain."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.datasets import dataset_from_table
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.model import Model
from diwift_dist.production.baseline import Baseline
from diwift_dist.production.candidate import Incumbent, Promoted
from diwift_dist.production.drift import Profile
from diwift_dist.production.gates import Gates, judge
from diwift_dist.tasks.numeric_losses import Quantile

pytestmark = pytest.mark.slow

ROWS = 4000
NEWEST = slice(ROWS - 400, None)


@dataclass(frozen=True)
class Linear(Model):
    """Reads the columns marked in `selector`. A category counts as its code."""

    @property
    def needed_columns(self):
        return [name for name, read in zip(self.encoder.names, self.selector, strict=True) if read]

    routing_columns = ()
    ever_read = property(lambda self: self.selector)

    def masks(self, cells):
        return np.tile(self.selector, (len(cells), 1))

    def predict_with_mask(self, cells):
        inputs = np.nan_to_num(cells[:, self.selector]).clip(-10, 10)
        predict = getattr(self.predictor, "predict_proba", self.predictor.predict)
        return predict(inputs).astype(float).reshape(len(cells), -1), self.masks(cells)

    score = predict_with_mask


def loans(rows=ROWS, task="classification"):
    """The first rows of one long table. `noise` is never read."""
    return all_loans(task).head(rows).copy()


@cache
def all_loans(task):
    rng, size = np.random.default_rng(0), 30_000
    income, debt, noise = rng.normal(size=(3, size))
    owner = rng.random(size) < 0.3
    signal = 2 * income - debt + 1.5 * owner
    label = 1e5 + 1e4 * (signal + rng.normal(size=size)) if task == "regression" else rng.random(size) < expit(signal)
    table = {"income": 50 + 10 * income, "debt": debt, "home": np.where(owner, "own", "rent"), "noise": noise}
    return pd.DataFrame(table | {"label": label, "split": rng.choice(["train", "valid", "test"], size)})


def retrained(table, incumbent=None, unread=("noise",), costs=None, run="new", **gates):
    regression = table["label"].dtype == float
    data = dataset_from_table(table, task="regression" if regression else "classification")
    rows, read = data.train.shard(0), ~np.isin(data.encoder.names, unread)
    fit = (Ridge() if regression else LogisticRegression()).fit(np.nan_to_num(rows.cells[:, read]), rows.labels)
    model = Linear(data.encoder, read, fit, "routed", [], costs=costs)
    judgement = judge(run, model, data, incumbent, Gates(**{"min_stability": -1} | gates), by_time=False)
    return Promoted(run, model, judgement.baseline), judgement


def first(table, **options):
    promoted, _ = retrained(table, run="first", **options)
    return Incumbent(promoted, promoted.baseline.own)


def failures(table, incumbent, **options):
    return {
        gate: " ".join(texts) for gate, texts in retrained(table, incumbent, **options)[1].failures.items() if texts
    }


def changed(table, column, change, rows=slice(None)):
    values = table[column].to_numpy(copy=True)
    values[rows] = change(values[rows])
    return table.assign(**{column: values})


@pytest.fixture(scope="module", params=["classification", "regression"])
def task(request):
    return request.param


@cache
def first_of(task):
    return first(loans(3000, task))


@pytest.fixture
def incumbent(task):
    return first_of(task)


def test_growth_and_mild_drift_pass(incumbent, task):
    table = changed(loans(task=task), "income", lambda values: 1.05 * values, NEWEST)
    table = changed(table, "debt", lambda values: np.where(np.arange(400) % 10, values + 0.3, np.nan), NEWEST)
    _, judgement = retrained(table, incumbent)
    assert judgement.reasons == []
    metric = "r2" if task == "regression" else "auc"
    assert judgement.figures[f"promoted_{metric}"] == incumbent.standard.score.value
    assert judgement.figures[f"current_{metric}"] == pytest.approx(judgement.figures[metric], abs=0.01)


@pytest.mark.parametrize(
    ("task", "rows"),
    [("classification", slice(None)), ("classification", NEWEST), ("regression", slice(400))],
    ids=["all", "last", "first"],
    indirect=["task"],
)
@pytest.mark.parametrize(
    ("column", "change", "symptom"),
    [
        ("income", lambda values: np.nan, "empty"),
        ("income", lambda values: 0, "constant"),
        ("income", lambda values: 12 * values, "rescaled"),
        ("debt", lambda values: values / 100, "rescaled"),
        ("income", lambda values: values + 273, "shifted"),
        ("income", lambda values: np.roll(values, 1), "out of step"),
        ("debt", lambda values: -values, "out of step"),
        ("home", lambda values: "own", "constant"),
        ("home", lambda values: [f"{value}s" for value in values], "recoded"),
    ],
)
def test_a_broken_feed_is_rejected_by_name(incumbent, task, column, change, symptom, rows):
    found = failures(changed(loans(task=task), column, change, rows), incumbent)["feed"]
    assert found.startswith(repr(column))
    assert symptom in found
    assert found.count("'") == 2


def test_a_weak_column_out_of_step_is_known_by_the_columns_that_it_went_with():
    def with_relatives(rows):
        return loans(rows).eval("repayments = debt + noise / 3").eval("arrears = debt - noise / 3")

    options = {"unread": ["repayments", "arrears", "noise"]}
    table = changed(with_relatives(ROWS), "debt", np.flip, slice(-150, None))
    found = failures(table, first(with_relatives(3000), **options), **options)["feed"]
    assert found.startswith("'debt' is out of step with its rows in the last")


def test_a_fault_in_a_column_that_is_not_read_or_not_checked_only_warns(incumbent, task):
    _, judgement = retrained(loans(task=task).assign(noise=np.nan), incumbent)
    assert judgement.reasons == []
    assert "'noise'" in judgement.warnings[0]
    assert "feed" not in failures(loans(task=task).eval("debt = debt * 9"), incumbent, unchecked_columns=["debt"])


def test_a_vanished_column_and_a_broken_target_are_named(incumbent, task):
    table = loans(task=task)
    assert "'debt' can no longer be read" in failures(table.drop(columns="debt"), incumbent)["feed"]
    assert "itself that is out of step" in failures(changed(table, "label", np.flip), incumbent)["feed"]
    spoil, symptom = (lambda y: 100 * y, "rescaled") if task == "regression" else (np.zeros_like, "constant")
    assert symptom in failures(changed(table, "label", spoil, NEWEST), incumbent)["feed"]


def test_a_change_that_was_accepted_is_not_rejected_again(task):
    def in_cents(rows):
        return changed(loans(rows, task), "debt", lambda values: 100 * values, slice(3000, None))

    assert "feed" not in failures(in_cents(ROWS), first(in_cents(3500)))


@pytest.mark.parametrize(("column", "right"), [("outcome", 0.99), ("outcome", 0.8), ("noise", 0.8)])
def test_a_sudden_gain_from_one_column_is_rejected_by_name(incumbent, task, column, right):
    table, rng = loans(task=task), np.random.default_rng(1)
    leak = table["label"].where(rng.random(ROWS) < right, rng.permutation(table["label"]))
    assert failures(table.assign(**{column: leak * 1.0}), incumbent, unread=())["leak"].startswith(repr(column))


def test_a_first_model_is_rejected_for_a_column_that_gives_the_target_away(task):
    assert failures(loans(task=task), None) == {}
    assert "'copy' may leak" in failures(loans(task=task).eval("copy = label"), None)["leak"]


def test_a_gain_from_a_column_that_was_there_all_along_passes(task):
    assert failures(loans(task=task), first(loans(3000, task), unread=["income", "noise"])) == {}


def test_a_worse_or_useless_model_is_rejected(incumbent, task):
    assert "below the current model's" in failures(loans(task=task), incumbent, unread=["debt"])["drop"]
    found = failures(loans(task=task), incumbent, unread=["income", "debt", "home"], min_stability=0.6)
    assert {"minimum", "stability"} <= found.keys()


def test_small_losses_do_not_add_up():
    table, rng = loans(30_000), np.random.default_rng(1)
    incumbent = first(table)
    promoted = {"first": incumbent.current}
    for night in range(20):
        table = changed(table, "income", lambda values: 50 + 0.98 * (values - 50) + rng.normal(0, 2, len(values)))
        candidate, judgement = retrained(table, incumbent, run=str(night))
        if judgement.reasons:
            break
        promoted[candidate.run], standard = candidate, candidate.baseline.inherited
        incumbent = Incumbent(candidate, standard, promoted[standard.run])
    assert night > 1
    assert promoted["first"].baseline.own.score.value - judgement.figures["auc"] < 0.035
    assert "that first scored" in judgement.failures["total drop"][0]
    assert "'income'" in judgement.failures["total drop"][1]


def test_a_model_is_held_against_the_best_earlier_one_too(task):
    best, current = first_of(task), first(loans(3000, task), unread=["debt", "noise"]).current
    incumbent = Incumbent(replace(current, run="second"), best.standard, best.current)
    assert "best earlier model (first)" in failures(loans(task=task), incumbent, unread=["debt", "noise"])["drop"]


def test_a_dearer_model_passes_only_if_it_is_better(incumbent, task):
    costs = replace(CostModel.uniform(4), column_cost=np.array([1.0, 1, 1, 5]))
    assert failures(loans(task=task), incumbent, costs=costs) == {}
    assert (
        "costs 8 against the current model's 3" in failures(loans(task=task), incumbent, costs=costs, unread=())["cost"]
    )
    weak = first(loans(3000, task), unread=["income", "noise"])
    assert failures(loans(task=task), weak, costs=costs, unread=()) == {}


def test_a_model_with_only_its_score_and_drift_profile_still_guards(incumbent, task):
    """As a run of the first release whose table was not kept."""
    model, standard, table = incumbent.current.model, incumbent.standard, loans(task=task)
    profile = Profile.of(model, model.encoder.encode(loans(1000)).cells)
    old = Incumbent(Promoted("first", model, Baseline(own=standard, inherited=standard), profile), standard)
    assert failures(table, old) == {}
    assert "'income'" in failures(table.eval("income = income * 100"), old)["feed"]
    assert "'income'" in failures(changed(table, "income", np.flip), old)["total drop"]
    assert "'noise'" in failures(table.eval("noise = label * 1.0"), old, unread=())["leak"]


def test_a_table_in_sorted_order_is_no_fault(task):
    for column in ("label", "income", "home"):
        before, now = (loans(rows, task).sort_values(column) for rows in (3000, ROWS))
        assert failures(now, first(before)) == {}


def test_another_loss_is_judged_by_its_own_d2_and_never_against_squared_error():
    table = loans(task="regression")
    squared, data = first(table), dataset_from_table(table, task="regression")
    data = replace(data, encoder=replace(data.encoder, loss=Quantile()))
    model = replace(squared.current.model, encoder=data.encoder)
    alone = judge("median", model, data, None, Gates(), by_time=False)
    assert (alone.reasons, alone.figures["d2"]) == ([], pytest.approx(0.6, abs=0.05))
    assert judge("median", model, data, None, Gates(min_r2=0.7), by_time=False).reasons[0].startswith("D² 0.")
    (reason,) = judge("median", model, data, squared, Gates(), by_time=False).failures["classes"]
    assert "is quantile 0.5, and the current model's is squared_error" in reason
