"""The tests at a routing tree's inner nodes. To add a kind, satisfy `Split` and name its `from_saved` in `SPLITS`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.saved import Saved, by_kind
from diwift_dist.tables.rows import Cells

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
