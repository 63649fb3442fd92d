"""What every kind of column stores and must be able to do, and the training rows that it is inferred from.

Notices and reasons are saved with a run, so they quote no cell that could be one person's.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.conventions import advice
from diwift_dist.tables.schema.parsing import Parsed
from diwift_dist.tables.text import as_array, as_text, quoted

EMPTY = "it is empty"
CONSTANT = "it is constant"
IDENTIFIER = "it looks like a row id"
FREE_TEXT = "its values hardly repeat, like ids or free text"
ROWS_TO_JUDGE_IDS = 20


@dataclass(frozen=True)
class Hints:
    """What is known beyond the sampled rows."""

    data: DataSettings = field(default_factory=DataSettings)  # with every column under its exact name
    coded: Collection[str] = ()  # columns that the table itself types as categories
    varying: Collection[str] = ()  # columns that are not constant in the whole table
    notations: Mapping[str, Notation] = field(default_factory=dict)
    find_ids: bool = True
    typed: bool = False  # whether the table tells text from numbers, as Parquet and DataFrames do


@dataclass
class Sample:
    """arrays: the sampled cells, by column. positions: the sampled rows' places in the input."""

    arrays: Mapping[str, pa.Array]
    positions: NDArray[np.int64]
    hints: Hints
    set_aside: dict[str, str] = field(default_factory=dict)  # by name, the reason
    codes: list[str] = field(default_factory=list)  # the columns that look like numbers and are read as categories
    notices: list[str] = field(default_factory=list)

    def advice(self, setting: str, value: str | int, column: str | None = None) -> str:
        """A setting, its value and its column, as the user would write them."""
        return advice(not self.hints.data.tables, setting, value, column)


ColumnKind = Literal["number", "category", "date", "exposure", "text"]
KINDS: dict[str, type["Column"]] = {}  # each subclass enters itself

RARE = "(other)"
MISSING_TEXT = "(missing)"
LARGEST_CELL = 1e6  # an absurd value must not overflow the network
_SPECIAL_STEP = -(2.0**23)  # exact in float32, and so far out that a midpoint with any ordinary cell is not one


def is_special(cells: NDArray) -> Masks:
    """The cells that stand for a special value. They lie below every ordinary cell, in any column."""
    return cells < -LARGEST_CELL


def ordinary(cells: NDArray) -> NDArray:
    """The cells that are in their column's order, and NaN for the special ones."""
    return np.where(is_special(cells), np.nan, cells)


