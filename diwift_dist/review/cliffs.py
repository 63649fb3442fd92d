"""How far the prediction jumps at each split of the routing tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s, next_float32
from diwift_dist.disclosure import MIN_GROUP_ROWS
from diwift_dist.model import Model
from diwift_dist.model.tree import LevelSplit, ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.review.rules import boundary_text, label, scorecard_names, side_of
from diwift_dist.tables.encoder import LARGEST_CELL, ordinary
from diwift_dist.tables.rows import Cells, Masks, Rows

ROWS_TRIED = 40


def reported_outputs(model: Model, cells: Cells, masks: Masks) -> Float64s:
    """Probabilities [rows, classes], or numbers [rows, 1] in the target's units, from the cells that `masks` show."""
    outputs, scale = model.task.inverse_link(model.raw_predict(cells, masks)), model.encoder.target_scale
    return outputs if scale is None else scale.restore(outputs)


class Cliff(TypedDict):
    """The jump at one split, in probability or in the target's units, over the nearest `rows` rows that reach it.

    `small_step` is false where the step is to another category, a special value or a gap. `before` and `after` are
    the rows' mean predictions on each side. All are None where too few rows reach the split.
    """

    node: int
    step: str
    small_step: bool
    rows: int
    mean_jump: float | None
    largest_jump: float | None
    before: float | None
    after: float | None


@dataclass(frozen=True)
class _Crossing:
    """Some rows on each side of a split: their cells, and what they then read."""

    step: str
    small_step: bool
    rows: Rows
    sides: tuple[tuple[Cells, Masks], ...]


def measure_cliffs(model: Model, rows: Rows, positive: int = 1) -> list[Cliff]:
    """One for each split, the largest jump first. `rows` come in random order. A selector that is no tree has none."""
    if not isinstance(model.selector, Tree):
        return []
    cliffs = [
        _cliff(model, node, _crossing(model, model.selector, node, rows.take(places)), positive)
        for node, places in _rows_at_splits(model.selector, rows.cells)
    ]
    return sorted(cliffs, key=lambda cliff: -(cliff["largest_jump"] or 0))


def _rows_at_splits(tree: Tree, cells: Cells) -> Iterator[tuple[int, NDArray[np.int64]]]:
    waiting = [(0, np.arange(len(cells)))]
    while waiting:
        node, places = waiting.pop()
        if (split := tree.splits[node]) is not None:
            yield node, places
            right = split.goes_right(cells, places)
            waiting += zip(tree.children[node].tolist(), (places[~right], places[right]), strict=True)


def _crossing(model: Model, tree: Tree, node: int, rows: Rows) -> _Crossing:
    """A split on one cell is crossed by changing that cell."""
    split = tree.splits[node]
    if isinstance(split, ScorecardSplit):
        return _score_crossing(tree, node, split, rows)
    assert isinstance(split, ThresholdSplit | LevelSplit)
    column, cells = model.encoder.columns[split.column], rows.cells[:, split.column]
    right = split.goes_right(rows.cells)
    if small_step := isinstance(split, ThresholdSplit) and abs(split.threshold) <= LARGEST_CELL:
        threshold = np.float32(split.threshold)
        values = [threshold, next_float32(threshold, np.float32(np.inf))]
        step = f"from {boundary_text(column, split.threshold)} to just above"
        order = np.argsort(np.abs(cells - threshold), kind="stable")[: np.count_nonzero(~np.isnan(ordinary(cells)))]
    elif right.any() and not right.all():
        values = [_commonest(cells[right == side]) for side in (False, True)]
        step, order = "from {} to {}".format(*column.texts(values)), np.arange(len(rows))
    else:
        values, step, order = [], side_of(split, column, True).phrase(column), np.arange(0)
    tried, sides = rows.take(order[:ROWS_TRIED]), []
    for value in values:
        moved = tried.cells.copy()
        moved[:, split.column] = value
        sides.append((moved, tree.masks(moved)))
    return _Crossing(f"{label(column.name)} {step}", small_step, tried, tuple(sides))


def _score_crossing(tree: Tree, node: int, split: ScorecardSplit, rows: Rows) -> _Crossing:
    """Many changes could move a score by a point, so the same cells are sent down each branch."""
    distances = np.abs(split.totals(rows.cells) - (split.threshold + 0.5))
    tried = rows.take(np.argsort(distances, kind="stable")[:ROWS_TRIED])
    sides = tuple((tried.cells, tree.reads[tree.leaves(tried.cells, child)]) for child in tree.children[node].tolist())
    return _Crossing(
        f"{scorecard_names(tree)[node]} from {split.threshold} to {split.threshold + 1}", True, tried, sides
    )


def _commonest(cells: Cells) -> np.float32:
    values, counts = np.unique(cells, return_counts=True)
    return values[counts.argmax()]


def _cliff(model: Model, node: int, crossing: _Crossing, positive: int) -> Cliff:
    cliff: Cliff = {
        "node": node,
        "step": crossing.step,
        "small_step": crossing.small_step,
        "rows": len(crossing.rows),
        "mean_jump": None,
        "largest_jump": None,
        "before": None,
        "after": None,
    }
    if len(crossing.rows) < MIN_GROUP_ROWS:
        return cliff
    before, after = (reported_outputs(model, cells, masks) for cells, masks in crossing.sides)
    if len(model.encoder.classes) == 2:
        before, after = before[:, [positive]], after[:, [positive]]
    jumps = np.abs(after - before)
    output = int(jumps.max(axis=0).argmax())
    return cliff | {
        "mean_jump": float(np.average(jumps.max(axis=1), weights=crossing.rows.weights)),
        "largest_jump": float(jumps.max()),
        "before": float(np.average(before[:, output], weights=crossing.rows.weights)),
        "after": float(np.average(after[:, output], weights=crossing.rows.weights)),
    }
