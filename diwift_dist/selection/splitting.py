"""Candidate splits: the cut that best separates rows which need different columns, conditions and scorecards."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s
from diwift_dist.model.features import MANY_LEVELS
from diwift_dist.model.tree import CellSplit, LevelSplit, Split, ThresholdSplit, missing_split
from diwift_dist.tables.encoder import is_special
from diwift_dist.tables.rows import Cells, Masks

CONDITION_BINS = 12  # quantile bins of a number, between which a condition may lie
MIN_LEVEL_ROWS = 20  # that a level needs for a condition
SCORECARD_MIN_GAIN = 0.003  # the share of the score's variance that a condition must explain
SCORECARD_POINTS = 50  # of its weightiest condition

_SEARCHED_LEVELS = 64
"""A category's commonest codes are placed one by one, and the others together with the last of these."""


def between(low: np.float32, high: np.float32) -> float:
    """A threshold that parts two cells: their midpoint, or the lower one where float32 has nothing between."""
    middle = low / 2 + high / 2
    return float(middle if middle < high else low)


def _best_cut(keys: Float32s, surplus: Float32s, min_samples_leaf: int) -> tuple[float, float]:
    """Over thresholds on the keys, the most that the two sides earn if each reads only the columns that pay."""
    order = keys.argsort(kind="stable")
    keys, left = keys[order], surplus[order].cumsum(0, np.float64)
    ends = np.arange(min_samples_leaf - 1, len(keys) - min_samples_leaf)  # the last row on the left
    ends = ends[keys[ends] < keys[ends + 1]]
    if not len(ends):
        return -np.inf, 0.0
    earned = np.maximum(left[ends], 0).sum(1) + np.maximum(left[-1] - left[ends], 0).sum(1)
    end = ends[earned.argmax()]
    return float(earned.max()), between(*np.nan_to_num(keys[end : end + 2]))


def _number_splits(
    column: int, values: Float32s, surplus: Float32s, min_samples_leaf: int
) -> Iterator[tuple[float, Split]]:
    """With missing cells on each side. Where there are none, later ones will follow the majority."""
    gaps = np.isnan(values)
    for missing in (False, True) if gaps.any() else (False,):
        earned, cut = _best_cut(np.where(gaps, np.inf if missing else -np.inf, values), surplus, min_samples_leaf)
        yield earned, ThresholdSplit(column, cut, missing if gaps.any() else bool((values > cut).mean() > 0.5))


def _category_splits(
    column: int, values: Float32s, surplus: Float32s, min_samples_leaf: int
) -> Iterator[tuple[float, Split]]:
    """Levels are put in order by how much their rows need in all, and by the main contrast in what they need."""
    codes = np.nan_to_num(values.clip(0, _SEARCHED_LEVELS - 1), nan=_SEARCHED_LEVELS).astype(np.intp)
    counts = np.bincount(codes, minlength=_SEARCHED_LEVELS + 1)
    means = np.stack([np.bincount(codes, each, len(counts)) for each in surplus.T], 1) / counts.clip(min=1)[:, None]
    squashed = np.sign(means) * np.sqrt(np.abs(means))
    centred = squashed - counts @ squashed / len(codes)
    contrast = np.linalg.eigh((centred.T * counts) @ centred)[1][:, -1]
    for keys in np.array([squashed.sum(1), centred @ contrast], np.float32):
        earned, cut = _best_cut(keys[codes], surplus, min_samples_leaf)
        right = np.where(counts > 0, keys > cut, (keys[codes] > cut).mean() > 0.5)
        right = right ^ right[-2]  # the codes that are not searched go left
        yield earned, LevelSplit(column, tuple(np.flatnonzero(right[:-1]).tolist()), bool(right[-1]))


def best_splits(
    cells: Cells,
    surplus: Float32s,
    columns: list[int],
    opened: Masks,
    categorical: Masks,
    routable: Masks,
    min_samples_leaf: int,
) -> list[tuple[float, Split]]:
    """Each routable column's best split, best first, with what it gains over one set of columns for all the rows.

    `surplus[i, j]` is what row i's cell in `columns[j]` is worth beyond its price. A split reads its own cell.
    """
    surplus = np.ascontiguousarray(surplus * ~opened[columns])
    totals = surplus.sum(0, np.float64)
    ranked = []
    for place, column in enumerate(columns):
        if not routable[column]:
            continue
        others = surplus.copy()
        others[:, place] = 0
        candidates = _category_splits if categorical[column] else _number_splits
        earned, split = max(candidates(column, cells[:, column], others, min_samples_leaf), key=itemgetter(0))
        ranked.append((earned + float(totals[place] - totals.clip(min=0).sum()), split))
    return sorted(ranked, key=itemgetter(0), reverse=True)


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


def _conditions(column: int, cells: Float32s, categorical: bool) -> list[CellSplit]:
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    found = [missing_split(column, categorical)] if counts.sum() < len(cells) else []
    if categorical:
        commonest = np.argsort(-counts, kind="stable")[: MANY_LEVELS if len(values) > 2 else 1]
        return found + [LevelSplit(column, (int(values[at]),)) for at in commonest if counts[at] >= MIN_LEVEL_ROWS]
    for at in np.flatnonzero(is_special(values[:-1])).tolist():  # a cut above each, which gives each its own points
        found.append(ThresholdSplit(column, between(values[at], values[at + 1])))
    values, counts = values[~is_special(values)], counts[~is_special(values)]
    # A value that most rows share, such as zero, would otherwise take all the quantiles.
    mass = np.cumsum(counts.clip(max=max(len(cells) // CONDITION_BINS, 1)))
    below = np.unique(mass.searchsorted(np.arange(1, CONDITION_BINS) * mass[-1:].sum() / CONDITION_BINS))
    below = below[below < len(values) - 1]
    return found + [ThresholdSplit(column, between(values[at], values[at + 1])) for at in below.tolist()]


def fit_points(
    met: Float32s,
    target: Float32s,
    max_conditions: int,
    weights: Float32s | None = None,
    min_gain: float = SCORECARD_MIN_GAIN,
) -> NDArray[np.int64]:
    """[conditions]: whole points, mostly zero, whose total follows the target. met: [rows, conditions], 0 or 1.

    Conditions are added one at a time by orthogonal least squares, for as long as they explain enough.
    """
    centred, target = (each - np.asarray(np.average(each, 0, weights), each.dtype) for each in (met, target))
    if weights is not None:
        roots = np.sqrt(weights / weights.mean())
        centred, target = centred * roots[:, None], target * roots
    gram = (centred.T @ centred).astype(np.float64) + np.eye(met.shape[1])
    moments, least_gain = (target @ centred).astype(np.float64), min_gain * float(target @ target)
    lengths, unexplained = gram.diagonal().copy(), moments.copy()
    chosen: list[int] = []
    basis = np.zeros((0, len(gram)))
    while len(chosen) < max_conditions:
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
    return np.rint(points * SCORECARD_POINTS / (np.abs(points).max() or 1.0)).astype(np.int64)
