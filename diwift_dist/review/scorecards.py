"""A scorecard split as a table of points, in the table's own units."""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.splits import ScorecardSplit, ThresholdSplit
from diwift_dist.model.tree import Tree
from diwift_dist.review.conditions import NO_THRESHOLD, Levels, Range
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.rows import Cells


def scorecard_names(tree: Tree) -> dict[int, str]:
    """For each node that splits on a scorecard. Nodes that add up the same points share a name."""
    numbers: dict[object, int] = {}
    return {
        node: f"Score {numbers.setdefault((split.conditions, split.points), len(numbers) + 1)}"
        for node, split in enumerate(tree.splits)
        if isinstance(split, ScorecardSplit)
    }


def points_earned(split: ScorecardSplit, at: int, values: Cells) -> NDArray[np.int64]:
    """What each of some cells of one column adds to the score."""
    cells = np.broadcast_to(values[:, None], (len(values), at + 1))
    earned = np.zeros(len(values), np.int64)
    for condition, points in zip(split.conditions, split.points, strict=True):
        if condition.column == at:
            earned += points * condition.goes_right(cells)
    return earned


def telling_cells(split: ScorecardSplit, at: int, column: Column) -> Cells:
    """A cell for each category or for each range between thresholds, ascending, and then a missing one."""
    if column.kind == "category":
        return np.array([*range(len(column.levels) + 1), np.nan], np.float32)
    thresholds = {one.threshold for one in split.conditions if one.column == at and isinstance(one, ThresholdSplit)}
    return np.array(
        [*sorted(each for each in thresholds if abs(each) < NO_THRESHOLD), NO_THRESHOLD, np.nan], np.float32
    )


def points_table(split: ScorecardSplit, at: int, column: Column) -> list[tuple[str, int]]:
    """Disjoint ranges or sets of one column's values, with their points. Those that earn none are left out."""
    cells = telling_cells(split, at, column)
    *earned, when_missing = points_earned(split, at, cells).tolist()
    entries: list[tuple[Range | Levels, int]] = []
    if column.kind == "category":
        for points in sorted(set(earned)):
            entries.append((Levels(frozenset(np.flatnonzero(np.equal(earned, points)).tolist()), False), points))
    else:
        low, highs = -np.inf, [*cells[:-2].tolist(), np.inf]
        for points, alike in groupby(zip(earned, highs, strict=True), key=lambda pair: pair[0]):
            *_, (_, high) = alike
            entries.append((Range(low, high, False), points))
            low = high
    phrases = [(values.phrase(column), points) for values, points in entries]
    return [(phrase, points) for phrase, points in (*phrases, ("is missing", when_missing)) if points]
