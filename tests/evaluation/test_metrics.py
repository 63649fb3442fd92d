import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics as reference

from diwift_dist.estimates import mean
from diwift_dist.evaluation.metrics import model_estimates, model_metrics
from diwift_dist.tasks.metrics import Ranking, classification_metrics, regression_estimates, values_of
from tests.evaluation.known import PRICES, calibrated_rows, known_model, priced_rows


def draw(rng, rows, classes=2):
    probabilities = rng.dirichlet(np.ones(classes), rows)
    labels = (rng.random(rows)[:, None] > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return labels, probabilities


def test_binary_figures_match_scikit_learn_with_ties_and_weights():
    rng = np.random.default_rng(0)
    labels, probabilities = draw(rng, 500)
    scores = probabilities[:, 1].round(1).clip(0.05, 0.95)
    weights = rng.integers(0, 4, 500)
    assert classification_metrics(labels, np.column_stack([1 - scores, scores]), weights) == pytest.approx(
        {
            "auc": reference.roc_auc_score(labels, scores, sample_weight=weights),
            "average_precision": reference.average_precision_score(labels, scores, sample_weight=weights),
            "log_loss": reference.log_loss(labels, scores, sample_weight=weights),
        }
    )


def test_several_classes_are_averaged_one_against_the_rest():
    labels, probabilities = draw(np.random.default_rng(1), 400, classes=4)
    assert classification_metrics(labels, probabilities) == pytest.approx(
        {
            "auc": reference.roc_auc_score(labels, probabilities, multi_class="ovr"),
            "average_precision": reference.average_precision_score(np.eye(4)[labels], probabilities),
            "log_loss": reference.log_loss(labels, probabilities),
        }
    )


def test_an_absent_class_is_left_out_of_the_average():
    probabilities = [[0.6, 0.1, 0.3], [0.1, 0.2, 0.7]]
    assert classification_metrics([0, 2], probabilities)["auc"] == 1


def test_figures_that_the_rows_cannot_define_are_none():
    one_class = classification_metrics([1, 1], [[0.5, 0.5], [0.5, 0.5]])
    assert one_class == {"auc": None, "average_precision": None, "log_loss": pytest.approx(np.log(2))}
    assert set(classification_metrics([], np.zeros((0, 2))).values()) == {None}


@pytest.mark.parametrize("figure", [Ranking.auc, Ranking.average_precision, Ranking.ks])
def test_a_rows_error_is_the_derivative_by_its_weight(figure):
    rng = np.random.default_rng(2)
    labels, probabilities = draw(rng, 30)
    scores, weights = probabilities[:, 1].round(1), rng.uniform(0.5, 2, 30)
    estimate = figure(Ranking(labels == 1, scores, weights))
    nudged = [figure(Ranking(labels == 1, scores, weights * (1 + 1e-6 * row))).value for row in np.eye(30)]
    np.testing.assert_allclose(estimate.errors, (np.array(nudged) - estimate.value) / 1e-6, atol=1e-6)


@pytest.mark.parametrize("figure", [Ranking.auc, Ranking.average_precision])
def test_standard_errors_match_the_spread_over_fresh_samples(figure):
    rng, ones = np.random.default_rng(3), np.ones(400)
    single, paired = [], []
    for _ in range(300):
        labels, probabilities = draw(rng, 400)
        scores = probabilities[:, 1]
        single.append(figure(Ranking(labels == 1, scores, ones)))
        paired.append(single[-1] - figure(Ranking(labels == 1, scores + rng.normal(0, 0.1, 400), ones)))
    for estimates in (single, paired):
        spread = np.std([estimate.value for estimate in estimates])
        assert np.mean([estimate.standard_error for estimate in estimates]) == pytest.approx(spread, rel=0.12)


def test_a_share_keeps_its_interval_inside_the_unit_range():
    low, high = mean(np.arange(20) > 0, np.ones(20)).share_interval()
    assert 0 < low < 0.95 < high < 1
    assert mean(np.ones(20), np.ones(20)).share_interval() is None


def test_recall_at_a_false_positive_rate():
    ranking = Ranking(np.array([1, 0, 1, 0, 1, 0, 0]) == 1, -np.arange(7.0), np.ones(7))
    assert [ranking.recall_at(rate) for rate in (0.1, 0.25, 0.5)] == pytest.approx([1 / 3, 2 / 3, 1])


def test_ks_matches_scipy():
    labels, probabilities = draw(np.random.default_rng(4), 300)
    scores = probabilities[:, 1].round(2)
    expected = ks_2samp(scores[labels == 1], scores[labels == 0]).statistic
    assert Ranking(labels == 1, scores, np.ones(300)).ks().value == pytest.approx(expected)


def regression_metrics(targets, predictions, weights):
    return values_of(regression_estimates(*(np.asarray(each, np.float64) for each in (targets, predictions, weights))))


def test_regression_metrics_match_scikit_learn_with_weights():
    rng = np.random.default_rng(5)
    targets, weights = 1e9 + rng.exponential(size=200), rng.integers(0, 4, 200)
    predictions = targets + rng.normal(0.1, 0.5, 200)
    assert regression_metrics(targets, predictions, weights) == pytest.approx(
        {
            "r2": reference.r2_score(targets, predictions, sample_weight=weights),
            "rmse": reference.root_mean_squared_error(targets, predictions, sample_weight=weights),
            "mae": reference.mean_absolute_error(targets, predictions, sample_weight=weights),
        }
    )
    assert regression_metrics([2.0, 2.0], [2.0, 2.0], [1, 1]) == {"r2": None, "rmse": 0, "mae": 0}


@pytest.mark.parametrize("name", ["r2", "rmse", "mae"])
def test_a_regression_metrics_errors_are_its_derivatives_by_the_weights(name):
    targets, noise, weights = np.random.default_rng(6).uniform(0.5, 2, (3, 20))
    estimate = regression_estimates(targets, targets * noise, weights)[name]
    nudged = [regression_metrics(targets, targets * noise, weights * (1 + 1e-7 * row))[name] for row in np.eye(20)]
    np.testing.assert_allclose(estimate.errors, (np.array(nudged) - estimate.value) / 1e-7, atol=1e-5)


def test_a_models_metrics_are_those_of_its_predictions_and_pair_with_anothers():
    rows, model = calibrated_rows(2000), known_model()
    probabilities, masks = model.predict_with_mask(rows.cells)
    metrics = model_metrics(model, rows)
    assert metrics["d2"] == pytest.approx(reference.d2_log_loss_score(rows.labels, probabilities))
    assert metrics["accuracy"] == pytest.approx(reference.accuracy_score(rows.labels, probabilities.argmax(1)))
    assert metrics["columns_per_row"] == pytest.approx(masks.sum(1).mean())
    assert (model_estimates(model, rows)["d2"] - model_estimates(known_model(slope=3), rows)["d2"]).interval()[0] > 0
    assert set(model_metrics(model, rows.take(slice(0))).values()) == {None}


def test_a_regressors_metrics_are_in_the_targets_units():
    rows = priced_rows(500)
    metrics, predicted = model_metrics(known_model(encoder=PRICES), rows), 1000 + 10 * rows.cells[:, 0].astype(float)
    assert metrics["mae"] == pytest.approx(reference.mean_absolute_error(rows.targets, predicted))
    assert metrics["d2"] == metrics["r2"] == pytest.approx(reference.r2_score(rows.targets, predicted))
