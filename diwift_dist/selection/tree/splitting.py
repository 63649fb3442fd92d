"""Find the split on one cell that best separates rows which need different columns."""

from collections.abc import Iterator
from operator import itemgetter
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from diwift_dist.model.splits import LevelSplit, Split, ThresholdSplit

_Cell = TypeVar("_Cell", Tensor, np.float32)

_SEARCHED_LEVELS = 64
"""A category's commonest codes are placed one by one, and the others together with the last of these."""


def between(low: _Cell, high: _Cell) -> float:
    middle = low / 2 + high / 2
    return float(middle if middle < high else low)


def _best_cut(keys: Tensor, surplus: Tensor, min_samples_leaf: int) -> tuple[float, float]:
    """Over thresholds on the keys, the most that the two sides earn if each reads only the columns that pay."""
    keys, order = keys.sort()
    left = surplus.index_select(0, order).cumsum(0)
    earned = (left.clamp(min=0) + (left[-1] - left).clamp(min=0)).sum(1)[:-1]
    earned = earned.where(keys[1:] > keys[:-1], -torch.inf)[min_samples_leaf - 1 : len(keys) - min_samples_leaf]
    best = int(earned.argmax())
    return float(earned[best]), between(*keys[best + min_samples_leaf - 1 : best + min_samples_leaf + 1].nan_to_num())


def _number_splits(
    column: int, values: Tensor, surplus: Tensor, min_samples_leaf: int
) -> Iterator[tuple[float, Split]]:
    gaps = bool(values.isnan().any())
    for missing in (False, True)[: 1 + gaps]:
        earned, cut = _best_cut(values.nan_to_num(torch.inf if missing else -torch.inf), surplus, min_samples_leaf)
        yield earned, ThresholdSplit(column, cut, missing if gaps else bool((values > cut).float().mean() > 0.5))


def _category_splits(
    column: int, values: Tensor, surplus: Tensor, min_samples_leaf: int
) -> Iterator[tuple[float, Split]]:
    """Levels are put in order by how much their rows need in all, and by the main contrast in what they need."""
    codes = values.nan_to_num(0.0).clamp(0, _SEARCHED_LEVELS - 1).long().where(~values.isnan(), _SEARCHED_LEVELS)
    counts = torch.bincount(codes, minlength=_SEARCHED_LEVELS + 1)
    means = (
        surplus.new_zeros(_SEARCHED_LEVELS + 1, surplus.shape[1]).index_add_(0, codes, surplus)
        / counts.clamp(min=1)[:, None]
    )
    squashed = means.sign() * means.abs().sqrt()
    centred = squashed - counts.float() @ squashed / len(codes)
    contrast = torch.linalg.eigh((centred * counts[:, None]).T.double() @ centred.double())[1][:, -1].float()
    for keys in (squashed.sum(1), centred @ contrast):
        earned, cut = _best_cut(keys[codes], surplus, min_samples_leaf)
        right = (keys > cut).where(counts > 0, (keys[codes] > cut).float().mean() > 0.5).cpu()
        right = right ^ right[-2]  # the codes that are not searched go left
        yield earned, LevelSplit(column, tuple(right[:-1].nonzero()[:, 0].tolist()), bool(right[-1]))


def best_splits(
    cells: Tensor,
    surplus: Tensor,
    columns: list[int],
    opened: Tensor,
    categorical: Tensor,
    routable: Tensor,
    min_samples_leaf: int,
) -> list[tuple[float, Split]]:
    """`surplus[i, j]` is what row i's cell in `columns[j]` is worth beyond its price; a split reads its own cell.

    Returns each routable column's best split, best first, with what it gains over one set of columns for all the rows.
    """
    surplus = surplus * ~opened[columns]
    totals = surplus.sum(0)
    ranked = []
    for place, column in enumerate(columns):
        if not routable[column]:
            continue
        others = surplus.clone()
        others[:, place] = 0
        candidates = _category_splits if categorical[column] else _number_splits
        earned, split = max(candidates(column, cells[:, column], others, min_samples_leaf), key=itemgetter(0))
        ranked.append((earned + float(totals[place] - totals.clamp(min=0).sum()), split))
    return sorted(ranked, key=itemgetter(0), reverse=True)
