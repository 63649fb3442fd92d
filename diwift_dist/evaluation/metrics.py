"""Metrics of predictions, for either task. `model_metrics` is the one call that most callers need."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diwift_dist.estimates import Estimate, Floats, Interval, mean
from diwift_dist.evaluation.outcomes import Outcomes
from diwift_dist.evaluation.ranking import macro_average, rankings
from diwift_dist.evaluation.schema import Metrics
from diwift_dist.model import Model
from diwift_dist.tables.rows import Rows
from diwift_dist.tasks import Regression, Task, classification

Estimates = dict[str, Estimate | None]

TITLES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "accuracy": "Accuracy",
    "d2": "D²",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "columns_per_row": "Columns per row",
    "cost_per_row": "Cost per row",
}


def primary_metric(task: Task) -> str:
    """The name of the metric that leads a summary. Higher is better, and 1 is perfect."""
    return "r2" if isinstance(task, Regression) else "auc"


def model_metrics(model: Model, rows: Rows) -> Metrics:
    """The values of `model_estimates`."""
    return values_of(model_estimates(model, rows))


def model_estimates(model: Model, rows: Rows) -> Estimates:
    """A model's metrics on weighted rows. Two models' estimates on the same rows subtract to a paired difference.

    Classification: auc, average_precision, log_loss and accuracy (at the model's threshold). Regression: r2, rmse
    and mae, in the target's units. Both: columns_per_row, cost_per_row, and d2, the share of the best constant
    prediction's loss that the model saves.
    """
    rows = rows.take(rows.weights > 0)
    outcomes, _ = Outcomes.of(model, rows)
    estimates = outcome_estimates(outcomes) | reading_estimates(outcomes)
    if outcomes.is_regression:
        return estimates | {"d2": estimates["r2"]}
    accuracy = outcomes.mean(outcomes.decisions == outcomes.truth) if len(rows) else None
    d2 = _log_loss_saved(outcomes.truth, outcomes.probabilities, outcomes.weights)
    return estimates | {"accuracy": accuracy, "d2": d2 and replace(d2, clusters=outcomes.clusters)}


def outcome_estimates(outcomes: Outcomes, positive: int = 1) -> Estimates:
    """The task's three headline metrics."""
    if outcomes.is_regression:
        found = regression_estimates(outcomes.truth, outcomes.decisions, outcomes.weights)
    else:
        found = classification_estimates(outcomes.truth, outcomes.probabilities, outcomes.weights, positive)
    return {name: each and replace(each, clusters=outcomes.clusters) for name, each in found.items()}


def reading_estimates(outcomes: Outcomes) -> Estimates:
    per_row: dict[str, NDArray] = {"columns_per_row": outcomes.column_counts, "cost_per_row": outcomes.costs}
    return {name: outcomes.mean(values) if len(outcomes) else None for name, values in per_row.items()}


def interval_of(name: str, estimate: Estimate) -> Interval | None:
    """Within the range that the metric can take. One row says nothing of the sampling error."""
    if len(estimate.errors) < 2:
        return None
    if name in ("auc", "average_precision", "ks"):
        return estimate.share_interval()
    low, high = estimate.interval()
    if name in ("r2", "d2"):
        return [low, min(high, 1.0)]
    return [max(low, 0.0), high] if name in TITLES else [low, high]


def values_of(estimates: Estimates) -> Metrics:
    return {name: None if estimate is None else estimate.value for name, estimate in estimates.items()}


def classification_estimates(labels: NDArray, probabilities: Floats, weights: Floats, positive: int = 1) -> Estimates:
    """From class codes, probabilities [rows, classes] and weights above zero.

    Beyond two classes, AUC and average precision are plain means over the classes that occur, each against the rest.
    """
    ranked = rankings(labels, probabilities, weights, positive).values()
    return {
        "auc": macro_average([ranking.auc() for ranking in ranked]),
        "average_precision": macro_average([ranking.average_precision() for ranking in ranked]),
        "log_loss": mean(row_losses(labels, probabilities), weights) if len(labels) else None,
    }


def regression_estimates(targets: Floats, predictions: Floats, weights: Floats) -> Estimates:
    """From targets and predictions [rows] in the same units, and weights above zero."""
    if not len(targets):
        return dict.fromkeys(("r2", "rmse", "mae"))
    squared = mean(np.square(predictions - targets), weights)
    variance = mean(np.square(targets - np.average(targets, weights=weights)), weights)
    rmse = squared.value**0.5
    return {
        "r2": _share_saved(squared, variance) if np.ptp(targets) else None,
        "rmse": Estimate(rmse, squared.errors / (2 * rmse or 1)),
        "mae": mean(np.abs(predictions - targets), weights),
    }


def classification_metrics(labels: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None) -> Metrics:
    """AUC, average precision and log loss, from class codes and probabilities [rows, classes]."""
    return values_of(classification_estimates(*_weighted(np.asarray(labels, np.int64), probabilities, weights)))


def regression_metrics(targets: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None) -> Metrics:
    """R², RMSE and MAE, from one target and one prediction for each row."""
    return values_of(regression_estimates(*_weighted(np.asarray(targets, np.float64), predictions, weights)))


def row_losses(labels: NDArray, probabilities: Floats) -> Floats:
    """Each row's log loss, in nats."""
    return classification(probabilities.shape[1]).row_losses(labels, probabilities)


def confusion(labels: NDArray, decisions: NDArray, weights: Floats, classes: int) -> Floats:
    """Weighted counts of label by decision."""
    return np.bincount(labels * classes + decisions, weights, classes**2).astype(np.float64).reshape(classes, classes)


def _weighted(truth: NDArray, predictions: ArrayLike, weights: ArrayLike | None) -> tuple[NDArray, Floats, Floats]:
    weights = np.ones(len(truth)) if weights is None else np.asarray(weights, np.float64)
    counted = weights > 0
    return truth[counted], np.asarray(predictions, np.float64)[counted], weights[counted]


def _log_loss_saved(labels: NDArray, probabilities: Floats, weights: Floats) -> Estimate | None:
    if len(np.unique(labels)) < 2:
        return None
    constant = -np.log(np.bincount(labels, weights)[labels] / weights.sum())
    return _share_saved(mean(row_losses(labels, probabilities), weights), mean(constant, weights))


def _share_saved(loss: Estimate, null_loss: Estimate) -> Estimate:
    ratio = loss.value / null_loss.value
    return Estimate(1 - ratio, (ratio * null_loss.errors - loss.errors) / null_loss.value)
