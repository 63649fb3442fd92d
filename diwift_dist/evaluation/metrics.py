"""Metrics of what a model said of some rows. `model_metrics` is the one call that most callers need."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.estimates import Estimate, Interval, mean, proportion
from diwift_dist.evaluation.schema import Metrics
from diwift_dist.model import Model
from diwift_dist.tables.rows import Masks, Rows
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
REFERENCE_PRICE = 0.005
"""Of a column of average cost, as a share of the null loss, whatever price a fit trained with."""


class Ranking:
    """Rows of one class against the rest, grouped by score from the highest down. Weights are above zero."""

    def __init__(self, is_positive: NDArray[np.bool_], scores: Float64s, weights: Float64s) -> None:
        negated, self._level = np.unique(-scores, return_inverse=True)
        self._is_positive, self._weights = is_positive, weights
        self.scores = -negated
        self.rows_reached = np.cumsum(np.bincount(self._level))
        self.positives = np.bincount(self._level, weights * is_positive)
        self.negatives = np.bincount(self._level, weights * ~is_positive)
        self.true_positives = np.cumsum(self.positives)
        self.false_positives = np.cumsum(self.negatives)

    @property
    def recall(self) -> Float64s:
        return self.true_positives / self.true_positives[-1]

    @property
    def false_positive_rate(self) -> Float64s:
        return self.false_positives / self.false_positives[-1]

    @property
    def precision(self) -> Float64s:
        return self.true_positives / (self.true_positives + self.false_positives)

    def auc(self) -> Estimate:
        positives, negatives = self.true_positives[-1], self.false_positives[-1]
        negatives_below = 1 - (self.false_positives - self.negatives / 2) / negatives
        positives_above = (self.true_positives - self.positives / 2) / positives
        value = self.positives @ negatives_below / positives
        return self._estimate(value, (negatives_below - value) / positives, (positives_above - value) / negatives)

    def average_precision(self) -> Estimate:
        positives, precision = self.true_positives[-1], self.precision
        value = self.positives @ precision / positives
        # A row also moves the precision at every level from its own down.
        leverage = self.positives / (self.true_positives + self.false_positives)
        raised = np.cumsum((leverage * (1 - precision))[::-1])[::-1]
        lowered = np.cumsum((leverage * precision)[::-1])[::-1]
        return self._estimate(value, (precision - value + raised) / positives, -lowered / positives)

    def ks(self) -> Estimate:
        """The Kolmogorov-Smirnov statistic: the most by which recall exceeds the false-positive rate."""
        best = int(np.argmax(self.recall - self.false_positive_rate))
        recall, rate, alerted = self.recall[best], self.false_positive_rate[best], np.arange(len(self.scores)) <= best
        by_positive, by_negative = (
            (alerted - recall) / self.true_positives[-1],
            (rate - alerted) / self.false_positives[-1],
        )
        return self._estimate(recall - rate, by_positive, by_negative)

    def recall_at(self, false_positive_rate: float) -> float:
        """The best recall of any threshold that stays within the rate."""
        return float(self.recall[self.false_positive_rate <= false_positive_rate + 1e-12].max(initial=0.0))

    def _estimate(self, value: float, by_positive: Float64s, by_negative: Float64s) -> Estimate:
        derivative = np.where(self._is_positive, by_positive[self._level], by_negative[self._level])
        return Estimate(min(float(value), 1.0), self._weights * derivative)


def rankings(labels: NDArray, probabilities: Float64s, weights: Float64s, positive: int = 1) -> dict[int, Ranking]:
    """The positive one of two classes, or else each class that occurs; none where only one class occurs."""
    present = np.unique(labels).tolist()
    if len(present) < 2:
        return {}
    ranked = [positive] if probabilities.shape[1] == 2 else present
    return {label: Ranking(labels == label, probabilities[:, label], weights) for label in ranked}


def macro_average(estimates: Sequence[Estimate]) -> Estimate | None:
    if not estimates:
        return None
    return Estimate(float(np.mean([e.value for e in estimates])), np.mean([e.errors for e in estimates], axis=0))


@dataclass(frozen=True)
class Outcomes:
    """One entry for each row.

    truth, decisions: class codes or, in regression, the target and its prediction in the target's units.
    probabilities: [rows, classes]; regression has no classes.
    weights: above zero. stands_for: how many rows of the split each stands for; 1 unless the split was thinned.
    column_counts, costs: how many cells the row read, and what they cost.
    clusters: as in `Rows.clusters`.
    """

    task: Task
    truth: NDArray
    decisions: NDArray
    probabilities: Float64s
    weights: Float64s
    stands_for: Float64s
    column_counts: NDArray[np.int32]
    costs: Float64s
    clusters: NDArray | None = None

    @classmethod
    def of(cls, model: Model, rows: Rows) -> tuple["Outcomes", Masks]:
        task = model.task
        outputs, masks = model.predict_with_mask(rows.cells)
        if isinstance(task, Regression):
            assert rows.targets is not None
            said = rows.targets, model.answers(outputs), outputs[:, :0]
        else:
            said = rows.labels, model.decide(outputs), outputs
        weights, counts = rows.weights.astype(np.float64), masks.sum(axis=1, dtype=np.int32)
        return cls(task, *said, weights, np.ones(len(rows)), counts, model.cost_model.cost(masks), rows.clusters), masks

    @classmethod
    def concatenate(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._arrays}
        return cls(parts[0].task, **arrays)

    def __len__(self) -> int:
        return len(self.truth)

    def take(self, index: NDArray) -> "Outcomes":
        return replace(self, **{name: getattr(self, name)[index] for name in self._arrays})

    @property
    def _arrays(self) -> list[str]:
        return [field.name for field in fields(self) if isinstance(getattr(self, field.name), np.ndarray)]

    def grouped(self, codes: NDArray) -> list[tuple[int, "Outcomes"]]:
        """Each code that occurs with its rows, in the order of the codes."""
        order = np.argsort(codes, kind="stable")
        found, starts = np.unique(codes[order], return_index=True)
        return list(zip(found.tolist(), map(self.take, np.split(order, starts[1:])), strict=True))

    @property
    def is_regression(self) -> bool:
        return isinstance(self.task, Regression)

    @property
    def rows(self) -> int:
        """How many rows of the split these stand for."""
        return round(self.stands_for.sum())

    @property
    def residuals(self) -> Float64s:
        """Regression: the target less its prediction."""
        return self.truth - self.decisions

    def mean(self, values: NDArray) -> Estimate:
        return mean(values, self.weights, self.clusters)

    def proportion(self, happened: NDArray[np.bool_]) -> tuple[float, Interval]:
        return proportion(happened, self.weights, self.clusters)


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


def classification_estimates(
    labels: NDArray, probabilities: Float64s, weights: Float64s, positive: int = 1
) -> Estimates:
    """From class codes, probabilities [rows, classes] and weights above zero.

    Beyond two classes, AUC and average precision are plain means over the classes that occur, each against the rest.
    """
    ranked = rankings(labels, probabilities, weights, positive).values()
    return {
        "auc": macro_average([ranking.auc() for ranking in ranked]),
        "average_precision": macro_average([ranking.average_precision() for ranking in ranked]),
        "log_loss": mean(row_losses(labels, probabilities), weights) if len(labels) else None,
    }


def regression_estimates(targets: Float64s, predictions: Float64s, weights: Float64s) -> Estimates:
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


def row_losses(labels: NDArray, probabilities: Float64s) -> Float64s:
    """Each row's log loss, in nats."""
    return classification(probabilities.shape[1]).row_losses(labels, probabilities)


