"""What every baseline is given, what it gives back, and whether its masks are faithful."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from diwift_dist.config import Settings
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.cost_table import cost_model
from diwift_dist.costs.payoff import Payoff
from diwift_dist.estimates import mean
from diwift_dist.runs.stages import MemoryStages, Stages
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import Cells, Masks, Rows, RowSource, scan
from diwift_dist.tasks import Regression, Task
from diwift_dist.tasks.metrics import Estimates, classification_estimates

Trial = dict[str, float]
"""The settings of one attempt by a method."""
Judge = Callable[[Cells, Masks], NDArray[np.float64]]
"""Predictions from the cells that the masks show."""
Part = TypeVar("Part")

_STEPS = 2000
_WIDEST_SEARCH = 48
_ROWS_PER_CLASS = (10_000, 100_000)
_LARGEST_IMBALANCE = 30
_NUMERIC_FLIP = 0.1  # standard deviations of the target


class MaskedPredictor(Protocol):
    def predict_with_mask(self, cells: Cells) -> tuple[NDArray[np.float64], Masks]:
        """Predictions as `tasks` describes them, and the cells that the method says it used."""


@dataclass(frozen=True)
class BenchmarkData:
    """One table, as every method meets it. No method looks at `data.test`. Exposures go through `per_exposure`."""

    data: Dataset
    settings: Settings
    stages: Stages = field(default_factory=MemoryStages)
    parts: dict[str, object] = field(default_factory=dict, repr=False)

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def steps(self) -> int:
        """The most optimiser steps, or boosting rounds, in one stage of a baseline's trial."""
        return math.ceil(_STEPS * self.settings.effort)

    @property
    def width(self) -> int:
        return len(self.data.encoder.columns)

    @property
    def task(self) -> Task:
        return self.data.encoder.task

    @cached_property
    def costs(self) -> CostModel:
        return cost_model(self.settings.selection, self.data.encoder)

    @cached_property
    def payoff(self) -> Payoff | None:
        return Payoff.of(self.settings.decision, self.data.encoder)

    def estimates(self, rows: Rows, predictions: NDArray[np.float64], masks: Masks) -> Estimates:
        """The task's metrics, columns per row and, if the settings have costs, cost per row.

        If errors have costs too, there is their sum with the fees, with every method deciding at the same threshold.
        """
        counted = rows.weights > 0
        rows, predictions, masks = rows.take(counted), predictions[counted], masks[counted]
        weights, encoder = rows.weights.astype(np.float64), self.data.encoder
        if rows.targets is None:
            estimates = classification_estimates(rows.labels, predictions, weights)
        else:
            estimates = encoder.loss.estimates(rows.targets, encoder.decode_targets(predictions[:, 0]), weights)
        weights = rows.row_weights.astype(np.float64)
        estimates["columns_per_row"] = mean(masks.sum(1), weights)
        if self.settings.selection.costs is not None:
            estimates["cost_per_row"] = mean(self.costs.cost(masks), weights)
            if (payoff := self.payoff) is not None:
                errors = payoff.error_costs(rows.cells, rows.labels, predictions[:, 1] >= payoff.thresholds(rows.cells))
                paid = masks | np.isin(encoder.names, self.settings.decision.stakes)
                estimates["errors_plus_fees"] = mean(errors + self.costs.cost(paid), weights)
        return estimates

    @cached_property
    def kept_shares(self) -> NDArray[np.float64]:
        """The share of each stratum that `train` and `valid` hold.

        Thinning a very common class lets a few thousand batches meet enough of a rare one.
        """
        counts = np.maximum(self.data.train.stratum_counts, 1)
        if isinstance(self.task, Regression):
            return np.full(len(counts), min(1, _ROWS_PER_CLASS[1] / counts.sum()))
        return np.minimum(1, np.clip(_LARGEST_IMBALANCE * counts.min(), *_ROWS_PER_CLASS) / counts)

    @cached_property
    def train(self) -> Rows:
        return self._thinned(self.data.train, "train")

    @cached_property
    def valid(self) -> Rows:
        return self._thinned(self.data.valid, "valid")

    def _thinned(self, source: RowSource, name: str) -> Rows:
        rng = np.random.default_rng(derive_seed(self.seed, "thin", name))
        kept = [rows.take(rng.random(len(rows)) < self.kept_shares[rows.strata]) for rows in scan(source)]
        return Rows.concatenate(kept)

    def unthinned(self, scorer: MaskedPredictor) -> MaskedPredictor:
        """A scorer fitted to `train`, with the table's own class balance put back."""
        return scorer if isinstance(self.task, Regression) else _Reweighted(scorer, 1 / self.kept_shares)

    def shared(self, name: str, compute: Callable[[], Part]) -> Part:
        """Work that several trials or methods have in common is done once."""
        if name not in self.parts:
            self.parts[name] = compute()
        return cast(Part, self.parts[name])

    def column_counts(self) -> list[int]:
        """`selection.max_columns`, or else half, three quarters and a quarter of the columns."""
        if (bound := self.settings.selection.max_columns) is not None:
            return [int(np.clip(bound, 1, self.width))]
        counts = [math.ceil(share * min(self.width, _WIDEST_SEARCH)) for share in (0.5, 0.75, 0.25)]
        return list(dict.fromkeys(counts))


@dataclass(frozen=True)
class _Reweighted:
    scorer: MaskedPredictor
    class_weights: NDArray[np.float64]

    def predict_with_mask(self, cells: Cells) -> tuple[NDArray[np.float64], Masks]:
        probabilities, masks = self.scorer.predict_with_mask(cells)
        weighted = probabilities * self.class_weights
        return weighted / weighted.sum(1, keepdims=True), masks


def flip_rate(task: Task, scorer: MaskedPredictor, cells: Cells, seed: int = 0, repeats: int = 3) -> float:
    """The share of rows whose answer changes when their unselected cells are taken from another row.

    The answer is the likeliest class. A number changes if it moves by a tenth of the target's standard deviation.
    """
    rng = np.random.default_rng(derive_seed(seed, "swap"))
    before, masks = scorer.predict_with_mask(cells)

    def flips() -> NDArray[np.bool_]:
        after = scorer.predict_with_mask(np.where(masks, cells, rng.permutation(cells)))[0]
        if isinstance(task, Regression):
            return np.abs(after - before)[:, 0] > _NUMERIC_FLIP
        return after.argmax(1) != before.argmax(1)

    return float(np.mean([flips() for _ in range(repeats)]))
