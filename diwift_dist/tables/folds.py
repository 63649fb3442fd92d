"""Folds for cross-fitting, which keep together the rows that are not independent."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist.tables.rows import Rows


@dataclass(frozen=True)
class Fold:
    """A model trains on `train`, and is judged on `held_out`."""

    train: Rows
    held_out: Rows


def fold_numbers(
    strata: NDArray, count: int, seed: int, groups: NDArray | None = None, periods: NDArray | None = None
) -> NDArray[np.intp]:
    """[rows]: each row's fold. Each fold holds its share of every stratum or, given periods, one span of time.

    The rows of a group, or else of a period, share a fold, if there are enough groups or periods to go round.
    """
    together = (one for one in (groups, periods) if one is not None and len(np.unique(one)) >= count)
    _, first, unit = np.unique(next(together, np.arange(len(strata))), return_index=True, return_inverse=True)
    ties = np.random.default_rng(seed).random(len(first))
    if periods is None:
        return np.argsort(np.lexsort((ties, strata[first])))[unit] % count
    times = np.bincount(unit, periods) / np.bincount(unit)
    return np.argsort(np.lexsort((ties, times)))[unit] * count // len(first)


def folds_of(rows: Rows, count: int, seed: int, always_training: Rows | None = None) -> list[Fold]:
    """Each of `rows` is held out once. There are fewer folds than asked for only where there are fewer rows."""
    numbers = fold_numbers(rows.strata, count, seed, rows.groups, rows.periods)
    others = [] if always_training is None else [always_training]
    return [
        Fold(Rows.concatenate([*others, rows.take(numbers != number)]), rows.take(numbers == number))
        for number in np.unique(numbers)
    ]
