"""The model's schema: how each of the user's values becomes one float32."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.conventions import ROUNDED_CODE, Evidence, declared, why_unreadable
from diwift_dist.tables.schema.kinds import ColumnKind, LevelIndex, kind_of, parse
from diwift_dist.tables.schema.parsing import Values, parse_numbers, units
from diwift_dist.tables.schema.target import NO_LABEL, TargetScale, label_codes
from diwift_dist.tables.schema.times import format_dates, plain_days
from diwift_dist.tables.text import (
    Table,
    as_array,
    as_text,
    column_at,
    is_text,
    locate,
    matches,
    names_of,
    quoted,
    spell,
)
from diwift_dist.tasks import Regression, Task, classification

FORMAT_VERSION = 1
RARE = "(other)"
_NUMBER, _NUMPY_NUMBER, _WHOLE = (int, float), (np.integer, np.floating), (int, np.integer, np.bool_)
_MARKED = r"[^\d.-]|\.\d{3}(\D|$)"  # a number with a sign or a mark that could be misread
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
    """One column of the schema. `span`, `fine` and `unit` tell when a new cell may not mean what it seems to."""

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

    @cached_property
    def special_cells(self) -> Cells:
        """The cell of each of the special values."""
        return np.arange(1, len(self.special_values) + 1, dtype=np.float32) * _SPECIAL_STEP

    @cached_property
    def special_lookup(self) -> dict[float, float]:
        """Those cells by value, and by what a column of float32 makes of the value."""
        exact = dict(zip(self.special_values, self.special_cells.tolist(), strict=True))
        return {float(np.float32(value)): cell for value, cell in exact.items()} | exact

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.notation.missing)

    def written(self, notation: Notation) -> Notation:
        """The column's notation, with the decimal mark and the date order of another."""
        return replace(self.notation, point=notation.point, comma=notation.comma, first=notation.first)

    def encode(self, array: pa.Array, notation: Notation | None = None) -> tuple[NDArray, Masks]:
        """The cells, and which of them are refused and so NaN. Without a notation, each is judged on its own."""
        if self.kind == "category":
            text = as_text(array).dictionary_encode(null_encoding="encode")
            codes, index = self.index.codes(text.dictionary), text.indices.to_numpy()
            rounded = matches(text.dictionary, ROUNDED_CODE) & ((codes == 0) | pa.types.is_floating(array.type))
            return np.where(rounded, np.nan, codes)[index], rounded[index]
        values, bad = parse(self.kind, array, notation or self.notation)
        bad = bad | np.isinf(values)
        if self.span and (self.unit == "%" or (is_text(array.type) and matches(array, _MARKED).any())):
            bad |= self._in_another_unit(array, values)
            if notation is None and self.fine is not None and is_text(array.type):
                bad |= self._mark_in_doubt(array, values)
        cells = self.standardised(values)
        for value, cell in self.special_lookup.items():
            cells[values == value], bad[values == value] = cell, False
        cells[bad] = np.nan
        return cells, bad

    def encode_one(self, value: object) -> float:
        """One Python value as the float32 cell that `encode` gives it. Plain values are quick, and others take a ms."""
        if type(value) is str and self.levels and (code := self.index.exact.get(value)):
            return code
        if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value):
            return math.nan
        if self.kind == "category":
            whole = isinstance(value, _WHOLE) or (isinstance(value, float) and value % 1 == 0)
            if (whole or isinstance(value, str)) and (code := self.index.quick_code(spell(value) or "")) is not None:
                return code
        elif (number := self._plain_value(value)) is not None:
            if number in self.special_lookup:
                return self.special_lookup[number]
            return float(np.float32(max(-LARGEST_CELL, min(LARGEST_CELL, (number - self.center) / self.scale))))
        array = as_array(pd.Series([value]))
        cells, bad = self.encode(array)
        if bad[0]:
            raise InputError(f"Column {self.name!r}: {self.refusal(array, python=True)}")
        return float(np.float32(cells[0]))

    def _plain_value(self, value: object) -> float | None:
        """The number, or the date's days since 1970, if the value leaves the parsers nothing to decide."""
        notation = self.notation
        if notation.format or self.unit == "%":
            return None
        if self.kind == "date":
            return None if notation.missing else plain_days(value, notation)
        number = value.item() if isinstance(value, _NUMPY_NUMBER) else value
        if isinstance(number, _NUMBER) and abs(number) < 1e300:
            return None if self._missing_digits and _digits(number + 0) in self._missing_digits else float(number)
        return None

    @cached_property
    def _missing_digits(self) -> set[str]:
        return set(map(_digits, self.notation.missing))

    def _within_span(self, values: Values) -> Masks:
        low, high = self.span or (-np.inf, np.inf)
        return (low <= values) & (values <= high)

    def _in_another_unit(self, array: pa.Array, values: Values) -> Masks:
        """Such as 12 where training had 12%, 12% where it had 12, or euros where it had dollars."""
        if self.unit is None or (not (signs := units(array)).any() and self.unit != "%"):
            return np.zeros(len(array), bool)
        if self.unit == "%":
            return (signs != "%") & (np.abs(values) > 1) & ~self._within_span(values)
        other_currency = (signs != "") & (signs != self.unit) & bool(self.unit)
        fractions = np.abs(self.span or 0).max() <= 10
        return other_currency | ((signs == "%") & (not fractions))

    def _mark_in_doubt(self, array: pa.Array, values: Values) -> Masks:
        """The cells such as 1.234 whose other reading is as much like the training values as this one."""
        doubtful = matches(array, r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$")
        if doubtful.any():
            own = values[doubtful]
            small = parse_numbers(array.filter(doubtful), Notation("decimal", "decimal"))[0]
            large_fits, small_fits = self._within_span(small * 1000), self._within_span(small) & bool(self.fine)
            doubtful[doubtful] = np.where(own == small, large_fits & ~small_fits, small_fits) & ~np.isnan(own)
        return doubtful

    def refusal(self, cell: pa.Array, python: bool) -> str:
        """A refused cell's value, the cause and the remedy."""
        value = as_text(cell)[0].as_py()
        if self.span and self._in_another_unit(cell, parse(self.kind, cell, self.notation)[0])[0]:
            usual = f"with {self.unit}" if self.unit else "without a sign"
            return f"{quoted([value])} may be in another unit than the training values, which were written {usual}"
        return f"{quoted([value])} {why_unreadable(cell, self.kind, self.notation, self.name, python)}"

    def standardised(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """The cells of ordinary values."""
        with np.errstate(over="ignore"):
            return np.clip((values - self.center) / self.scale, -LARGEST_CELL, LARGEST_CELL)

    def values(self, cells: NDArray) -> NDArray[np.float64]:
        return cells.astype(np.float64) * self.scale + self.center

    def decode(self, cells: NDArray) -> ArrayLike:
        if self.kind == "category":
            return np.array([RARE, *self.levels, None], object)[np.nan_to_num(cells, nan=-1).astype(int)]
        values = self.values(cells)
        if self.kind == "date":
            return format_dates(values).to_numpy()
        # Drop the digits that float32 made up, so that 39 comes back as 39.
        error = np.maximum(np.abs(values - self.center), 1e-6 * self.scale) * 2.5e-7
        unit = 10.0 ** np.clip(np.floor(-np.log10(error)), -300, 300)
        values = np.where(unit < 1, np.round(values * unit) * np.round(1 / unit), np.round(values * unit) / unit) + 0.0
        for value, cell in zip(self.special_values, self.special_cells, strict=True):
            values[cells == cell] = value
        return values


def _digits(value: object) -> str:
    """Its significant digits, which all spellings of one number share."""
    return "".join(filter(str.isdigit, str(value).lower().partition("e")[0])).strip("0")


_BLANK = Column("", "number")


@dataclass(frozen=True)
class Encoded:
    """Some rows' cells, [rows, columns], and what there is to say about them."""

    cells: Cells
    bad: Masks  # refused; the cell is NaN
    unseen: Masks  # a category that training saw rarely or never; the cell is 0
    columns: tuple[Column, ...]
    arrays: Mapping[int, pa.Array]  # the values as they were given, by the column's position
    evidence: Evidence = field(default_factory=dict)  # what the cells that are read showed, if that was looked into

    def refuse_bad(
        self, masks: Masks | bool = True, place: Callable[[int], str] | None = None, python: bool = False
    ) -> None:
        """Raise if a bad cell is in `masks`. `place` describes a row, given its position. With `python`, or with no
        `place`, the remedy is given as a parameter and not as a flag."""
        bad = self.bad & masks
        if bad.any():
            row, index = divmod(int(bad.argmax()), bad.shape[1])
            column, where = self.columns[index], place(row) if place else f"Row {row + 1:,}"
            refusal = column.refusal(self.arrays[index][row : row + 1], python or place is None)
            raise InputError(f"{where}, column {column.name!r}: {refusal}")

    def unseen_values(self, masks: Masks) -> dict[str, list[str]]:
        """By column, the commonest few of the unseen categories within `masks`."""
        unseen = self.unseen & masks
        return {
            self.columns[at].name: list(
                as_text(self.arrays[at].filter(unseen[:, at])).to_pandas().value_counts().index[:3]
            )
            for at in np.flatnonzero(unseen.any(axis=0)).tolist()
        }


@dataclass(frozen=True, eq=False)
class Encoder:
    columns: tuple[Column, ...]
    classes: NDArray
    set_aside: dict[str, str] = field(default_factory=dict)  # the columns that are not used, and why
    header: tuple[str, ...] = ()  # the names given to a training file without a header, the target's included
    target: str | None = None  # the name of its column
    target_scale: TargetScale | None = None  # in regression, where `classes` is empty

    @property
    def task(self) -> Task:
        return classification(len(self.classes)) if self.target_scale is None else Regression()

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def encode(
        self, frame: Table, needed: Collection[str] | None = None, notations: Mapping[str, Notation] | None = None
    ) -> Encoded:
        """Columns are found by name. One that is not `needed` may be absent, and is then missing in every row.

        `notations` are for training, and give a file's own decimal marks and date orders. For new rows, see
        `schema.reading.read_cells`.
        """
        names = names_of(frame)
        positions = locate(self.names, names)
        refuse_absent(self.names if needed is None else needed, positions, names)
        cells = np.full((len(self.columns), len(frame)), np.nan, np.float32)
        bad, arrays = np.zeros(cells.shape, bool), {}
        for index, column in enumerate(self.columns):
            if column.name in positions:
                arrays[index] = array = column_at(frame, positions[column.name])
                notation = None if notations is None else column.notation
                if notations and is_text(array.type) and column.name in notations:
                    notation = column.written(notations[column.name])
                cells[index], bad[index] = column.encode(array, notation)
        cells = np.ascontiguousarray(cells.T)
        unseen = (cells == 0) & np.array([column.kind == "category" for column in self.columns])
        return Encoded(cells, bad.T, unseen, self.columns, arrays)

    def declared(self, data: DataSettings | None) -> "Encoder":
        """This schema, for rows that are written as the settings say."""
        if data is None or not any(
            (data.decimal, data.date_order, data.formats, data.missing, data.timezone, data.first_year)
        ):
            return self
        for one in self.columns:
            notation = declared(Notation(), one.name, data)
            if notation.format and one.kind not in ("category", kind_of(pa.array([]), notation)):
                raise InputError(
                    f"The model reads {one.name!r} as a {one.kind}, so {notation.format!r} is no format for it"
                )
        columns = (
            replace(one, notation=declared(one.notation, one.name, data), fine=None if data.decimal else one.fine)
            for one in self.columns
        )
        return replace(self, columns=tuple(columns))

    def encode_labels(self, labels: ArrayLike) -> NDArray:
        """A target's values as `Rows.labels`. Every row must have one."""
        values = np.asarray(labels).ravel()
        if self.target_scale is not None:
            numbers = parse_numbers(as_array(values), Notation(comma="thousands"))[0]
            if not np.isfinite(numbers).all():
                row = int(np.isfinite(numbers).argmin())
                raise InputError(f"Row {row + 1:,}: the target {quoted([values[row]])} is not a finite number")
            return self.target_scale.standardise(numbers)
        codes = label_codes(as_array(values), self.classes)
        if (codes < 0).any():
            row = int((codes < 0).argmax())
            if codes[row] == NO_LABEL:
                raise InputError(f"Row {row + 1:,} has no label")
            raise InputError(f"Row {row + 1:,}: the label {quoted([values[row]])} is none of {quoted(self.classes)}")
        return codes

    def decode_targets(self, labels: NDArray) -> NDArray:
        """`Rows.labels` as the target's own values. In regression, predictions of them too."""
        return self.classes[labels] if self.target_scale is None else self.target_scale.restore(labels)

    def decode(self, cells: Cells) -> pd.DataFrame:
        """Readable values: numbers to about seven digits, dates to the minute, and RARE for a pooled category."""
        return pd.DataFrame({column.name: column.decode(cells[:, index]) for index, column in enumerate(self.columns)})

    def translate(self, cells: Cells, target: "Encoder") -> Cells:
        """The same rows as `target` codes them. A column that is absent here, or of another kind, is missing."""
        translated = np.full((len(cells), len(target.columns)), np.nan, np.float32)
        positions = locate(target.names, self.names)
        for index, column in enumerate(target.columns):
            if column.name not in positions:
                continue
            source, values = self.columns[positions[column.name]], cells[:, positions[column.name]]
            if source == column:
                translated[:, index] = values
            elif source.kind == column.kind == "category":
                codes = column.index.codes(pa.array(source.levels, pa.string()))
                translated[:, index] = np.r_[0, codes, np.nan][np.nan_to_num(values, nan=-1).astype(int)]
            else:  # through the readable value, so that a tie with one of the target's bin edges stays a tie
                readable = as_array(np.asarray(source.decode(values)))
                translated[:, index] = replace(column, span=None).encode(readable, Notation(comma="thousands"))[0]
        return translated

    def to_json(self) -> dict[str, Any]:
        plain = self.classes.dtype.kind not in "mM"
        classes = [value.item() if isinstance(value, np.generic) else value for value in self.classes]
        return {
            "format_version": FORMAT_VERSION,
            "columns": [_saved(column) for column in self.columns],
            "classes": [value if plain and isinstance(value, int | float) else str(value) for value in classes],
            "class_type": self.classes.dtype.str,
            "set_aside": self.set_aside,
            "header": list(self.header),
            "target": self.target,
            **({} if self.target_scale is None else {"target_scale": asdict(self.target_scale)}),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Encoder":
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError("This model's schema was saved by a newer version of diwift-dist; upgrade to read it")
        columns = tuple(
            Column(**_tupled(entry) | {"notation": Notation(**_tupled(entry["notation"]))})
            for entry in saved["columns"]
        )
        classes = np.array(saved["classes"], saved["class_type"])
        scale = TargetScale(**saved["target_scale"]) if "target_scale" in saved else None
        return cls(columns, classes, dict(saved["set_aside"]), tuple(saved["header"]), saved["target"], scale)


def _saved(column: Column) -> dict[str, object]:
    """Keys that the first format lacked are left out at their defaults, so that its digests stay as they are."""

    def entries(values: Column | Notation, default: Column | Notation, always: int) -> dict[str, object]:
        pairs = ((item.name, getattr(values, item.name)) for item in fields(values))
        kept = ((key, value) for at, (key, value) in enumerate(pairs) if at < always or value != getattr(default, key))
        return {key: list(value) if isinstance(value, tuple) else value for key, value in kept}

    return entries(column, _BLANK, 7) | {"notation": entries(column.notation, _BLANK.notation, 3)}


def _tupled(entry: Mapping[str, object]) -> Any:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}


def refuse_absent(needed: Collection[str], found: Collection[str], names: list[str]) -> None:
    if absent := [name for name in needed if name not in found]:
        plural = "s" * (len(absent) > 1)
        raise InputError(f"The model needs the column{plural} {quoted(absent)}, but the table has {quoted(names, 20)}")
