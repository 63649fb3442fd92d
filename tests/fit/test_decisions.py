from dataclasses import replace

import numpy as np
import pytest

from diwift_dist.config import Settings
from diwift_dist.config.run import DecisionSettings, known_positive, positive_index
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.decisions import check_decision, with_threshold
from diwift_dist.fit.record import with_record
from diwift_dist.tables.dataset import Dataset
from tests.evaluation.known import ENCODER, Sharded, calibrated_rows, known_model

ROWS = calibrated_rows(4000)


def decisions(model, rows=ROWS, **settings):
    model = with_threshold(model, Sharded(rows, 3), DecisionSettings(**{"positive": "good"} | settings))
    return model.decide(model.predict_with_mask(rows.cells)[0]), model.threshold


def test_no_settings_leave_the_model_alone():
    assert decisions(known_model())[1] is None


@pytest.mark.parametrize(("positive", "index"), [("good", 1), ("bad", 0)])
def test_an_alert_budget_is_spent_exactly_on_the_likeliest_rows(positive, index):
    decided, _ = decisions(known_model(), alert_budget=0.05, positive=positive)
    likeliest = np.argsort(ROWS.cells[:, 0] * (-1 if index else 1))[:200]
    np.testing.assert_array_equal(np.flatnonzero(decided == index), np.sort(likeliest))


def test_tied_scores_never_overspend_the_budget():
    tied = replace(ROWS, cells=ROWS.cells.round())
    assert 0 < decisions(known_model(), tied, alert_budget=0.1)[0].mean() <= 0.1


@pytest.mark.parametrize(("positive", "index"), [("good", 1), ("bad", 0)])
def test_a_model_with_one_score_raises_no_alert_and_says_so(positive, index, caplog):
    assert index not in decisions(known_model(slope=0), alert_budget=0.1, positive=positive)[0]
    assert "No threshold" in caplog.text


@pytest.mark.parametrize(("positive", "expected"), [("good", 0.1), ("bad", 0.9)])
def test_costs_give_the_textbook_threshold_for_a_calibrated_model(positive, expected):
    assert decisions(known_model(), false_negative_cost=9, positive=positive)[1] == pytest.approx(expected)


@pytest.mark.parametrize(("positive", "best"), [("good", -np.log(9)), ("bad", np.log(9))])
def test_costs_follow_the_validation_rows_for_a_miscalibrated_model(positive, best):
    _, threshold = decisions(known_model(slope=0.25), false_negative_cost=9, positive=positive)
    assert np.log(threshold / (1 - threshold)) / 0.25 == pytest.approx(best, abs=0.5)


def test_a_threshold_that_the_fit_relied_on_is_kept():
    data, settings = Dataset(ENCODER, Sharded(ROWS), Sharded(ROWS), None, "key"), Settings()
    settings = settings.updated({"decision.false_negative_cost": 9, "decision.positive": "good"})
    saved = [with_record(known_model(threshold=given), data, settings, SerialExecutor()) for given in (0.3, None)]
    assert [model.threshold for model in saved] == pytest.approx([0.3, 0.1])


@pytest.mark.parametrize("settings", [{"alert_budget": 0.1}, {"false_negative_cost": 5}, {"false_positive_cost": 2}])
def test_a_threshold_is_refused_where_the_labels_leave_the_class_open(settings):
    with pytest.raises(InputError, match=r"Which class is positive, 'bad' or 'good'\?.*--positive"):
        check_decision(ENCODER.classes, DecisionSettings(**settings))
    check_decision(np.arange(2), DecisionSettings(**settings))


def test_equal_costs_need_no_positive_class():
    assert decisions(known_model(), positive=None, false_negative_cost=3, false_positive_cost=3)[1] == 0.5


@pytest.mark.parametrize(
    ("classes", "index"),
    [
        *((pair, 1) for pair in ([0, 1], [-1.0, 1.0], [False, True], ["N", "Y"], ["NO", "yes"], ["neg", "pos"])),
        *((pair, 0) for pair in (["Yes", "no"], ["ja", "nein"], ["+", "-"])),
        *((pair, None) for pair in ([1, 2], ["bad", "good"], ["fraud", "ok"], ["not paid", "paid"], ["F", "M"])),
    ],
)
def test_only_labels_that_mean_no_and_yes_settle_the_positive_class(classes, index):
    assert known_positive(np.array(classes), DecisionSettings()) == index


@pytest.mark.parametrize(
    ("classes", "label"), [([0, 1], False), ([3.0, 7.0], "3"), ([False, True], "false"), (["No", "Yes"], " no")]
)
def test_the_positive_class_is_found_however_it_is_typed(classes, label):
    assert positive_index(np.array(classes), DecisionSettings(positive=label)) == 0


def test_impossible_settings_are_refused_by_cause():
    with pytest.raises(InputError, match="two classes"):
        check_decision(np.arange(3), DecisionSettings(alert_budget=0.1))
    with pytest.raises(InputError, match=r"'fraud' is not one.*wrapper.*encoded y"):
        check_decision(np.arange(2), DecisionSettings(positive="fraud"))
    with pytest.raises(InputError, match="not both"):
        Settings().updated({"decision.alert_budget": 0.1, "decision.false_negative_cost": 5})
    with pytest.raises(InputError, match="alert_budget"):
        Settings().updated({"decision.alert_budget": 5})
