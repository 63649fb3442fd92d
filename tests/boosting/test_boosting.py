"""When boosting stops, and that the arrays which a model keeps give what LightGBM itself does."""

import itertools

import lightgbm
import numpy as np
import pytest

from diwift_dist.boosting.booster import train_booster
from diwift_dist.boosting.trees import as_arrays
from diwift_dist.model.boosted import BoostedHead, tree_inputs
from diwift_dist.model.features import FeatureKind, FeatureMap
from diwift_dist.model.head import Head
from diwift_dist.tasks import classification

RNG = np.random.default_rng(0)
COLUMN, KIND = (
    np.array([0, 1, 1, 2, 3, 4, 5]),
    np.array([FeatureKind.VALUE, FeatureKind.MISSING, *[FeatureKind.VALUE] * 5]),
)
FEATURES = FeatureMap(COLUMN, KIND, *np.float32([[-1e30] * 7, [1e30] * 7, [0] * 7]), *np.zeros((2, 6, 0), np.float32))


def rows(count):
    cells = RNG.normal(size=(count, 6)).round(1).astype(np.float32)  # with ties, zeros and negative zeros
    cells[RNG.random(count) < 0.2, 1] = np.nan
    return cells, RNG.random(cells.shape) < [1, 0.7, 0.7, 0.7, 0.7, 0.7]


@pytest.fixture(scope="module", params=[2, 3])
def boosted(request):
    cells, masks = rows(1500)
    signal = np.nansum(cells, 1) + cells[:, 0] * cells[:, 2] + 3 * np.isnan(cells[:, 1])
    objective = {"objective": "binary"} if request.param == 2 else {"objective": "multiclass", "num_class": 3}
    data = lightgbm.Dataset(tree_inputs(FEATURES, cells, masks), np.digitize(signal, [0, 2][: request.param - 1]))
    booster = lightgbm.train(objective | {"num_leaves": 32, "num_threads": 1, "verbosity": -1}, data, 12)
    return booster, BoostedHead.from_saved(as_arrays(FEATURES, booster.dump_model()).to_saved())


def test_predictions_match_lightgbm_at_ties_gaps_and_hidden_cells(boosted):
    booster, head = boosted
    cells, masks = rows(600)
    cells[:50, 0] = np.nan  # which training never saw
    cells[50:100, 2] = np.resize(head.threshold[head.feature == 3], 50).clip(-9, 9)
    cells[np.abs(cells) < 1e-30] *= 0  # as LightGBM reads them
    expected = booster.predict(tree_inputs(FEATURES, cells, masks), raw_score=True, num_threads=1)
    np.testing.assert_allclose(head.raw_predict(cells, masks), expected.reshape(600, -1), atol=1e-5)


def test_a_hidden_cell_differs_from_a_missing_one_and_its_value_changes_nothing(boosted):
    head, cells = boosted[1], np.float32([[0, np.nan, 0, 0, 0, 0]] * 2 + [[0, 5, 0, 0, 0, 0]])
    missing, hidden, hidden_too = head.raw_predict(
        cells, np.c_[[True] * 3, [True, False, False], np.ones((3, 4), bool)]
    )
    assert (missing != hidden).any()
    assert hidden.tobytes() == hidden_too.tobytes()


@pytest.mark.parametrize("size", [0, 1, 5])
def test_coalitions_match_plain_predictions(boosted, size):
    head, cells = boosted[1], rows(7)[0]
    columns = np.sort(RNG.random((7, 6)).argsort(1)[:, :size])
    coalitions = np.array(list(itertools.product([False, True], repeat=size)), bool).reshape(2**size, size)
    expected = Head.coalition_predict(head, cells, columns, coalitions)
    np.testing.assert_array_equal(head.coalition_predict(cells, columns, coalitions), expected)


def test_patience_that_grows_with_the_rounds_outlasts_a_noisy_plateau():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(4300, 6))
    labels = (np.sin(3 * cells).sum(1) + rng.logistic(size=len(cells)) > 0).astype(int)
    train, valid = ({"data": cells[part], "label": labels[part]} for part in (slice(4000), slice(4000, None)))
    stumps = {"num_leaves": 2, "learning_rate": 0.3}
    hasty, patient = (
        train_booster(classification(2), stumps, train, valid, 3000, 0, patience=2, patience_share=share)
        for share in (0.0, 0.3)
    )
    assert 2 * hasty.best_iteration < patient.best_iteration < 3000
    assert patient.best_score["valid_0"]["binary_logloss"] < hasty.best_score["valid_0"]["binary_logloss"] - 0.02
