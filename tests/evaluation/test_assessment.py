import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.payoff import ErrorCost, Payoff
from diwift_dist.evaluation import outcomes
from diwift_dist.evaluation.challenger import Challenger
from diwift_dist.evaluation.schema import Details, Evaluation
from diwift_dist.model.intervals import Intervals, Spread
from diwift_dist.tables.ingest.plan import Groups
from diwift_dist.tasks.metrics import classification_metrics, regression_estimates, values_of
from tests.evaluation.known import PRICES, assessed, calibrated_rows, known_model, priced_rows

ROWS = calibrated_rows(20_000, shift=-3)
PROBABILITIES, MASKS = known_model().predict_with_mask(ROWS.cells)
EXPECTED = {**classification_metrics(ROWS.labels, PROBABILITIES), "columns_per_row": MASKS.sum(axis=1).mean()}
FEW = ROWS.take(slice(2000))


@pytest.mark.parametrize("shards", [1, 7])
def test_streamed_metrics_are_those_of_the_whole_split(shards):
    run, details = assessed(known_model(), ROWS, shards=shards)
    assert run["test"] == pytest.approx(EXPECTED)
    false_positive_rates, recalls, _ = reference.roc_curve(ROWS.labels, PROBABILITIES[:, 1], drop_intermediate=False)
    assert run["recall_at_false_positive_rate"]["recall"] == pytest.approx(recalls[false_positive_rates <= 0.01].max())
    assert run["rank_ordering"]["gini"]["value"] == pytest.approx(2 * EXPECTED["auc"] - 1)
    assert run["rank_ordering"]["ks"]["value"] == pytest.approx((recalls - false_positive_rates).max())
    x, y = np.transpose(details["curves"][0]["model"]["roc"])
    assert np.trapezoid(y, x) == pytest.approx(EXPECTED["auc"], abs=1e-3)


@pytest.mark.parametrize(("model", "rows"), [(known_model(), FEW), (known_model(encoder=PRICES), priced_rows(300))])
@pytest.mark.parametrize("count", [1, 300])
def test_the_results_are_strict_json_with_the_keys_of_their_schema(model, rows, count):
    results = assessed(model, rows.take(slice(count)), no_selection=model, unconstrained=model)
    for result, schema in zip(json.loads(json.dumps(results, allow_nan=False)), (Evaluation, Details), strict=True):
        assert schema.__required_keys__ <= result.keys() <= schema.__annotations__.keys()


def test_a_large_split_is_thinned_but_keeps_its_rare_class_and_its_sums(monkeypatch):
    monkeypatch.setattr(outcomes, "RANKED_ROWS", 7000)
    run, details = assessed(known_model(), ROWS, shards=5)
    assert ROWS.labels.sum() + 3400 < run["ranked_rows"] < 7000
    assert sum(route["rows"] for route in details["routes"]) == pytest.approx(len(ROWS), abs=1)
    for name in ("log_loss", "columns_per_row"):
        assert run["test"][name] == pytest.approx(EXPECTED[name])
    for name in ("auc", "average_precision"):
        low, high = run["intervals"][name]
        assert low < EXPECTED[name] < high


def test_the_paired_difference_sees_what_the_two_models_share():
    gap = assessed(known_model(), FEW, no_selection=known_model(slope=2))[0]["difference"]
    assert gap["auc"]["interval"] == pytest.approx([0, 0], abs=1e-9)
    assert gap["log_loss"]["interval"][1] < 0


def test_a_challenger_is_matched_to_the_rows_by_id():
    chance = np.clip(PROBABILITIES[:2000] + [[0.1, -0.1]] * np.sign(FEW.cells[:, 1:]), 0.01, 0.99)
    order = np.random.default_rng(0).permutation(2000)
    run, _ = assessed(known_model(), FEW, shards=3, challenger=Challenger("Other", order, chance[order]))
    assert run["challenger"]["metrics"] == pytest.approx(classification_metrics(FEW.labels, chance))
    assert run["challenger"]["difference"]["auc"]["interval"][0] > 0


