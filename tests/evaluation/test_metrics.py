import numpy as np
import pytest
from sklearn import metrics as reference

from diwift_dist.evaluation.metrics import Ranking, classification_metrics, mean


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


@pytest.mark.parametrize("figure", [Ranking.auc, Ranking.average_precision])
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
