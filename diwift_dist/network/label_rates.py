"""The label rates of a category's levels, from totals that add up over blocks of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.executor import Executor
from diwift_dist.model.features import MAX_RATE_CLASSES, fold_of
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Rows, RowSource
from diwift_dist.tables.scans import Part, scan_parts
from diwift_dist.tasks import Task

LEVEL_FOLDS = 8


@dataclass(frozen=True)
class LevelTotals:
    """Weighted, over the `rows` in which a category has a value. A target is the label, or whether it is some class.

    counts: [folds, codes]. sums: [targets, folds, codes]. squares: [targets].
    """

    rows: int
    counts: Float64s
    sums: Float64s
    squares: Float64s

    @classmethod
    def of(cls, rows: Rows, column: int, codes: int, classes: Sequence[int]) -> "LevelTotals":
        known = ~np.isnan(rows.cells[:, column])
        places = fold_of(rows.units[known], LEVEL_FOLDS) * codes + rows.cells[known, column].astype(np.int64)
        weights, targets = rows.weights[known].astype(np.float64), _targets(rows.labels[known], classes)
        totals = [np.bincount(places, one * weights, LEVEL_FOLDS * codes).reshape(-1, codes) for one in (1, *targets)]
        return cls(
            len(places), totals[0].astype(np.float64), np.stack(totals[1:]), (np.square(targets) * weights).sum(1)
        )

    def __add__(self, other: "LevelTotals") -> "LevelTotals":
        return LevelTotals(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class TableTotals:
    """Those of all the training rows, for each category. classes: the ones that have rates, if there are several."""

    classes: Sequence[int]
    columns: Mapping[int, LevelTotals]

    @classmethod
    def of(cls, encoder: Encoder, source: RowSource, executor: Executor) -> "TableTotals":
        codes = {at: len(encoder.columns[at].levels) + 1 for at in np.flatnonzero(encoder.categorical).tolist()}
        classes = _rated_classes(encoder.task, source.stratum_counts)
        found = scan_parts(partial(_part_totals, codes, classes), source, executor) if codes else ()
        return cls(classes, reduce(_added, found, {}))


def _part_totals(codes: Mapping[int, int], classes: Sequence[int], part: Part) -> dict[int, LevelTotals]:
    blocks = ({at: LevelTotals.of(rows, at, count, classes) for at, count in codes.items()} for rows in part.blocks())
    return reduce(_added, blocks, {})


def _added(first: dict[int, LevelTotals], second: dict[int, LevelTotals]) -> dict[int, LevelTotals]:
    return first | {at: first[at] + totals if at in first else totals for at, totals in second.items()}


def level_statistics(
    task: Task, rows: Rows, column: int, codes: int, out_of_fold: bool, table: TableTotals | None = None
) -> Float64s:
    """[1 + folds, statistics, codes]: from all rows, and then without each fold, as `FeatureMap.tables` holds them.

    Out of fold there is one more statistic, the log of the count. Otherwise every version is the first.
    With the totals of a whole `table`, `rows` are a sample of it, and only show how alike a group's rows are.
    """
    known = ~np.isnan(rows.cells[:, column])
    labels, groups = rows.labels[known], None if rows.groups is None else rows.groups[known]
    classes = table.classes if table else _rated_classes(task, np.bincount(labels) if task.n_outputs > 1 else labels)
    totals = table.columns[column] if table else LevelTotals.of(rows, column, codes, classes)

    def versions(by_fold: Float64s) -> Float64s:
        return by_fold.sum(0) - np.pad(by_fold * out_of_fold, ((1, 0), (0, 0)))

    counts, statistics = versions(totals.counts), []
    for target, sums, squares in zip(
        _targets(labels, classes), map(versions, totals.sums), totals.squares, strict=True
    ):
        mean = sums[0].sum() / counts[0].sum()
        excess = repeats(groups, rows.cells[known, column], target) - 1  # which a sample shows only its share of
        variance = max(squares / counts[0].sum() - mean**2, 0.0) * (1 + excess * totals.rows / max(len(labels), 1))
        prior_rows = _prior_rows(counts[0], sums[0] - mean * counts[0], variance)
        means = (sums + prior_rows * mean) / (counts + prior_rows)
        statistics.append(task.linked(means) - task.linked(np.array([mean])))
    if out_of_fold:
        frequency = np.log1p(counts / counts.sum(1, keepdims=True).clip(min=1) * totals.rows)
        frequency[:, 0] = 0  # code 0 pools the rarest values
        statistics.append((frequency - np.average(frequency[0], weights=counts[0])) / 2)
    return np.stack(statistics, 1)


def _rated_classes(task: Task, counts: NDArray) -> list[int]:
    """The commonest classes. With one output there are none, since the label itself is the target."""
    return [] if task.n_outputs == 1 else np.argsort(-counts, kind="stable")[:MAX_RATE_CLASSES].tolist()


def _targets(labels: NDArray, classes: Sequence[int]) -> Float64s:
    """[targets, rows]."""
    return (labels == np.array(classes)[:, None] if classes else labels[None]).astype(np.float64)


def repeats(groups: NDArray | None, values: NDArray, target: NDArray) -> float:
    """How many rows are worth one independent row, where those of a group share a value and have labels alike.

    This is the design effect: by how much the variance of a sum of labels grows.
    """
    if groups is None or not np.ptp(target):
        return 1.0
    group, value = (np.unique(each, return_inverse=True)[1] for each in (groups, values))
    deviations = target - target.mean()
    totals = np.bincount(np.unique(group * (value.max() + 1) + value, return_inverse=True)[1], deviations)
    return max(float(totals @ totals / (deviations @ deviations)), 1.0)


def _prior_rows(counts: Float64s, deviations: Float64s, variance: float) -> float:
    """How many average rows each level is given beside its own: the variance within levels over that between them.

    This is empirical Bayes by the method of moments, so the levels of a column of noise all get the same rate.
    """
    seen, total = counts > 0, counts.sum()
    excess = (deviations[seen] ** 2 / counts[seen]).sum() - (seen.sum() - 1) * variance
    between = excess / max(total - counts @ counts / total, 1.0)
    return max(variance / max(between, 1e-9), 1.0)