def test_agreement_is_measured_with_both_models_at_the_saved_threshold():
    run, _ = assessed(known_model(threshold=0.2), FEW, no_selection=known_model(slope=2))
    differing = (FEW.cells[:, 0] >= np.log(0.25)) != (2 * FEW.cells[:, 0] >= np.log(0.25))
    low, high = run["agreement_with_no_selection"]["interval"]
    assert low < run["agreement_with_no_selection"]["value"] == pytest.approx(1 - differing.mean())
    assert high < 1


def test_a_split_with_one_class_has_nulls():
    run, _ = assessed(known_model(), FEW.take(FEW.labels == 0), no_selection=known_model())
    assert (
        run["test"]["auc"] is run["intervals"]["auc"] is run["difference"]["auc"] is run["decision"]["recall"] is None
    )
    assert "rank_ordering" not in run


@pytest.mark.parametrize(("name", "positive"), [("bad", 0), ("good", 1)])
def test_decision_rates_and_costs_match_scikit_learn(name, positive):
    model = known_model(threshold=0.2, payoff=Payoff(positive, ErrorCost(4), ErrorCost(1)))
    settings = {"decision.positive": name, "decision.false_negative_cost": 4}
    decision, decided = assessed(model, FEW, settings)[0]["decision"], model.decide(PROBABILITIES[:2000])
    expected = {
        "accuracy": reference.accuracy_score(FEW.labels, decided),
        "alert_rate": np.mean(decided == positive),
        "precision": reference.precision_score(FEW.labels, decided, pos_label=positive),
        "recall": reference.recall_score(FEW.labels, decided, pos_label=positive),
        "false_positive_rate": 1 - reference.recall_score(FEW.labels, decided, pos_label=1 - positive),
    }
    assert {key: decision[key] for key in expected} == pytest.approx(expected)
    assert all(decision["intervals"][key][0] < value < decision["intervals"][key][1] for key, value in expected.items())
    costs = np.where(FEW.labels == positive, 4, 1) * (decided != FEW.labels)
    assert decision["error_cost"]["per_row"] == pytest.approx(costs.mean())


def test_the_gains_table_cuts_the_ranking_into_tenths():
    gains = assessed(known_model(), FEW)[0]["rank_ordering"]["gains"]
    tenths = FEW.labels[np.argsort(-FEW.cells[:, 0])].reshape(10, -1)
    assert [band["positive_rate"] for band in gains] == pytest.approx(tenths.mean(axis=1))
    assert [band["recall"] for band in gains] == pytest.approx(tenths.sum(axis=1).cumsum() / tenths.sum())
    assert gains[0]["lift"] == pytest.approx(tenths[0].mean() / tenths.mean())
    assert len(assessed(known_model(slope=0), FEW)[0]["rank_ordering"]["gains"]) == 1


def test_calibration_tells_an_honest_model_from_an_overconfident_one():
    rows = calibrated_rows(10_000)
    honest, overconfident = (assessed(known_model(slope), rows)[0]["calibration"] for slope in (1, 3))
    assert honest["error"] < 0.02 < 0.1 < overconfident["error"]
    assert sum(each["interval"][0] <= each["stated"] <= each["interval"][1] for each in honest["bins"]) >= 8


def test_each_segment_is_scored_on_its_own_rows():
    segments = assessed(known_model(), ROWS, shards=3)[0]["segments"]
    assert [each["segment"] for each in segments] == ["north", "east", "west"]
    west = ROWS.segments == 2
    assert segments[2]["rows"] == west.sum()
    assert segments[2]["auc"] == pytest.approx(reference.roc_auc_score(ROWS.labels[west], PROBABILITIES[west, 1]))
    assert assessed(known_model(), replace(FEW, segments=None))[0]["segments"] == []


