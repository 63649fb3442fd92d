"""The tests at a routing tree's inner nodes. To add a kind, satisfy `Split` and name its `from_saved` in `SPLITS`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.saved import Saved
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
        levels = np.array(self.levels, np.int32)
        return {"kind": "levels", "column": self.column, "levels": levels, "missing_right": self.missing_right}

    @classmethod
    def from_saved(cls, saved: Saved) -> "LevelSplit":
        return cls(saved["column"], tuple(saved["levels"].tolist()), saved["missing_right"])


SPLITS: dict[str, Callable[[Saved], Split]] = {"threshold": ThresholdSplit.from_saved, "levels": LevelSplit.from_saved}
