"""Errors plus fees, the policy by vendor and approval ratios, for models whose answers are known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from diwift_dist.config import Settings
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.cost_table import cost_model
from diwift_dist.costs.payoff import Payoff
from diwift_dist.evaluation.money import Alternatives
from diwift_dist.model.fallbacks import Fallback, Fallbacks
from diwift_dist.model.saved import NO_RECORD
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.report.summary import summary_lines
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.rows import in_memory
from tests.evaluation.known import assessed, calibrated_rows, hand_made, known_model

ROWS = 1000


@cache
def lender(bureau="bureau", with_fallback=False):
    """The free cell settles half of the rows. The others call the bureau, which settles them, and then half call the
    bank in vain. The `twin` sells a copy of the bureau's cell at 3 more, and is never called."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4 * ROWS, 3)), columns=["free", "file", "noise"]).assign(copy=lambda X: X["file"])
    y = (X["free"] > 0) & (X["file"] > 0)
    data = dataset_from_frames(X[ROWS:], y[ROWS:], X_test=X[:ROWS], y_test=y[:ROWS])
    lines = [("free", None, None, None), ("file", bureau, 2, 300), ("noise", "bank", 1, 50), ("copy", "twin", 5, 900)]
    costs = [dict(zip(("column", "group", "group_cost", "latency_ms"), line, strict=True), cost=0) for line in lines]
    decision = {"false_negative_cost": 40, "false_positive_cost": 40}
    settings, encoder = Settings().updated({"selection.costs": costs, "decision": decision}), data.encoder
    zeros = [float(column.cell_of(0)) for column in encoder.columns]
    nothing, bank = Tree.leaf([False] * 4), Tree.leaf([False, False, True, False])
    tree = Tree.branch(ThresholdSplit(0, zeros[0]), nothing, Tree.branch(ThresholdSplit(1, zeros[1]), nothing, bank))
    priced = {"costs": cost_model(settings.selection, encoder), "payoff": Payoff.of(settings.decision, encoder)}
    model = hand_made(encoder, tree, lambda cells: np.where((cells[:, :2] > zeros[:2]).all(1), 9.0, -9.0), **priced)
    fitted = [Fallback(0, nothing, model.predictor, None, NO_RECORD)] * with_fallback
    model = replace(model, fallbacks=Fallbacks(tuple(fitted)))
    rivals = {"no_selection": replace(model, selector=Tree.leaf([True] * 4))}
    rivals["alternatives"] = Alternatives.fit(model, data, settings, refit=True)
    return assessed(model, in_memory(data.test), {"decision": decision}, shards=2, **rivals)


def test_each_policy_s_errors_and_fees_are_set_beside_the_model_s():
    run, _ = lender()
    policies = run["money"]["policies"]
    shares = {each["name"]: each["share_of_rows"] for each in run["calls"]["vendors"]}
    assert shares == pytest.approx({"bureau": 0.5, "bank": 0.25, "twin": 0}, abs=0.06)
    assert (policies["model"]["errors"], policies["buy_everything"]["per_row"]) == pytest.approx((0, 8))
    assert policies["model"]["total"] == pytest.approx(ROWS * (2 * shares["bureau"] + shares["bank"]))
    assert (policies["buy_nothing"]["fees"], policies["buy_nothing"]["errors"]) == (0, pytest.approx(10, abs=1.5))
    assert policies["waterfall"]["per_row"] < 2.5
    assert run["money"]["waterfall"]["vendors"] == ["bureau"]
    for each in policies.values():
        low, high = each["model_saves"]["interval"]
        assert (low + high) / 2 == pytest.approx(each["per_row"] - policies["model"]["per_row"], abs=1e-9)
    assert f"The data pays: errors plus fees come to {policies['model']['per_row']:.3f} a row" in "\n".join(
        summary_lines(run)
    )


def test_a_vendor_is_worth_what_the_next_best_source_would_cost_more():
    """Without the bureau its half of the rows pays the twin 3 more, and spares the bank. The bank only costs."""
    lost = {name: each["value"] for name, each in lender()[0]["money"]["lost_without"].items()}
    assert lost == {"bureau": pytest.approx(1.25, abs=0.6), "bank": pytest.approx(-0.25, abs=0.04)}


def test_a_vendor_with_a_fallback_is_worth_what_its_outage_would_cost():
    """This fallback reads nothing and clears every row, so it misses each positive one."""
    run, _ = lender(with_fallback=True)
    missed = 40 * run["outages"][0]["true_rate"]
    expected = missed - run["money"]["policies"]["model"]["per_row"]
    assert run["money"]["lost_without"]["bureau"]["value"] == pytest.approx(expected)


def test_the_paths_give_the_order_of_the_calls_and_the_wait():
    calls = lender()[0]["calls"]
    paths = {str(path["rounds"]): (path["fee"], path["routes"], path["positive_rate"]) for path in calls["paths"]}
    assert paths == {
        "[]": (0, [1], 0),
        "[['bureau']]": (pytest.approx(2), [2], 0),
        "[['bureau'], ['bank']]": (pytest.approx(3), [3], pytest.approx(1)),
    }
    assert calls["most_rounds"] == 2
    assert calls["wait_ms"] == {"mean": pytest.approx(0.5 * 300 + 0.25 * 50, abs=25), "p95": 350}


@pytest.mark.parametrize("few_call", [True, False])
def test_no_path_gives_away_the_outcomes_of_a_few_rows(few_call):
    """Three rows take a route of their own. The route of 30 rows shows no figures either, and so hides theirs."""
    rows = calibrated_rows(300)
    lowest, low = np.sort(rows.cells[:, 0])[[2, -31]].tolist()
    few = Tree.branch(ThresholdSplit(0, lowest), Tree.leaf([1, few_call]), Tree.leaf([1, 0]))
    tree = Tree.branch(ThresholdSplit(0, low), few, Tree.leaf([1, not few_call]))
    costs = CostModel(np.zeros(2), np.array([-1, 0]), np.array([5.0]), ("bureau",))
    paths = assessed(replace(known_model(costs=costs), selector=tree), rows)[0]["calls"]["paths"]
    found = [(path["rows"], path["rounds"], path["positive_rate"] is None) for path in paths]
    assert found == ([(300, None, False)] if few_call else [(270, [], True), (30, [["bureau"]], True)])


def test_an_audit_gives_each_group_s_approval_rate_over_the_highest():
    rows = calibrated_rows(2000)
    rows = replace(rows, cells=rows.cells + np.float32(rows.segments == 2)[:, None])
    groups = assessed(known_model(), rows, {"decision.positive": "good"})[0]["audits"][0]["groups"]
    approved = np.array([np.mean(rows.cells[rows.segments == code, 0] <= 0) for code in range(3)])
    assert [group["approval_ratio"]["value"] for group in groups] == pytest.approx(approved / approved.max())
    low, high = groups[2]["approval_ratio"]["interval"]
    assert low < approved[2] / approved.max() < high < 0.9
