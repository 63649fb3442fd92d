"""What a model said of some rows, and its metrics on them. `model_metrics` is the one call that most callers need."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.estimates import Estimate, Interval, mean, proportion
from diwift_dist.model import Model
from diwift_dist.tables.dataset import as_rates
from diwift_dist.tables.rows import Masks, Rows
from diwift_dist.tasks import Regression, Task
from diwift_dist.tasks.metrics import Estimates, Metrics, classification_estimates, log_loss_saved, values_of

REFERENCE_PRICE = 0.005
"""Of a column of average cost, as a share of the null loss, whatever price a fit trained with."""


@dataclass(frozen=True)
class Outcomes:
    """One entry for each row.

    truth, decisions: class codes or, in regression, the target and its prediction in the target's units.
    probabilities: [rows, classes]; regression has no classes.
    weights: above zero. stands_for: how many rows of the split each stands for; 1 unless the split was thinned.
    column_counts, costs: how many cells the row read, and what they cost.
    clusters: as in `Rows.clusters`. at_risk: what a wrong decision would cost, if the model has a payoff.
    exposures: if the model has them.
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
    at_risk: Float64s | None = None
    exposures: Float64s | None = None

    @classmethod
    def of(cls, model: Model, rows: Rows) -> tuple["Outcomes", Masks]:
        task = model.task
        outputs, masks = model.predict_with_mask(rows.cells)
        if isinstance(task, Regression):
            assert rows.targets is not None
            said = rows.targets, model.answers(outputs), outputs[:, :0]
        else:
            said = rows.labels, model.decide(outputs, rows.cells), outputs
        weights, counts = rows.weights.astype(np.float64), masks.sum(axis=1, dtype=np.int32)
        costs, at_risk = model.calls.cost(rows.cells, masks), None
        if model.payoff is not None:
            at_risk = model.payoff.error_costs(rows.cells, rows.labels, 1 - rows.labels)
        exposures = None if model.encoder.exposure is None else model.encoder.exposures(rows.cells)
        return cls(task, *said, weights, np.ones(len(rows)), counts, costs, rows.clusters, at_risk, exposures), masks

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

    @property
    def error_costs(self) -> Float64s:
        """With a payoff: what each decision cost."""
        assert self.at_risk is not None
        return self.at_risk * (self.decisions != self.truth)

    def mean(self, values: NDArray) -> Estimate:
        return mean(values, self.weights, self.clusters)

    def proportion(self, happened: NDArray[np.bool_]) -> tuple[float, Interval]:
        return proportion(happened, self.weights, self.clusters)


def model_metrics(model: Model, rows: Rows) -> Metrics:
    """The values of `model_estimates`."""
    return values_of(model_estimates(model, rows))


def model_estimates(model: Model, rows: Rows) -> Estimates:
    """A model's metrics on weighted rows. Two models' estimates on the same rows subtract to a paired difference.

    Classification: auc, average_precision, log_loss and accuracy (at the model's threshold). Regression: its
    loss's, in the target's units. Both: columns_per_row, cost_per_row, and d2, the share of the best constant
    prediction's loss that the model saves. Under the profit objective: total_cost, a row's errors and fees together.
    """
    return estimates_of(Outcomes.of(model, rows.take(rows.weights > 0))[0], with_total=model.objective == "profit")


def estimates_of(outcomes: Outcomes, with_total: bool = False) -> Estimates:
    """The same, from what the model said."""
    estimates = outcome_estimates(outcomes) | reading_estimates(outcomes)
    if outcomes.is_regression:
        return estimates | {"d2": estimates[outcomes.task.primary_metric]}
    accuracy = outcomes.mean(outcomes.decisions == outcomes.truth) if len(outcomes) else None
    d2 = log_loss_saved(outcomes.truth, outcomes.probabilities, outcomes.weights)
    if with_total:
        estimates["total_cost"] = outcomes.mean(outcomes.error_costs + outcomes.costs) if len(outcomes) else None
    return estimates | {"accuracy": accuracy, "d2": d2 and replace(d2, clusters=outcomes.clusters)}


def outcome_estimates(outcomes: Outcomes, positive: int = 1) -> Estimates:
    """The task's headline metrics."""
    if isinstance(outcomes.task, Regression):
        exposures = 1.0 if outcomes.exposures is None else outcomes.exposures
        found = outcomes.task.loss.estimates(outcomes.truth, outcomes.decisions, outcomes.weights, exposures)
    else:
        found = classification_estimates(outcomes.truth, outcomes.probabilities, outcomes.weights, positive)
    return {name: each and replace(each, clusters=outcomes.clusters) for name, each in found.items()}


def reading_estimates(outcomes: Outcomes) -> Estimates:
    per_row: dict[str, NDArray] = {"columns_per_row": outcomes.column_counts, "cost_per_row": outcomes.costs}
    return {name: outcomes.mean(values) if len(outcomes) else None for name, values in per_row.items()}


def model_score(model: Model, rows: Rows, null_loss: float) -> Estimate:
    """loss / null loss + REFERENCE_PRICE * a row's cost in average columns, as a mean over rows. Lower is better.

    An average column costs the full row's cost over the number of columns, so the currency does not matter, and
    without costs the second term counts columns. Under the profit objective, the score is the cost of errors and
    fees, as a share of that of the better constant decision.
    """
    if model.objective == "profit":
        outcomes = Outcomes.of(model, rows)[0]
        assert outcomes.at_risk is not None
        constant = np.bincount(outcomes.truth, outcomes.weights * outcomes.at_risk, 2).min() / outcomes.weights.sum()
        return outcomes.mean((outcomes.error_costs + outcomes.costs) / (constant or 1.0))
    rows = as_rates(rows, model.encoder)
    predictions, masks = model.predict_with_mask(rows.cells)
    costs = model.cost_model
    columns = costs.cost(masks) * masks.shape[1] / costs.full_cost if costs.full_cost else masks.sum(1)
    return mean(model.task.row_losses(rows.labels, predictions) / null_loss + REFERENCE_PRICE * columns, rows.weights)
