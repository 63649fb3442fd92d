"""Where rows, positives or alerts are few, a fit is no worse than a plain model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from diwift_dist import DIWIFTClassifier
from tests.support import QUICK

pytestmark = pytest.mark.slow


def answers(rows, seed):
    """Twenty questions, of which eight matter a little."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.choice(["no", "maybe", "yes"], (rows, 20))).add_prefix("q")
    return frame, (frame == "yes").to_numpy()[:, :8] @ np.linspace(1.2, 0.4, 8) + rng.logistic(size=rows) > 3


def test_a_flat_surrogate_does_not_leave_the_model_behind_logistic_regression():
    (X, y), (fresh, truth) = answers(700, 0), answers(3000, 1)
    model = DIWIFTClassifier(settings=QUICK | {"network.l2": 1.0}).fit(X, y)
    plain = LogisticRegression(C=0.1).fit(pd.get_dummies(X), y).decision_function(pd.get_dummies(fresh))
    assert roc_auc_score(truth, model.predict_proba(fresh)[:, 1]) > roc_auc_score(truth, plain) - 0.03


def test_noise_gives_the_class_rates_to_any_number_of_rows():
    X, fresh = answers(300, 0)[0], answers(3000, 1)[0]
    model = DIWIFTClassifier(settings=QUICK).fit(X, np.random.default_rng(5).permutation(300) < 90)
    assert not model.select(fresh).to_numpy().any()
    np.testing.assert_allclose(model.predict_proba(fresh)[:, 1], 0.3, atol=0.01)


def test_agreement_keeps_alerts_that_are_rarer_than_what_it_may_miss():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(24_000, 4))).add_prefix("x")
    y = 2 * X["x0"] + X["x1"] + rng.logistic(size=len(X)) > 5
    settings = QUICK | {"decision.alert_budget": 0.01}
    full, early = (
        DIWIFTClassifier(settings=settings, **given).fit(X[:4000], y[:4000]).predict(X[4000:])
        for given in ({"objective": "none"}, {"agreement": 0.98})
    )
    assert full.sum() > 50
    assert (full & early).sum() >= 0.95 * max(full.sum(), early.sum())
