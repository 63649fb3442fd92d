"""A category's levels as numbers: each one's label rate, or mean target, and its frequency."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from diwift_dist import hyperparameters as hp
from diwift_dist.model.features import fold_of
from diwift_dist.tables.rows import Rows
from diwift_dist.tasks import Regression, Task

Array = NDArray[np.float64]


def level_statistics(task: Task, rows: Rows, column: int, codes: int, out_of_fold: bool) -> Array:
    """[1 + folds, statistics, codes]: from all rows, and then without each fold, as `FeatureMap.tables` holds them.

    Out of fold there is one more statistic, the log of the count. Otherwise every version is the first.
    """
    rows = rows.take(~np.isnan(rows.cells[:, column]))
    places = fold_of(rows.ids, hp.LEVEL_FOLDS) * codes + rows.cells[:, column].astype(np.int64)

    def totals(values: NDArray) -> Array:
        by_fold = np.bincount(places, values * rows.weights, hp.LEVEL_FOLDS * codes).reshape(-1, codes)
        return by_fold.sum(0) - np.pad(by_fold * out_of_fold, ((1, 0), (0, 0)))

    counts, statistics = totals(np.ones(len(rows))), []
    for target in _targets(task, rows.labels):
        mean, sums = np.average(target, weights=rows.weights), totals(target)
        variance = np.average((target - mean) ** 2, weights=rows.weights)
        prior_rows = _prior_rows(counts[0], sums[0] - mean * counts[0], variance)
        means = (sums + prior_rows * mean) / (counts + prior_rows)
        statistics.append(means - mean if isinstance(task, Regression) else _log_odds(means) - _log_odds(mean))
    if out_of_fold:
        frequency = np.log1p(counts / counts.sum(1, keepdims=True).clip(min=1) * len(rows))
        frequency[:, 0] = 0  # code 0 pools the rarest values
        statistics.append((frequency - np.average(frequency[0], weights=counts[0])) / 2)
    return np.stack(statistics, 1)


def _targets(task: Task, labels: NDArray) -> list[Array]:
    """The target itself, the second of two classes, or each of the commonest classes."""
    if task.n_outputs == 1:
        return [labels.astype(np.float64)]
    commonest = np.argsort(-np.bincount(labels), kind="stable")[: hp.MAX_RATE_CLASSES]
    return [(labels == label).astype(np.float64) for label in commonest]


def _prior_rows(counts: Array, deviations: Array, variance: float) -> float:
    """How many average rows each level is given beside its own: the variance within levels over that between them.

    This is empirical Bayes by the method of moments, so the levels of a column of noise all get the same rate.
    """
    seen, total = counts > 0, counts.sum()
    excess = (deviations[seen] ** 2 / counts[seen]).sum() - (seen.sum() - 1) * variance
    between = excess / max(total - counts @ counts / total, 1.0)
    return max(variance / max(between, 1e-9), 1.0)


def _log_odds(rates: Array | np.floating) -> Array:
    return logit(np.clip(rates, 1e-6, 1 - 1e-6))