@dataclass(frozen=True)
class Column:
    """One column of the schema, whose values each become one float32 cell; NaN is a missing one.

    `Column(name, kind)` gives that kind's subclass, as `Path` does. The fields are the saved form, which all kinds
    share. `span`, `fine` and `unit` tell when a new cell may not mean what it seems to.
    """

    name: str
    kind: ColumnKind
    levels: tuple[str, ...] = ()  # commonest first; code i + 1 stands for levels[i], and 0 for any other value
    center: float = 0.0  # of a number, of a duration in seconds, or of a date in days since 1970
    scale: float = 1.0
    periods: tuple[float, ...] = ()  # the cycles of a date or a time of day, in the units of its cells
    notation: Notation = field(default_factory=Notation)  # of the training text
    span: tuple[float, float] | None = None  # generous bounds of a number's training values
    fine: bool | None = None  # whether some had three decimals; None where 1.234 is never in doubt
    unit: str | None = None  # "%", a currency's sign or ""; None if that is not known
    special_values: tuple[float, ...] = ()  # a number's codes, ascending; each is a category, outside the order
    text_model: str = field(default="", repr=False)  # of a text, from `TextModel.to_text`

    ordered: ClassVar[bool] = False  # its cells are standardised values, so trees split it at thresholds
    categorical: ClassVar[bool] = False  # its cells are codes of `levels`, so trees split it by sets of those
    quantity: ClassVar[bool] = False  # zero and the size of a value mean something, so it can arrive in other units
    temporal: ClassVar[bool] = False  # its values move on with time, so new rows lie beyond the training range
    exposure: ClassVar[bool] = False  # it multiplies the prediction, and has no features
    scored: ClassVar[bool] = False  # its cell is a score that was learned from the labels, and not the value itself

    def __init_subclass__(cls, kind: ColumnKind | None = None) -> None:
        if kind:
            KINDS[kind] = cls

    def __new__(cls, name: str = "", kind: str | None = None, *values: Any, **named: Any) -> "Column":
        if kind is not None and kind not in KINDS:
            raise InputError(f"Column {name!r} is of the kind {kind!r}, which needs a newer version of diwift-dist")
        return super().__new__(cls if kind is None else KINDS[kind])

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of version 0.1.0 name this class, whatever the kind."""
        vars(self).update(state)
        object.__setattr__(self, "__class__", KINDS[self.kind])

    @classmethod
    def infer(cls, sample: Sample, name: str, array: pa.Array, notation: Notation) -> "Column | None":
        """The column for some training cells, of another kind if they turn out so; None if it is set aside."""
        raise NotImplementedError

    @staticmethod
    def parse(array: pa.Array, notation: Notation) -> Parsed:
        """Of an ordered kind: its values as numbers in their own units, and which cells are not of this kind."""
        raise NotImplementedError

    def encode(self, array: pa.Array, notation: Notation | None = None) -> tuple[NDArray, Masks]:
        """The cells, and which of them are refused and so NaN. Without a notation, each is judged on its own."""
        raise NotImplementedError

    def encode_one(self, value: object) -> float:
        """One Python value as the float32 cell that `encode` gives it. Plain values are quick, and others take a ms."""
        if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value):
            return math.nan
        if (cell := self._quick_cell(value)) is not None:
            return cell
        return self._parsed_cell(value)

    def _parsed_cell(self, value: object) -> float:
        array = as_array(pd.Series([value], dtype=object if type(value) in (int, str) else None))  # any at all
        cells, bad = self.encode(array)
        if bad[0]:
            raise InputError(f"Column {self.name!r}: {self.refusal(array, python=True)}")
        return float(np.float32(cells[0]))

    def _quick_cell(self, value: object) -> float | None:
        """The cell of a value that leaves the parsers nothing to decide, or else None."""
        return None

    def refusal(self, cell: pa.Array, python: bool) -> str:
        """A refused cell's value, the cause and the remedy. cell: an array of one. python: name no flags."""
        return f"{quoted([as_text(cell)[0].as_py()])} {self.why_refused(cell, python)}"

    def why_refused(self, cell: pa.Array, python: bool) -> str:
        """The end of a sentence that starts with the cell's value."""
        raise NotImplementedError

    def decode(self, cells: NDArray) -> ArrayLike:
        """Values that `encode` turns into these cells again, as nearly as float32 allows."""
        raise NotImplementedError

    def translate(self, cells: Cells, source: "Column") -> NDArray:
        """This column's cells for those of `source`. They go by their values, so a tie with a bin edge stays one."""
        readable = as_array(np.asarray(source.decode(cells)))
        return replace(self, span=None).encode(readable, Notation(comma="thousands"))[0]

    def texts(self, cells: ArrayLike) -> list[str]:
        """Cells as a person would recognise them."""
        cells = np.asarray(cells, np.float32)
        gaps = np.isnan(cells).tolist()
        return [MISSING_TEXT if gap else text for text, gap in zip(self._texts(cells), gaps, strict=True)]

    def _texts(self, cells: Cells) -> list[str]:
        return np.asarray(self.decode(cells)).tolist()

    def summary(self, cells: Cells) -> str:
        """What some cells hold, in a few words."""
        raise NotImplementedError

    def notation_facts(self) -> list[str]:
        """What was decided or declared about how the column is written."""
        return [f"{quoted(self.notation.missing)} for missing"] if self.notation.missing else []

    def roundings(self, value: float) -> list[float]:
        """Of an ordered kind: ever finer roundings of one of its `values`."""
        raise NotImplementedError

    def value_text(self, value: float) -> str:
        """Of an ordered kind: one of its `values`, with every digit that it has."""
        raise NotImplementedError

    def written(self, notation: Notation) -> Notation:
        """The column's notation, with the decimal mark and the date order of another."""
        return replace(self.notation, point=notation.point, comma=notation.comma, first=notation.first)

    def standardised(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """The cells of ordinary values."""
        with np.errstate(over="ignore"):
            return np.clip((values - self.center) / self.scale, -LARGEST_CELL, LARGEST_CELL)

    def values(self, cells: NDArray) -> NDArray[np.float64]:
        """The inverse of `standardised`."""
        return cells.astype(np.float64) * self.scale + self.center

    @cached_property
    def special_cells(self) -> Cells:
        """The cell of each of the special values."""
        return np.arange(1, len(self.special_values) + 1, dtype=np.float32) * _SPECIAL_STEP

    @cached_property
    def special_lookup(self) -> dict[float, float]:
        """Those cells by value, and by what a column of float32 makes of the value."""
        exact = dict(zip(self.special_values, self.special_cells.tolist(), strict=True))
        return {float(np.float32(value)): cell for value, cell in exact.items()} | exact

    def cell_of(self, value: float) -> float:
        """The float32 cell of one ordinary value."""
        return float(np.float32(self.standardised(np.array([value]))[0]))
