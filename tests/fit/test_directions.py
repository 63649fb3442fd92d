import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from diwift_dist import DIWIFTClassifier, load
from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.fit.decisions import check_directions
from diwift_dist.tables.frames import dataset_from_frames
from tests.support import BRIEF, QUICK

RNG = np.random.default_rng(0)
X = pd.DataFrame({"late": RNG.poisson(1.5, 800), "income": RNG.normal(size=800), "noise": RNG.normal(size=800)})
RISK = 1.2 * X["late"] - X["income"] - 2 + RNG.logistic(size=800)
Y = np.where(RISK > 0, "default", "repaid")


def check(monotone, table=X, y=Y, positive="default", confirmed=(), task="classification"):
    changes = {"selection.monotone": monotone, "selection.confirmed_directions": confirmed, "data.task": task}
    settings = Settings().updated(changes | {"decision.positive": positive})
    check_directions(dataset_from_frames(table, y, settings=settings.data), settings)


def test_a_direction_that_the_rows_contradict_is_refused_until_it_is_confirmed():
    for sign in (1, -1):
        check({"late": 1, "income": -1, "noise": sign})
    with pytest.raises(InputError, match=r"of 'late': .* 'default' is to fall with 'late'.*--confirm-direction"):
        check({"late": -1, "income": -1})
    with pytest.raises(InputError, match="direction of 'income': the probability of 'repaid'"):
        check({"late": 1, "income": -1}, positive="repaid", confirmed=["late"])
    with pytest.raises(InputError, match="the target is to rise with 'income'"):
        check({"income": 1}, y=RISK, positive=None, task="regression")
    with pytest.raises(InputError, match="'lat' is confirmed, but none is given"):
        check({"late": 1}, confirmed=["lat"])
    check({"late": -1}, confirmed=["late"])


def test_a_trend_that_another_column_explains_contradicts_nothing():
    check(
        {"loan": 1, "income": -1},
        X.assign(loan=X["income"] + X["noise"]),
        np.where(RISK + 0.3 * X["noise"] > 0, 1, 0),
        None,
    )


def test_weak_trends_that_are_all_reversed_are_refused_together():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(500, 16))).add_prefix("x")
    y = 0.15 * table.sum(axis=1) + rng.logistic(size=500) > 0
    check(dict.fromkeys(table, 1), table, y, None)
    with pytest.raises(InputError, match="contradict"):
        check(dict.fromkeys(table, -1), table, y, None)


def test_copies_do_not_hide_each_others_trend():
    with pytest.raises(InputError, match="'late', 'again'"):
        check({"late": -1, "again": -1}, X.assign(again=X["late"] * 30))


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"monotone": {"late": 1}}, "Which class is positive.*directions"),
        ({"reason_codes": {"late": "Late payments"}}, "Which class is positive.*adverse reasons"),
        ({"positive": "default", "settings": {"decision.positive": "repaid"}}, "give one"),
    ],
)
def test_a_fit_that_depends_on_an_open_class_is_refused(parameters, cause):
    with pytest.raises(InputError, match=cause):
        DIWIFTClassifier(**parameters).fit(X, Y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The input has changed")  # every column but one is held still
def test_the_positive_class_governs_directions_reasons_and_alerts(tmp_path):
    settings = QUICK | {"decision.alert_budget": 0.1}
    estimator = DIWIFTClassifier(positive="default", monotone={"late": 1}, settings=settings)
    clone(estimator).fit(X, Y).save(tmp_path / "model")
    model, rows = load(tmp_path / "model"), X[:7].assign(late=range(7), income=0.1, noise=0.1)
    risks = model.predict_proba(rows)[:, 0]
    assert np.diff(risks).min() >= 0
    assert risks[-1] - risks[0] > 0.4
    assert 0 < (model.predict(X) == "default").mean() < 0.2
    assert model.reasons(rows[-1:], top=1)[["column", "towards"]].to_numpy().tolist() == [["late", "default"]]
    assert model.explain(rows, towards="default")["late"][6] == -model.explain(rows)["late"][6] > 0


@pytest.mark.slow
def test_a_plain_fit_needs_no_positive_class_until_it_is_asked_for_reasons(tmp_path):
    DIWIFTClassifier(settings=BRIEF).fit(X, Y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    with pytest.raises(InputError, match="adverse=LABEL"):
        model.reasons(X)
    assert set(model.reasons(X, adverse="default")["towards"]) == {"default"}
