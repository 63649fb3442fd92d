"""The model's schema: how each of the user's values becomes one float32."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from diwift_dist.errors import InputError
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.parsing import format_dates, parse_dates, parse_numbers, why_unreadable
from diwift_dist.tables.schema.target import NO_LABEL, label_codes
from diwift_dist.tables.schema.target_scale import TargetScale
from diwift_dist.tables.text import (
    Table,
    as_array,
    as_text,
    column_at,
    distinct,
    keys_of,
    locate,
    names_of,
    quoted,
)
from diwift_dist.tasks import Regression, Task, classification

FORMAT_VERSION = 1
RARE = "(other)"
_LARGEST_CELL = 1e6  # an absurd value must not overflow the network


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "category", "date"]
    levels: tuple[str, ...] = ()  # code i + 1 stands for levels[i]; code 0 for any rare or unseen value
    center: float = 0.0  # of a number, or of a date in days since 1970
    scale: float = 1.0
    periods: tuple[float, ...] = ()  # a date's cycles, in the units of its cells
    notation: Notation = field(default_factory=Notation)  # of the training text

    def encode(self, array: pa.Array, notation: Notation) -> tuple[NDArray, Masks]:
        """The cells, and which of them are unreadable or infinite."""
        if self.kind == "category":
            text, index = distinct(array)
            codes = pc.if_else(text.is_valid(), self.codes(text), None).to_numpy(zero_copy_only=False)
            return codes[index], np.zeros(len(array), bool)
        values, bad = (parse_dates if self.kind == "date" else parse_numbers)(array, notation)
        infinite = np.isinf(values)
        cells = self.standardised(values)
        cells[infinite] = np.nan
        return cells, bad | infinite

    def codes(self, text: pa.Array) -> pa.Array:
        known, keys = keys_of(pa.array(self.levels, pa.string())), keys_of(text)
        if set(known.to_pylist()) <= {"true", "false"}:  # databases export these as 1 and 0
            keys = pc.replace_substring_regex(pc.replace_substring_regex(keys, "^1$", "true"), "^0$", "false")
        return pc.add(pc.index_in(keys, known), 1).fill_null(0).cast(pa.float32())

    def standardised(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        with np.errstate(over="ignore"):
            return np.clip((values - self.center) / self.scale, -_LARGEST_CELL, _LARGEST_CELL)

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
        return np.where(unit < 1, np.round(values * unit) * np.round(1 / unit), np.round(values * unit) / unit) + 0.0


@dataclass(frozen=True)
class Encoded:
    cells: Cells
    bad: Masks  # unreadable or infinite; the cell is NaN
    unseen: Masks  # a category that training saw rarely or never; the cell is 0
    columns: tuple[Column, ...]
    table: Table

    def refuse_bad(self, masks: Masks | bool = True, place: Callable[[int], str] | None = None) -> None:
        """Raise if a bad cell is in `masks`. `place` describes a row for the message, given its position."""
        bad = self.bad & masks
        if not bad.any():
            return
        row, index = divmod(int(bad.argmax()), bad.shape[1])
        column = self.columns[index]
        array = column_at(self.table, locate([column.name], names_of(self.table))[column.name])
        value = as_text(array[row : row + 1])[0].as_py()
        where = place(row) if place else f"Row {row + 1:,}"
        raise InputError(f"{where}, column {column.name!r}: {quoted([value])} {why_unreadable(value, column.kind)}")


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
        """Columns are found by name. One that is not `needed` may be absent, and is then missing in every row."""
        names = names_of(frame)
        positions = locate(self.names, names)
        refuse_absent(self.names if needed is None else needed, positions, names)
        cells = np.full((len(self.columns), len(frame)), np.nan, np.float32)
        bad = np.zeros(cells.shape, bool)
        for index, column in enumerate(self.columns):
            if column.name in positions:
                notation = (notations or {}).get(column.name, column.notation)
                cells[index], bad[index] = column.encode(column_at(frame, positions[column.name]), notation)
        cells = np.ascontiguousarray(cells.T)
        unseen = (cells == 0) & np.array([column.kind == "category" for column in self.columns])
        return Encoded(cells, bad.T, unseen, self.columns, frame)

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
                codes = column.codes(pa.array(source.levels, pa.string())).to_numpy()
                translated[:, index] = np.r_[0, codes, np.nan][np.nan_to_num(values, nan=-1).astype(int)]
            else:  # through the readable value, so that a tie with one of the target's bin edges stays a tie
                translated[:, index] = column.encode(as_array(np.asarray(source.decode(values))), source.notation)[0]
        return translated

    def to_json(self) -> dict[str, Any]:
        plain = self.classes.dtype.kind not in "mM"
        classes = [value.item() if isinstance(value, np.generic) else value for value in self.classes]
        return {
            "format_version": FORMAT_VERSION,
            "columns": [
                {**asdict(column), "levels": list(column.levels), "periods": list(column.periods)}
                for column in self.columns
            ],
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
            Column(
                entry["name"],
                entry["kind"],
                tuple(entry["levels"]),
                entry["center"],
                entry["scale"],
                tuple(entry["periods"]),
                Notation(**entry["notation"]),
            )
            for entry in saved["columns"]
        )
        classes = np.array(saved["classes"], saved["class_type"])
        scale = TargetScale(**saved["target_scale"]) if "target_scale" in saved else None
        return cls(columns, classes, dict(saved["set_aside"]), tuple(saved["header"]), saved["target"], scale)


def refuse_absent(needed: Collection[str], found: Collection[str], names: list[str]) -> None:
    if absent := [name for name in needed if name not in found]:
        plural = "s" * (len(absent) > 1)
        raise InputError(f"The model needs the column{plural} {quoted(absent)}, but the table has {quoted(names, 20)}")
