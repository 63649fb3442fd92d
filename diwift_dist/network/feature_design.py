"""Choose each column's features from a sample of training rows: some for the networks, and some for the trees."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from diwift_dist.model.features import MANY_LEVELS, FeatureKind, FeatureMap
from diwift_dist.network.features import Features
from diwift_dist.network.label_rates import LEVEL_FOLDS, TableTotals, level_statistics, repeats
from diwift_dist.tables.encoder import Column, Encoder, is_special, ordinary
from diwift_dist.tables.rows import Masks, Rows, is_unfetched
from diwift_dist.tasks import Task

KNOTS = 17  # of the piecewise-linear map from a number to its normal score
VALUE_CLIP = 4.0  # a network sees a standardised number only within this of zero
MAX_STEP_FEATURES = 32  # for each numeric column
MAX_STEP_CANDIDATES = 256  # quantile bins between which a step may lie
STEP_CHI_SQUARE = 12.0  # the fit, beyond a cubic in the normal score, that earns a step its feature

Array = NDArray[np.float64]
Feature = tuple[FeatureKind, float, float]

_UNBOUNDED = float(np.finfo(np.float32).max)
_CENTRING_ROWS = 4096


@dataclass
class _Design:
    """A `FeatureMap` in the making, to which features are added column by column."""

    encoder: Encoder
    rows: Rows
    totals: TableTotals | None
    features: list[tuple[int, FeatureKind, float, float]] = field(default_factory=list)
    tables: list[Array] = field(default_factory=list)

    def add(self, index: int, *features: Feature) -> None:
        self.features += [(index, *feature) for feature in features]

    def begin_column(self, index: int) -> Masks:
        """Add the MISSING and SPECIAL features that it needs, and return the rows in which it has an ordinary value."""
        cells = self.rows.cells[:, index]
        if (np.isnan(cells) & ~is_unfetched(cells)).any():
            self.add(index, (FeatureKind.MISSING, 0, 0))
        self.add(index, *((FeatureKind.SPECIAL, cell, 0) for cell in np.unique(cells[is_special(cells)])))
        return ~np.isnan(ordinary(cells))

    def add_level_statistics(self, index: int, out_of_fold: bool) -> None:
        codes = len(self.encoder.columns[index].levels) + 1
        for table in level_statistics(self.encoder.task, self.rows, index, codes, out_of_fold, self.totals).swapaxes(
            0, 1
        ):
            self.add(index, (FeatureKind.TABLE, 0, 0))
            self.tables.append(table)

    def finish(self, knots: Array, scores: Array) -> FeatureMap:
        column, kind, a, b = np.array(self.features).reshape(-1, 4).T
        codes = max((table.shape[1] for table in self.tables), default=1)
        tables = np.zeros((1 + LEVEL_FOLDS * bool(self.tables), len(self.tables), codes))
        for place, table in enumerate(self.tables):
            tables[:, place, : table.shape[1]] = table
        parameters = (values.astype(np.float32) for values in (a, b, np.zeros(len(a)), knots, scores, tables))
        return FeatureMap(column.astype(np.int64), kind.astype(np.int64), *parameters)


def design_features(encoder: Encoder, rows: Rows, totals: TableTotals | None = None) -> Features:
    """The networks' inputs. Label rates come from the `totals` of a whole table, or else from the rows.

    A number has its normal score, its value, and steps where the label jumps.
    A category has one feature for each common level and, if it has many levels, their statistics.
    """
    design, (knots, scores) = _Design(encoder, rows, totals), np.zeros((2, len(encoder.columns), KNOTS))
    for index, column in enumerate(encoder.columns):
        present = design.begin_column(index)
        values = rows.cells[present, index].astype(np.float64)
        if not len(values) or column.exposure:
            continue
        if column.categorical:
            many = _has_many_levels(column)
            highest = MANY_LEVELS // (1 + many)
            design.add(index, *((FeatureKind.LEVEL, code, 0) for code in np.unique(values[values <= highest])))
            if many:
                design.add(index, (FeatureKind.SHOWN, 0, 0))
                design.add_level_statistics(index, out_of_fold=True)
        else:
            knots[index], scores[index] = _normal_scores(values, rows.weights[present].astype(np.float64))
            smooth = np.interp(values, knots[index], scores[index])
            groups = None if rows.groups is None else rows.groups[present]
            design.add(index, (FeatureKind.SHOWN, 0, 0), (FeatureKind.SMOOTH, 0, 0), *_value(values))
            design.add(index, *_steps(encoder.task, values, smooth, rows.labels[present], groups), *_waves(column))
    features = design.finish(knots, scores)
    first = rows.take(slice(_CENTRING_ROWS))
    means = np.average(features(first.cells), 0, first.weights) * (features.kind == FeatureKind.RAMP)
    return Features(replace(features, centre=means.astype(np.float32)))


def design_tree_features(
    encoder: Encoder, rows: Rows, columns: Masks, monotone: Masks, totals: TableTotals | None = None
) -> FeatureMap:
    """The boosted trees' inputs, for the marked columns: a number's value, and a category's code and statistics."""
    design = _Design(encoder, rows, totals)
    for index in np.flatnonzero(columns).tolist():
        column, has_values = encoder.columns[index], design.begin_column(index).any()
        if not _has_many_levels(column):
            design.add(
                index, (FeatureKind.VALUE, -_UNBOUNDED, _UNBOUNDED), *([] if monotone[index] else _waves(column))
            )
        if len(column.levels) > 2 and has_values:
            design.add_level_statistics(index, out_of_fold=_has_many_levels(column))
    return design.finish(*np.zeros((2, len(encoder.columns), 0)))


