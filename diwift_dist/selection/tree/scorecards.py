"""Conditions on single cells, and scorecards of them that approximate a prediction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist import hyperparameters as hp
from diwift_dist.model.splits import CellSplit, LevelSplit, ThresholdSplit, missing_split
from diwift_dist.selection.tree.splitting import between
from diwift_dist.tables.encoder import is_special
from diwift_dist.tables.rows import Cells, Masks

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Conditions:
    """Every condition that a forward tree may test. column: [conditions]. met: bool [rows, conditions]."""

    splits: list[CellSplit]
    column: NDArray[np.int64]
    met: Masks

    @classmethod
    def of(cls, cells: Cells, columns: Masks, categorical: Masks) -> "Conditions":
        """For each marked column: above each of its quantiles, or equal to each common level; and missing."""
        splits = [
            split
            for column in np.flatnonzero(columns).tolist()
            for split in _conditions(column, cells[:, column], bool(categorical[column]))
        ]
        met = np.array([split.goes_right(cells) for split in splits], bool).reshape(len(splits), len(cells))
        return cls(splits, np.array([split.column for split in splits], np.int64), np.ascontiguousarray(met.T))


def _conditions(column: int, cells: Floats, categorical: bool) -> list[CellSplit]:
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    found = [missing_split(column, categorical)] if counts.sum() < len(cells) else []
    if categorical:
        commonest = np.argsort(-counts, kind="stable")[: hp.MANY_LEVELS if len(values) > 2 else 1]
        return found + [LevelSplit(column, (int(values[at]),)) for at in commonest if counts[at] >= hp.MIN_LEVEL_ROWS]
    for at in np.flatnonzero(is_special(values[:-1])).tolist():  # a cut above each, which gives each its own points
        found.append(ThresholdSplit(column, between(values[at], values[at + 1])))
    values, counts = values[~is_special(values)], counts[~is_special(values)]
    # A value that most rows share, such as zero, would otherwise take all the quantiles.
    mass = np.cumsum(counts.clip(max=max(len(cells) // hp.CONDITION_BINS, 1)))
    below = np.unique(mass.searchsorted(np.arange(1, hp.CONDITION_BINS) * mass[-1:].sum() / hp.CONDITION_BINS))
    below = below[below < len(values) - 1]
    return found + [ThresholdSplit(column, between(values[at], values[at + 1])) for at in below.tolist()]


def fit_points(met: Floats, target: Floats) -> NDArray[np.int64]:
    """[conditions]: whole points, mostly zero, whose total follows the target. met: [rows, conditions], 0 or 1.

    Conditions are added one at a time by orthogonal least squares, for as long as they explain enough.
    """
    centred, target = met - met.mean(0), target - target.mean()
    gram = (centred.T @ centred).astype(np.float64) + np.eye(met.shape[1])
    moments, least_gain = (target @ centred).astype(np.float64), hp.SCORECARD_MIN_GAIN * float(target @ target)
    lengths, unexplained = gram.diagonal().copy(), moments.copy()
    chosen: list[int] = []
    basis = np.zeros((0, len(gram)))
    while len(chosen) < hp.SCORECARD_CONDITIONS:
        gains = unexplained**2 / lengths.clip(min=1.0)
        best = int(gains.argmax())
        if gains[best] <= least_gain or best in chosen:
            break
        direction = (gram[best] - basis[:, best] @ basis) / np.sqrt(lengths[best])
        unexplained -= direction * unexplained[best] / np.sqrt(lengths[best])
        lengths -= direction**2
        basis = np.vstack([basis, direction])
        chosen.append(best)
    points = np.zeros(len(gram))
    points[chosen] = np.linalg.solve(gram[np.ix_(chosen, chosen)], moments[chosen])
    return np.rint(points * hp.SCORECARD_POINTS / (np.abs(points).max() or 1.0)).astype(np.int64)
