"""What a model said of some rows, beside the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.estimates import Estimate, Floats, Interval, mean, proportion
from diwift_dist.model import Model
from diwift_dist.tables.rows import Masks, Rows
from diwift_dist.tasks import Regression, Task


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
    probabilities: Floats
    weights: Floats
    stands_for: Floats
    column_counts: NDArray[np.int32]
    costs: Floats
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
    def residuals(self) -> Floats:
        """Regression: the target less its prediction."""
        return self.truth - self.decisions

    def mean(self, values: NDArray) -> Estimate:
        return mean(values, self.weights, self.clusters)

    def proportion(self, happened: NDArray[np.bool_]) -> tuple[float, Interval]:
        return proportion(happened, self.weights, self.clusters)
