"""The routing tree: each split reads some cells, and the leaf names the rest."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Indices
from diwift_dist.model.saved import Saved, by_kind
from diwift_dist.tables.rows import Cells, Masks

Answers = NDArray[np.bool_]
RowIndex = NDArray[np.int64] | slice

ALL_ROWS = slice(None)
_LARGEST = float(np.finfo(np.float32).max)


class Split(Protocol):
    @property
    def columns(self) -> tuple[int, ...]:
        """Those whose cells decide the answer."""

    def goes_right(self, cells: Cells, rows: RowIndex = ALL_ROWS) -> Answers:
        """An answer for each of `rows`."""

    def to_saved(self) -> Saved:
        """Its "kind", and all else that restores it."""


@dataclass(frozen=True)
class ThresholdSplit:
    """A number or date above the threshold goes right. Both are standardised, and compared as float32."""

    column: int
    threshold: float
    missing_right: bool = False

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def goes_right(self, cells: Cells, rows: RowIndex = ALL_ROWS) -> Answers:
        values = cells[rows, self.column]
        return ~(values <= self.threshold) if self.missing_right else values > self.threshold

    def to_saved(self) -> Saved:
        threshold = min(max(float(self.threshold), -_LARGEST), _LARGEST)  # JSON has no infinity
        return {"kind": "threshold", "column": self.column, "threshold": threshold, "missing_right": self.missing_right}

    @classmethod
    def from_saved(cls, saved: Saved) -> "ThresholdSplit":
        return cls(saved["column"], saved["threshold"], saved["missing_right"])


@dataclass(frozen=True)
class LevelSplit:
    """A category whose code is among `levels` goes right. Code 0 stands for every rare or unseen value."""

    column: int
    levels: tuple[int, ...]
    missing_right: bool = False

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    @cached_property
    def _answers(self) -> Answers:
        """By code; then for any higher code; then for a missing cell."""
        answers = np.zeros(max(self.levels, default=0) + 3, bool)
        answers[list(self.levels)], answers[-1] = True, self.missing_right
        return answers

    def goes_right(self, cells: Cells, rows: RowIndex = ALL_ROWS) -> Answers:
        last = len(self._answers) - 1
        places = np.fmin(np.minimum(cells[rows, self.column], last - 1), last)  # minimum keeps NaN, and fmin drops it
        return self._answers.take(places.astype(np.intp), mode="clip")

    def to_saved(self) -> Saved:
        levels = list(self.levels)
        return {"kind": "levels", "column": self.column, "levels": levels, "missing_right": self.missing_right}

    @classmethod
    def from_saved(cls, saved: Saved) -> "LevelSplit":
        return cls(saved["column"], tuple(map(int, saved["levels"])), saved["missing_right"])


CellSplit = ThresholdSplit | LevelSplit


def missing_split(column: int, categorical: bool) -> CellSplit:
    """Only a missing cell goes right."""
    return LevelSplit(column, (), True) if categorical else ThresholdSplit(column, _LARGEST, True)


@dataclass(frozen=True)
class ScorecardSplit:
    """A row gets the points of each condition that would send it right. A total above the threshold goes right.

    It stands for the prediction so far. Points are small integers, so every runtime reaches the same total.
    """

    conditions: tuple[CellSplit, ...]
    points: tuple[int, ...]
    threshold: int

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted({condition.column for condition in self.conditions}))

    @cached_property
    def _intervals(self) -> tuple[NDArray[np.int64], Cells, Cells, Cells]:
        """Columns, lows, highs and points, for tests of low < cell <= high in which a missing cell is infinite."""
        tests: list[tuple[int, float, float, int]] = []
        for one, points in zip(self.conditions, self.points, strict=True):
            if isinstance(one, ThresholdSplit):
                spans = [(one.threshold, _LARGEST)]
            else:
                spans = [(code - 0.5, code + 0.5) for code in one.levels]
            tests += [(one.column, *span, points) for span in spans + [(_LARGEST, np.inf)] * one.missing_right]
        columns, lows, highs, worth = np.array(tests, np.float32).reshape(-1, 4).T.copy()
        return columns.astype(np.int64), lows, highs, worth

    def totals(self, cells: Cells, rows: RowIndex = ALL_ROWS) -> Cells:
        """Whole numbers, which float32 adds exactly in any order."""
        columns, lows, highs, points = self._intervals
        values = np.fmin(cells[rows].take(columns, 1), np.inf)  # fmin drops NaN
        return ((values > lows) & (values <= highs)) @ points

    def goes_right(self, cells: Cells, rows: RowIndex = ALL_ROWS) -> Answers:
        return self.totals(cells, rows) > self.threshold

    def to_saved(self) -> Saved:
        conditions = [condition.to_saved() for condition in self.conditions]
        return {"kind": "scorecard", "conditions": conditions, "points": list(self.points), "threshold": self.threshold}

    @classmethod
    def from_saved(cls, saved: Saved) -> "ScorecardSplit":
        conditions = tuple(by_kind(_CELL_SPLITS, condition) for condition in saved["conditions"])
        return cls(conditions, tuple(saved["points"]), saved["threshold"])


_CELL_SPLITS: dict[str, Callable[[Saved], CellSplit]] = {
    "threshold": ThresholdSplit.from_saved,
    "levels": LevelSplit.from_saved,
}
SPLITS: dict[str, Callable[[Saved], Split]] = {**_CELL_SPLITS, "scorecard": ScorecardSplit.from_saved}


@dataclass(frozen=True, eq=False)
class Tree:
    """One entry for each node. The root comes first, and children come after their parent.

    splits: None at a leaf. children: [nodes, 2], left and right; a leaf is its own child.
    reads: bool [nodes, columns], empty except at leaves. A leaf reads every column that was split on above it, so
    no cell outside a row's mask can change its route.
    """

    splits: tuple[Split | None, ...]
    children: Indices
    reads: Masks

    def __post_init__(self) -> None:
        for node, split in enumerate(self.splits):
            if split is not None and not self.surely_read[node, list(split.columns)].all():
                raise ValueError(f"A leaf below node {node} does not read the columns of that node's split")

    @classmethod
    def leaf(cls, columns: Masks) -> "Tree":
        """The same columns for every row."""
        return cls((None,), np.zeros((1, 2), np.int64), np.asarray(columns, bool)[None])

    @classmethod
    def branch(cls, split: Split, left: "Tree", right: "Tree") -> "Tree":
        """Two trees under a new root, with the split's columns added to their leaves."""
        splits, right_root = (split, *left.splits, *right.splits), 1 + len(left.splits)
        reads = np.concatenate([np.zeros_like(left.reads[:1]), left.reads, right.reads])
        reads[np.ix_([each is None for each in splits], split.columns)] = True
        return cls(splits, np.concatenate([[[1, right_root]], left.children + 1, right.children + right_root]), reads)

    @cached_property
    def is_leaf(self) -> Masks:
        return np.array([split is None for split in self.splits])

    @cached_property
    def surely_read(self) -> Masks:
        """[nodes, columns]: what every leaf below each node reads."""
        return self.in_every_leaf(self.reads)

    def in_every_leaf(self, marks: Masks) -> Masks:
        """[nodes, columns], from marks at the leaves: those that every leaf below each node has."""
        common = marks.copy()
        for node in np.flatnonzero(~self.is_leaf)[::-1]:
            common[node] = common[self.children[node]].all(0)
        return common

    def summed_below(self, by_route: NDArray) -> NDArray[np.float64]:
        """[nodes, ...], from [routes, ...] in the order of the leaves: the sum over the leaves below each node."""
        sums = np.zeros((len(self.splits), *by_route.shape[1:]))
        sums[self.is_leaf] = by_route
        for node in np.flatnonzero(~self.is_leaf)[::-1]:
            sums[node] = sums[self.children[node]].sum(0)
        return sums

    def node_sizes(self, route_rows: Sequence[int]) -> NDArray[np.float64]:
        """[nodes]: the rows below each, with one more for each route. So routes that were not measured are equal."""
        return self.summed_below(np.ones(self.is_leaf.sum()) + (route_rows or 0))

    @cached_property
    def _split_on(self) -> list[frozenset[int]]:
        """The columns that are split on at or below each node."""
        columns: list[frozenset[int]] = [frozenset()] * len(self.splits)
        for node, split in reversed(list(enumerate(self.splits))):
            if split is not None:
                left, right = self._children[node]
                columns[node] = columns[left].union(columns[right], split.columns)
        return columns

    @cached_property
    def _children(self) -> list[list[int]]:
        return self.children.tolist()

    @property
    def routing(self) -> Masks:
        return np.isin(np.arange(self.reads.shape[1]), list(self._split_on[0]))

    @property
    def needed(self) -> Masks:
        return np.logical_or.reduce(self.reads)

    @property
    def inspected(self) -> Masks:
        return np.zeros(self.reads.shape[1], bool)

    def leaves(self, cells: Cells, start: int = 0) -> Indices:
        """The leaf that each row reaches from the node `start`."""
        leaves, waiting = np.empty(len(cells), np.int64), [(start, np.arange(len(cells)))]
        while waiting:
            node, rows = waiting.pop()
            if (split := self.splits[node]) is None:
                leaves[rows] = node
            elif len(rows):
                right = split.goes_right(cells, rows)
                waiting += zip(self._children[node], (rows[~right], rows[right]), strict=True)
        return leaves

    def masks(self, cells: Cells) -> Masks:
        return self.reads.take(self.leaves(cells), 0)

    def route(self, cells: Cells) -> int:
        """The number of the one row's leaf. Leaves count from 1, in the order of the nodes."""
        node = 0
        while (split := self.splits[node]) is not None:
            node = self._children[node][split.goes_right(cells).item()]
        return int(np.count_nonzero(self.is_leaf[: node + 1]))

    def required(self, cells: Cells, known: Set[int]) -> Masks:
        """What is read by every leaf that the known cells leave within reach."""
        return self.within_reach(self.surely_read, cells, known)

    def within_reach(self, marks: Masks, cells: Cells, known: Set[int], node: int = 0) -> Masks:
        """[rows or 1, columns]: the marks, from `in_every_leaf`, of every leaf that the known cells leave in reach."""
        split = self.splits[node]
        if split is None or self._split_on[node].isdisjoint(known):
            return marks[node : node + 1]
        left, right = self._children[node]
        if any(column not in known for column in split.columns):
            return self.within_reach(marks, cells, known, left) & self.within_reach(marks, cells, known, right)
        goes_right = split.goes_right(cells)
        if (count := np.count_nonzero(goes_right)) in (0, len(cells)):
            return self.within_reach(marks, cells, known, right if count else left)
        common = np.empty(cells.shape, bool)
        common[~goes_right] = self.within_reach(marks, cells[~goes_right], known, left)
        common[goes_right] = self.within_reach(marks, cells[goes_right], known, right)
        return common

    def to_saved(self) -> Saved:
        splits = [None if split is None else split.to_saved() for split in self.splits]
        return {"kind": "tree", "splits": splits, "children": self.children, "reads": self.reads}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Tree":
        splits = tuple(None if split is None else by_kind(SPLITS, split) for split in saved["splits"])
        return cls(splits, saved["children"], saved["reads"])
