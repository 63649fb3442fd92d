"""Thresholds that a person can read: 27.5, where the midpoint of two cells is 27.499999."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from diwift_dist.model.tree import CellSplit, ScorecardSplit, Split, ThresholdSplit, Tree
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.rows import Cells


def with_round_thresholds(tree: Tree, columns: Sequence[Column], cells: Cells) -> Tree:
    """Each threshold moves to a round value between the same two of `cells`, so none of these rows changes route."""

    @cache
    def distinct(at: int) -> Cells:
        return np.unique(cells[~np.isnan(cells[:, at]), at])

    @cache
    def moved(split: CellSplit) -> CellSplit:
        if not isinstance(split, ThresholdSplit):
            return split
        seen = distinct(split.column)
        above = int(seen.searchsorted(np.float32(split.threshold), side="right"))
        if not 0 < above < len(seen):
            return split
        found = _round_cell_between(columns[split.column], *seen[above - 1 : above + 1].tolist())
        return split if found is None else replace(split, threshold=found)

    def rounded(split: Split | None) -> Split | None:
        if isinstance(split, ScorecardSplit):
            return replace(split, conditions=tuple(map(moved, split.conditions)))
        return moved(split) if isinstance(split, ThresholdSplit) else split

    return replace(tree, splits=tuple(map(rounded, tree.splits)))


def _round_cell_between(column: Column, low: float, high: float) -> float | None:
    """The cell of the roundest value in the middle third of the gap, which keeps it clear of both neighbours."""
    middle = (low + high) / 2
    candidates = (column.cell_of(value) for value in column.roundings(float(column.values(np.array([middle]))[0])))
    return next((cell for cell in candidates if abs(cell - middle) <= (high - low) / 6), None)
