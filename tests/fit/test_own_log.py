"""Fits on a table in which an earlier model chose the cells."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from diwift_dist import DIWIFTClassifier, DIWIFTRegressor
from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.evaluation.assessment import Rivals
from diwift_dist.evaluation.outages import outage_figures
from diwift_dist.evaluation.rivals import evaluate
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.train import train
from diwift_dist.model.fallbacks import Fallbacks
from diwift_dist.model.features import FeatureKind
from diwift_dist.model.tree import Tree
from diwift_dist.network.feature_design import design_features
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.rows import is_unfetched
from tests.support import BRIEF, QUICK
from tests.tables.test_logs import logged

COSTS = {"age": 0, "bureau": 1, "device": 1, "social": 1}
COLUMNS = list(COSTS)


def lender(rows=3000, explore=0.1, device=0.0):
    """The old model bought the bureau for the young, and nothing else."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=COLUMNS)
    young = table["age"] < 0
    signal = -table["age"] + 2 * table["bureau"] * young + device * table["device"]
    log = logged(table, pd.DataFrame({"bureau": ~young, "device": True, "social": True}), explore)
    return table, log, signal + rng.logistic(size=rows)


def test_no_feature_shows_a_cell_that_was_not_fetched():
    _, log, y = lender(500)
    data = dataset_from_frames(log, y > 0)
    rows = data.train.rows
    features = design_features(data.encoder, rows)
    assert FeatureKind.MISSING not in features.fitted.kind
    inputs, hidden = features.batch(rows).inputs.numpy(), is_unfetched(rows.cells)[:, features.fitted.column]
    assert inputs[~hidden].any()
    assert not inputs[hidden].any()


@pytest.mark.parametrize("objective", ["routed", "profit"])
def test_exploration_finds_a_vendor_that_has_become_useful_and_no_other(objective):
    table, log, y = lender(device=2.0)
    errors = {"false_negative_cost": 40, "false_positive_cost": 40} if objective == "profit" else {}
    model = DIWIFTClassifier(objective=objective, costs=COSTS, settings=QUICK, **errors).fit(log, y > 0)
    read = model.select(table)
    assert list(model.feature_names_in_) == COLUMNS
    assert read["device"].mean() > 0.6
    assert read["bureau"][table["age"] < -0.2].mean() > 0.5
    assert read["social"].mean() < 0.1
    assert model.predict_proba(table)[:, 1].mean() == pytest.approx((y > 0).mean(), abs=0.04)


def test_without_exploration_the_routing_holds_and_the_unjudged_are_named(caplog):
    table, log, y = lender(explore=0)
    model = DIWIFTClassifier(costs=COSTS, max_cost=0.6, settings=QUICK).fit(log, y > 0)
    read = model.select(table)
    assert (read["bureau"] == (table["age"] < 0)).mean() > 0.85
    assert not read[["device", "social"]].any(axis=None)
    assert model.facts_["log"]["unjudged"] == ["device", "social"]
    assert model.facts_["log"]["judged_in_part"] == ["bureau"]
    assert "can no longer judge 'device', 'social'" in caplog.text

    again = model.set_params(explore=1).collect(table[["age"]][:5], lambda index, names: table.loc[index, names])
    pd.testing.assert_frame_equal(again[COLUMNS], table[:5])


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"agreement": 0.9}, "explored rows"),
        ({"objective": "paper"}, "explored rows"),
        ({"always": ["device"]}, "never"),
    ],
)
def test_what_a_log_cannot_support_is_refused(parameters, cause):
    _, log, y = lender(300, explore=0)
    with pytest.raises(InputError, match=cause):
        DIWIFTClassifier(**parameters).fit(log, y > 0)


def test_a_regressor_has_intervals_influence_and_a_report_on_a_log(tmp_path):
    table, log, y = lender(1200, explore=0.2, device=2.0)
    model = DIWIFTRegressor(settings=BRIEF).fit(log, y)
    low, high = np.asarray(model.predict_interval(table, 0.8)).T
    assert ((low <= y) & (y <= high)).mean() == pytest.approx(0.8, abs=0.15)
    influence = model.influence(log, y).dropna()
    assert (influence["device"] != 0).equals(log["device"].notna()[influence.index])
    assert model.report(log, y, tmp_path / "report.html")["test"]["r2"] == pytest.approx(
        model.score(table, y), abs=0.15
    )


def test_outages_are_measured_only_on_rows_that_a_fallback_can_read_and_has_not_trained_on():
    table, _, y = lender(1200, device=2.0)
    log = logged(table, pd.DataFrame({"social": True}, table.index), 0.3)
    data = dataset_from_frames(log[:800], y[:800] > 0, X_test=log[800:], y_test=y[800:] > 0)
    costs = [{"column": name, "cost": cost, "group": name} for name, cost in COSTS.items()]
    changes = {"selection.costs": costs, "selection.fallbacks": 1, "selection.always": ["bureau"]}
    settings, executor = Settings().updated(BRIEF | changes), SerialExecutor()
    fitted = train(data, settings, executor, MemoryStages()).fitted
    (fallback,) = fitted.model.fallbacks.fitted
    social = replace(fallback, selector=Tree.leaf(np.array(COLUMNS) == "social"))
    model = replace(fitted.model, selector=Tree.leaf(np.array(COLUMNS) != "social"), fallbacks=Fallbacks((social,)))
    fitted, rows = replace(fitted, model=model), data.test.shard(0)
    assert outage_figures(model, rows) == []
    explored = outage_figures(model, rows.take(rows.explored > 0))
    found = evaluate(fitted, Rivals(), data, settings, executor)[0]["outages"]
    assert [one["d2"] for one in found] == pytest.approx([one["d2"] for one in explored], abs=0.02)
    assert "outages" not in evaluate(fitted, Rivals(), replace(data, test=None), settings, executor)[0]
