from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

from diwift_dist.evaluation import scoring
from diwift_dist.evaluation.figures import Figures, by_segment, calibration, decision_rates
from diwift_dist.evaluation.metrics import classification_metrics
from diwift_dist.executor import SerialExecutor
from tests.evaluation.known import Sharded, calibrated_rows, known_model

ROWS = calibrated_rows(20_000, shift=-5)
PROBABILITIES, MASKS = known_model().score(ROWS.cells)
EXPECTED = {**classification_metrics(ROWS.labels, PROBABILITIES), "columns_per_row": MASKS.sum(axis=1).mean()}


def scored(*models, rows=ROWS, shards=1):
    return scoring.score_split(models or [known_model()], Sharded(rows, shards), SerialExecutor(), examples=100)


def figures(split, index=0):
    return Figures(split, split.scores[index], positive=1, false_positive_rate=0.01)


@pytest.mark.parametrize("shards", [1, 7])
def test_streamed_figures_are_those_of_the_whole_split(shards):
    ours = figures(scored(shards=shards))
    assert ours.values() == pytest.approx(EXPECTED)
    false_positive_rates, recalls, _ = reference.roc_curve(ROWS.labels, PROBABILITIES[:, 1], drop_intermediate=False)
    assert ours.recall == pytest.approx(recalls[false_positive_rates <= 0.01].max())
    x, y = np.transpose(ours.curves[1]["roc"])
    assert np.trapezoid(y, x) == pytest.approx(EXPECTED["auc"], abs=1e-3)


def test_a_large_split_is_thinned_but_keeps_its_rare_class_and_its_sums(monkeypatch):
    monkeypatch.setattr(scoring, "RANKED_ROWS", 4000)
    split = scored(shards=5)
    assert len(split.kept) < 4000
    assert len(split.examples) == 100
    assert split.kept.labels.sum() == ROWS.labels.sum()
    assert split.weights.sum() == pytest.approx(len(ROWS))
    ours = figures(split)
    for name in ("log_loss", "columns_per_row"):
        assert ours.values()[name] == pytest.approx(EXPECTED[name])
    for name in ("auc", "average_precision"):
        low, high = ours.intervals()[name]
        assert low < EXPECTED[name] < high


def test_the_paired_difference_sees_what_the_two_models_share():
    split = scored(known_model(), known_model(slope=2))
    gap = figures(split).less(figures(split, 1))
    assert gap["auc"]["interval"] == pytest.approx([0, 0], abs=1e-9)
    assert gap["log_loss"]["interval"][1] < 0


def test_a_split_with_one_class_has_nulls():
    split = scored(rows=ROWS.take(ROWS.labels == 0))
    ours = figures(split)
    assert ours.values()["auc"] is ours.intervals()["auc"] is ours.less(ours)["auc"] is ours.recall is None
    assert decision_rates(split.scores[0].confusion, 1)["recall"] is None


@pytest.mark.parametrize("positive", [0, 1])
def test_decision_rates_match_scikit_learn(positive):
    model = known_model(threshold=0.2)
    rates, decided = decision_rates(scored(model).scores[0].confusion, positive), model.decide(PROBABILITIES)
    assert rates == pytest.approx(
        {
            "accuracy": reference.accuracy_score(ROWS.labels, decided),
            "alert_rate": np.mean(decided == positive),
            "precision": reference.precision_score(ROWS.labels, decided, pos_label=positive),
            "recall": reference.recall_score(ROWS.labels, decided, pos_label=positive),
            "false_positive_rate": 1 - reference.recall_score(ROWS.labels, decided, pos_label=1 - positive),
        }
    )


def test_calibration_tells_an_honest_model_from_an_overconfident_one():
    rows = calibrated_rows(10_000)
    honest, overconfident = (calibration(scored(known_model(slope), rows=rows), 1) for slope in (1, 3))
    assert honest["error"] < 0.02 < 0.1 < overconfident["error"]
    assert sum(each["interval"][0] <= each["stated"] <= each["interval"][1] for each in honest["bins"]) >= 8


def test_each_segment_is_scored_on_its_own_rows():
    segments = by_segment(scored(shards=3), ["east", "north", "west"], 1)
    assert [each["segment"] for each in segments] == ["north", "east", "west"]
    west = ROWS.segments == 2
    assert segments[2]["rows"] == west.sum()
    assert segments[2]["auc"] == pytest.approx(reference.roc_auc_score(ROWS.labels[west], PROBABILITIES[west, 1]))
    assert by_segment(scored(rows=replace(ROWS, segments=None)), [], 1) == []
