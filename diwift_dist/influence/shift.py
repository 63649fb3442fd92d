"""A two-sample test: whether training and validation rows differ by more than chance. It needs no model."""

import math

import numpy as np

from diwift_dist.arrays import Float64s
from diwift_dist.selection.splitting import Conditions
from diwift_dist.tables.dataset import Dataset, uniform_rows
from diwift_dist.tables.rows import SAMPLE_ROWS, Masks, Rows, RowSource

SHIFT_LEVEL = 0.05  # bounds the chance of a false alarm over all the comparisons; the true one is several times lower
MIN_GROUPS = 100  # from which each group counts as one row, since its rows are not independent

_MOST_CELLS = 1_000_000  # of each sample
_COLUMNS_AT_ONCE = 100


def rows_differ(data: Dataset, seed: int) -> bool:
    """Whether the labels differ between the two sets, or any column does, or the way in which it goes with the label.

    Each condition that a tree could test is counted in both sets, among the rows of each class or range of the target.
    """
    categorical = np.array([column.categorical for column in data.encoder.columns])
    count = min(max(_MOST_CELLS // len(categorical), 500), SAMPLE_ROWS)
    train, valid = (_independent_rows(source, count, seed) for source in (data.train, data.valid))
    cells, is_valid = np.vstack([train.cells, valid.cells]), np.arange(len(train) + len(valid)) >= len(train)
    found, strata = np.unique(np.r_[train.strata, valid.strata], return_inverse=True)
    members = strata[:, None] == np.arange(len(found))
    # For a number, the sides of each cut; for classes, each against the others.
    sides = np.eye(len(found), dtype=bool) if train.bins is None else np.tri(len(found), dtype=bool)
    sides = sides[:, :-1] if train.bins is not None or len(found) == 2 else sides
    contrasts = np.c_[np.ones(len(found)), sides - members.mean(0) @ sides]
    evidence = [_evidence(sides[strata], is_valid, np.ones((len(cells), 1), bool), np.ones((1, 1)))]
    for start in range(0, len(categorical), _COLUMNS_AT_ONCE):
        block = slice(start, start + _COLUMNS_AT_ONCE)
        met = Conditions.of(cells[:, block], np.ones_like(categorical[block]), categorical[block]).met
        evidence.append(_evidence(met, is_valid, members, contrasts))
    every = np.concatenate(evidence)
    return bool(len(every) and every.max() > math.log(2 * len(every) / SHIFT_LEVEL))


def _independent_rows(source: RowSource, count: int, seed: int) -> Rows:
    rows = uniform_rows(source, count, seed)
    rows = rows.take(rows.weights > 0)
    if rows.groups is None:
        return rows
    first = np.unique(rows.groups, return_index=True)[1]
    return rows.take(first) if len(first) >= MIN_GROUPS else rows


def _evidence(met: Masks, is_valid: Masks, members: Masks, contrasts: Float64s) -> Float64s:
    """[contrasts * conditions]: minus the logarithm of a one-sided p-value, by Bernstein's bound.

    met: [rows, conditions]. members: [rows, strata]. contrasts: [strata, contrasts], from -1 to 1.
    By chance alone, a stratum's count of validation rows that meet a condition is hypergeometric. The bound holds for
    rare levels and rare classes too, where a normal approximation would raise false alarms.
    """
    sizes, valid_sizes = members.sum(0)[:, None], members[is_valid].sum(0)[:, None]
    counts, valid_counts = np.split(np.c_[members, members & is_valid[:, None]].T.astype(np.float32) @ met, 2)
    share = valid_sizes / sizes
    excess = np.abs(contrasts.T @ (valid_counts - share * counts))
    variance = contrasts.T**2 @ (share * (1 - share) * counts * (sizes - counts) / (sizes - 1).clip(min=1))
    return (excess**2 / (2 * variance + 2 * excess / 3 + 1e-9)).ravel()
