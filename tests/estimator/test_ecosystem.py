import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from diwift_dist import DIWIFTClassifier, DIWIFTRegressor
from tests.evaluation.customers import customers
from tests.support import BRIEF, NO_REFIT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_teacher")]

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeating a row changes the validation split and the random batches, so it equals a weight only on average."
    ),
}
# Checks of how inputs and parameters are taken. That ends before selection, which is half of a fit's time.
BEFORE_SELECTION = ("not_an_array", "dtype", "takes_y", "y_2d", "overwrit", "sample_weights_", "n_features_in")
# Only the checks named "train" ask for accuracy. The others fit some 200 tables of a few dozen rows.
FEWEST_STEPS = BRIEF | {"network.batch_size": 8, "pretrain.steps": 3, "selection.steps": 1, "retrain.steps": 2}


@parametrize_with_checks(
    [kind(price=0.001, settings=BRIEF) for kind in (DIWIFTClassifier, DIWIFTRegressor)],
    expected_failed_checks=lambda _: EXCEPTIONS,
)
def test_scikit_learns_checks(estimator, check):
    if any(part in repr(check) for part in BEFORE_SELECTION):
        estimator = clone(estimator).set_params(objective="none", settings=FEWEST_STEPS | NO_REFIT)
    elif "_train" not in repr(check):
        estimator = clone(estimator).set_params(settings=FEWEST_STEPS)
    check(estimator)


def quick():
    return DIWIFTClassifier(price=0.01, settings=BRIEF)


def test_a_grid_search_prefers_the_price_that_reads_something():
    search = GridSearchCV(quick(), {"price": np.array([50, 0.01])}, scoring="roc_auc", cv=2, refit=False)
    assert search.fit(*customers(600)).best_params_ == {"price": 0.01}


def test_cross_validation_of_a_pipeline_with_sample_weights():
    cells = np.random.default_rng(0).normal(size=(300, 3))
    weights = {"diwiftclassifier__sample_weight": np.linspace(1, 2, 300)}
    scores = cross_val_score(make_pipeline(StandardScaler(), quick()), cells, cells[:, 1] > 0, cv=2, params=weights)
    assert scores.min() > 0.9


def test_as_a_transformer_it_feeds_another_model_named_columns():
    cells = np.random.default_rng(0).normal(size=(300, 3))
    pipeline = make_pipeline(quick(), DecisionTreeClassifier(max_depth=2)).set_output(transform="pandas")
    pipeline = clone(pipeline).fit(cells, cells[:, 1] > 0)
    assert pipeline.score(cells, cells[:, 1] > 0) > 0.95
    assert list(pipeline[-1].feature_names_in_) == ["x0", "x1", "x2"]


def test_column_labels_that_are_not_text_come_back_as_they_were():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=[10, 20, 30])
    model = quick().fit(table, table[20] > 0)
    assert model.select(table[[30, 20, 10]])[20].all()
    assert model.transform(table)[20].equals(table[20])