def test_an_audit_finds_the_group_that_the_model_overstates():
    rows = replace(calibrated_rows(4000), segments=None)
    wronged = rows.ids % 4 == 0
    rows = replace(rows, labels=np.where(wronged & (rows.cells[:, 1] > 0), 0, rows.labels))
    groups = {"sex": lambda ids: Groups(["a", "b", "empty"], (ids % 4 == 0).astype(np.int32))}
    (audit,) = assessed(known_model(), rows, shards=2, audit=groups)[0]["audits"]
    fair, other = audit["groups"]
    assert (audit["column"], fair["group"], other["rows"]) == ("sex", "a", 1000)
    assert fair["intervals"]["calibration_gap"][0] < 0 < fair["intervals"]["calibration_gap"][1]
    assert other["intervals"]["calibration_gap"][0] > 0.15
    called = rows.cells[wronged, 0] > 0
    assert other["decision_rates"][1]["value"] == other["metrics"]["alert_rate"] == pytest.approx(called.mean())
    assert other["metrics"]["false_negative_rate"] == pytest.approx(1 - called[rows.labels[wronged] == 1].mean())
    assert other["intervals"]["false_positive_rate"][0] > fair["intervals"]["false_positive_rate"][1]


def test_costs_count_each_fee_once_for_the_rows_that_pay_it():
    costs = CostModel(np.array([1.0, 2.0]), np.array([-1, 0]), np.array([5.0]), ("bureau",))
    run, details = assessed(known_model(costs=costs), FEW, no_selection=known_model())
    paying = np.mean(FEW.cells[:, 0] > 0)
    assert run["cost"]["mean"] == run["test"]["cost_per_row"] == pytest.approx(1 + 7 * paying)
    assert run["cost"]["saving"] == pytest.approx(1 - (1 + 7 * paying) / 8)
    assert run["cost"]["groups"] == [{"group": "bureau", "fee": 5, "share_of_rows": pytest.approx(paying)}]
    assert [route["cost"] for route in details["routes"]] == [1, 8]
    cheap = assessed(known_model(costs=costs), FEW.take(FEW.cells[:, 0] < 0))[0]["cost"]
    assert (cheap["worst_row"], cheap["worst_possible"]) == (1, 8)


def test_regression_has_its_own_metrics_and_residuals_by_route(monkeypatch):
    monkeypatch.setattr(outcomes, "RANKED_ROWS", 2000)
    rows = priced_rows(4000)
    run, details = assessed(known_model(encoder=PRICES), rows, shards=3)
    predicted = 1000 + 10 * rows.cells[:, 0].astype(float)
    assert {key: run["test"][key] for key in ("r2", "rmse", "mae")} == pytest.approx(
        values_of(regression_estimates(rows.targets, predicted, np.ones(len(rows))))
    )
    routes = sorted(details["routes"], key=lambda route: route["number"])
    assert [route["metrics"]["rmse"] for route in routes] == pytest.approx([5, 15], rel=0.1)
    assert routes[1]["residual_quantiles"][4] == pytest.approx(1.645 * 15, rel=0.15)
    assert not {"decision", "calibration", "coverage"} & run.keys()


def test_coverage_is_the_share_of_targets_inside_their_intervals():
    rows = priced_rows(1000)
    spread = Spread(np.zeros(1), np.ones(1), np.zeros((0, 2), bool), np.zeros(0))
    model = known_model(encoder=PRICES, intervals=Intervals(spread, np.array([10.0]), np.array([0.95])))
    coverage = assessed(model, rows)[0]["coverage"]
    assert coverage["value"] == pytest.approx(np.mean(np.abs(rows.labels - rows.cells[:, 0]) <= 1))
    assert coverage["mean_width"] == pytest.approx(20)


def test_an_effect_curve_is_the_models_own_response():
    score, extra = assessed(known_model(encoder=PRICES), priced_rows(500))[1]["effects"]
    assert score["predictions"] == pytest.approx(1000 + 10 * np.array(score["values"]))
    assert (extra["column"], np.ptp(extra["predictions"])) == ("extra", 0)
