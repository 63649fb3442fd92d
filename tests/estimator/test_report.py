import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.dummy import DummyClassifier, DummyRegressor

from diwift_dist.errors import InputError
from tests.model import built
from tests.review.trees import with_scorecards

X = built.rows(120)
RNG = np.random.default_rng(0)
CLASSES, AMOUNTS = RNG.choice(["bad", "good"], 120).astype(object), RNG.normal(200, 30, 120)


def test_a_classifiers_report_measures_the_weighted_rows_that_have_a_label(tmp_path):
    estimator, weights, y = built.estimator(built.model(depth=2)), np.arange(120) % 3, CLASSES.copy()
    y[1], used = None, np.arange(120) != 1
    challenger = DummyClassifier().fit(X, CLASSES)
    run = estimator.report(
        X, y, tmp_path / "r.html", sample_weight=weights, audit_columns="email", challenger=challenger
    )
    chances = estimator.predict_proba(X)[used, 1]
    assert run["test"]["auc"] == pytest.approx(
        reference.roc_auc_score(CLASSES[used], chances, sample_weight=weights[used])
    )
    assert run["challenger"]["metrics"]["auc"] == 0.5
    counts = {group["group"]: group["rows"] for group in run["audits"][0]["groups"]}
    assert counts["ann@example.com"] == (X["email"][used & (weights > 0)] == "ann@example.com").sum()
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "no target or no weight: 41" in page
    assert "DummyClassifier" in page


def test_a_regressors_report_takes_audit_values_from_outside_the_table(tmp_path):
    estimator, sides = built.estimator(built.model("regression", depth=2)), np.where(AMOUNTS > 200, "high", "low")
    challenger = DummyRegressor().fit(X, AMOUNTS)
    run = estimator.report(X, AMOUNTS, tmp_path / "r.html", audit_columns={"side": sides}, challenger=challenger)
    assert run["test"]["r2"] == pytest.approx(estimator.score(X, AMOUNTS))
    assert run["challenger"]["metrics"]["r2"] == pytest.approx(0, abs=1e-9)
    gaps = {group["group"]: group["metrics"]["calibration_gap"] for group in run["audits"][0]["groups"]}
    assert gaps["low"] == pytest.approx((estimator.predict(X) - AMOUNTS)[sides == "low"].mean())


def test_rules_are_measured_on_the_rows_given():
    estimator = built.estimator(built.model(depth=0))
    assert estimator.rules().startswith("Route 1: cost ")
    assert "120 of 120 rows (100.0%)" in estimator.rules(X, CLASSES)
    assert f"accuracy {estimator.score(X, CLASSES):.1%}\n  always\n" in estimator.rules(X, CLASSES)


@pytest.mark.parametrize(
    ("y", "arguments", "cause"),
    [
        (CLASSES[1:], {}, "y has 119"),
        (np.where(np.arange(120) == 6, "ugly", CLASSES), {}, "Row 7: the label 'ugly'"),
        (CLASSES, {"sample_weight": -np.ones(120)}, "at least 0"),
        (CLASSES, {"audit_columns": ["sex"]}, "lacks the audit column 'sex'"),
        (CLASSES, {"audit_columns": {"sex": ["f"]}}, "needs a value for each"),
    ],
)
def test_bad_input_is_refused_by_cause(y, arguments, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        built.estimator(built.model(depth=1)).report(X, y, tmp_path / "r.html", **arguments)
    assert not list(tmp_path.iterdir())


def test_the_report_lists_every_route_and_scorecard(tmp_path):
    model = with_scorecards()
    built.estimator(model).report(X, CLASSES, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.count('<div class="set">') == model.selector.is_leaf.sum() > 6
    assert "<summary>Score 1: " in page
    assert "Score 1 &gt; " in page
