"""LightGBM on all columns, and on the best few fixed ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from diwift_dist.baselines.task import Task, Trial, in_memory
from diwift_dist.tables.rows import Cells, Masks, Rows

if TYPE_CHECKING:
    from lightgbm import Booster

# Without an L2 penalty, the first leaves that catch a very rare class overshoot and training never recovers.
_COMMON = {"lambda_l2": 10, "num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}
_SHAPES: list[Trial] = [
    {"num_leaves": 31, "learning_rate": 0.05, "feature_fraction": 1.0},
    {"num_leaves": 10, "learning_rate": 0.08, "feature_fraction": 0.8},
    {"num_leaves": 63, "learning_rate": 0.03, "feature_fraction": 0.6},
]
_SCOUT: Trial = {"num_leaves": 16, "learning_rate": 0.4}
_SCOUT_ROUNDS = 25
_SPARE_CANDIDATES = 10


@dataclass(frozen=True)
class BoostedTrees:
    booster: "Booster"
    columns: list[int]

    def score(self, cells: Cells) -> tuple[NDArray[np.float64], Masks]:
        output = np.asarray(self.booster.predict(cells[:, self.columns], num_threads=1))
        masks = np.zeros(cells.shape, bool)
        masks[:, self.columns] = self.booster.feature_importance() > 0
        return np.stack([1 - output, output], 1) if output.ndim == 1 else output, masks


def _boost(task: Task, train: Rows, valid: Rows, columns: Sequence[int], shape: Trial, rounds: int) -> "Booster":
    """Stopped on validation log loss."""
    import lightgbm

    kinds = [task.data.encoder.columns[column].kind for column in columns]
    categories = [position for position, kind in enumerate(kinds) if kind == "category"]
    goal: dict[str, Any] = {"objective": "multiclass", "num_class": task.class_count}
    if task.class_count == 2:
        goal = {"objective": "binary"}
    fitting, checking = (
        lightgbm.Dataset(rows.cells[:, columns], rows.labels, weight=rows.weights, categorical_feature=categories)
        for rows in (train, valid)
    )
    few = max(len(train) // 20, 2)  # under LightGBM's own limits, a tiny table allows no split at all
    limits = {"min_data_in_leaf": min(20, few), "min_data_per_group": min(100, few)}
    return lightgbm.train(
        {**_COMMON, **goal, **limits, **shape, "seed": task.seed % 2**31},
        fitting,
        rounds,
        valid_sets=[checking],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )


def _best_columns(task: Task, count: int) -> list[int]:
    """Greedy addition on validation loss, or elimination by gain, whichever ends better.

    Addition sees through redundant columns; elimination keeps columns that matter only together.
    """

    def scout(columns: Sequence[int]) -> "Booster":
        return _boost(task, task.train, task.valid, columns, _SCOUT, _SCOUT_ROUNDS)

    def loss(columns: Sequence[int]) -> float:
        return min(scout(columns).best_score["valid_0"].values())

    def eliminate(columns: list[int], size: int) -> list[int]:
        while len(columns) > size:
            order = np.argsort(-scout(columns).feature_importance("gain"), kind="stable")
            columns = [columns[position] for position in order[: max(size, len(columns) * 9 // 10)]]
        return columns

    candidates = eliminate(list(range(task.width)), count + _SPARE_CANDIDATES)
    added: list[int] = []
    while len(added) < count:
        added = min(([*added, column] for column in candidates if column not in added), key=loss)
    return sorted(min(added, eliminate(candidates, count), key=loss))


def trials(task: Task) -> list[Trial]:
    return _SHAPES


def fixed_trials(task: Task) -> list[Trial]:
    return [{"columns": task.column_counts()[0], **shape} for shape in _SHAPES]


def fit(task: Task, columns: int | None = None, **shape: Any) -> BoostedTrees:
    """Trees need no thinning: the final fit has every training row."""
    kept = list(range(task.width))
    if columns is not None:
        kept = task.shared(f"best {columns} columns", lambda: _best_columns(task, columns))
    train, valid = in_memory(task.data.train), in_memory(task.data.valid)
    return BoostedTrees(_boost(task, train, valid, kept, shape, task.steps), kept)