def confusion(labels: NDArray, decisions: NDArray, weights: Float64s, classes: int) -> Float64s:
    """Weighted counts of label by decision."""
    return np.bincount(labels * classes + decisions, weights, classes**2).astype(np.float64).reshape(classes, classes)


def _weighted(truth: NDArray, predictions: ArrayLike, weights: ArrayLike | None) -> tuple[NDArray, Float64s, Float64s]:
    weights = np.ones(len(truth)) if weights is None else np.asarray(weights, np.float64)
    counted = weights > 0
    return truth[counted], np.asarray(predictions, np.float64)[counted], weights[counted]


def _log_loss_saved(labels: NDArray, probabilities: Float64s, weights: Float64s) -> Estimate | None:
    if len(np.unique(labels)) < 2:
        return None
    constant = -np.log(np.bincount(labels, weights)[labels] / weights.sum())
    return _share_saved(mean(row_losses(labels, probabilities), weights), mean(constant, weights))


def _share_saved(loss: Estimate, null_loss: Estimate) -> Estimate:
    ratio = loss.value / null_loss.value
    return Estimate(1 - ratio, (ratio * null_loss.errors - loss.errors) / null_loss.value)


def model_score(model: Model, rows: Rows, null_loss: float) -> Estimate:
    """loss / null loss + REFERENCE_PRICE * a row's cost in average columns, as a mean over rows. Lower is better.

    An average column costs the full row's cost over the number of columns, so the currency does not matter, and
    without costs the second term counts columns.
    """
    predictions, masks = model.predict_with_mask(rows.cells)
    costs = model.cost_model
    columns = costs.cost(masks) * masks.shape[1] / costs.full_cost if costs.full_cost else masks.sum(1)
    return mean(model.task.row_losses(rows.labels, predictions) / null_loss + REFERENCE_PRICE * columns, rows.weights)