def _has_many_levels(column: Column) -> bool:
    return len(column.levels) > MANY_LEVELS


def _value(values: Array) -> list[Feature]:
    """Within the range seen, so that no later outlier is extrapolated. With two values it would repeat the score."""
    low, high = max(values.min(), -VALUE_CLIP), min(values.max(), VALUE_CLIP)
    return [(FeatureKind.VALUE, low, high)] if ((values > low) & (values < high)).any() else []


def _waves(column: Column) -> list[Feature]:
    return [(FeatureKind.WAVE, phase, math.tau / period) for period in column.periods for phase in (0, math.pi / 2)]


def _normal_scores(values: Array, weights: Array) -> tuple[Array, Array]:
    """Knots of the map from a value to the normal score of its rank, which no skew or unit can change."""
    distinct, position = np.unique(values, return_inverse=True)
    mass = np.bincount(position, weights) / weights.sum()
    ranks = np.cumsum(mass) - mass / 2
    ranks = ranks.clip(1e-9, 1 - 1e-9)  # a negligible weight could round one to 0 or 1
    exact = ndtri(ranks)
    if len(distinct) > KNOTS:
        chosen = np.unique(np.searchsorted(ranks, ndtr(np.linspace(exact[0], exact[-1], KNOTS)) - 1e-12))
        chosen = chosen.clip(max=len(distinct) - 1)
        distinct, exact = distinct[chosen], exact[chosen]
    padding = (KNOTS - len(distinct), 0)
    return np.pad(distinct, padding, "edge"), np.pad(exact, padding, "edge")


def _steps(task: Task, values: Array, smooth: Array, labels: NDArray, groups: NDArray | None) -> Iterator[Feature]:
    """Thresholds at which the labels' mean jumps in a way that a smooth curve misses."""
    distinct, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) > MAX_STEP_CANDIDATES:
        bin_of = np.unique((np.cumsum(counts) - counts) * MAX_STEP_CANDIDATES // len(values), return_inverse=True)[1]
    else:
        bin_of = np.arange(len(distinct))
    bins = bin_of[position]
    size = np.bincount(bins).astype(np.float64)
    if len(size) < 3 or labels.min() == labels.max():
        return
    means = task.bin_means(bins, labels, size)
    starts = np.flatnonzero(np.diff(bin_of)) + 1
    for cut in _jumps(np.bincount(bins, smooth) / size, means, size / repeats(groups, bins, labels.astype(np.float64))):
        low, high = distinct[starts[cut] - 1], distinct[starts[cut]]
        yield FeatureKind.RAMP, low, 1 / (high - low)


def _jumps(position: Array, means: Array, size: Array) -> list[int]:
    """Forward selection among steps between bins, by weighted least squares on their means."""
    root = np.sqrt(size)[:, None]
    target = means * root
    candidates = np.tri(len(size), len(size) - 1, -1) * root
    basis = np.linalg.qr(np.vander(position, min(4, len(size) - 1)) * root)[0]
    target, candidates = target - basis @ (basis.T @ target), candidates - basis @ (basis.T @ candidates)
    cuts: list[int] = []
    while len(cuts) < MAX_STEP_FEATURES:
        lengths = np.square(candidates).sum(0) + 1e-6
        chi_square = np.square(candidates.T @ target).sum(1) / lengths
        best = int(chi_square.argmax())
        if chi_square[best] < STEP_CHI_SQUARE + 2 * (target.shape[1] - 1):
            break
        cuts.append(best)
        direction = candidates[:, best, None] / np.sqrt(lengths[best])
        target = target - direction @ (direction.T @ target)
        candidates = candidates - direction @ (direction.T @ candidates)
    return sorted(cuts)
