"""Decide from training rows how each column is read, or why it is set aside."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.limits import MAX_COLUMNS, MAX_LEVELS
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import Values, is_date, is_number, parse_dates, parse_numbers, plain_numbers
from diwift_dist.tables.text import distinct, is_text, keys_of, matches, quoted

EMPTY = "it is empty"
CONSTANT = "it is constant"
IDENTIFIER = "it looks like a row id"
FREE_TEXT = "its values hardly repeat, like ids or free text"

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|row|rownum|rowid|no|nr|number)\W*$|^id[\W_]|^unnamed)|[a-z](Id|ID)$"
)
_ROWS_TO_JUDGE_IDS = 20
_READABLE_SHARE = 0.9  # above this, the other cells are taken for mistakes and refused
_FEW_VALUES = 12  # such as 1, 2, 3 and "4+"
_ANY_READING = Notation("decimal", "decimal", "day")
_CYCLES_IN_DAYS = (1.0, 7.0, 365.2425)


@dataclass(frozen=True)
class Hints:
    """What is known beyond the sampled rows."""

    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    varying: Collection[str] = ()  # columns that are not constant in the whole table
    notations: Mapping[str, Notation] = field(default_factory=dict)
    find_ids: bool = True
    typed: bool = False  # whether the source tells text from numbers, as Parquet and DataFrames do


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    set_aside: dict[str, str]
    notices: list[str]


def refuse_many_columns(count: int, what: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{what} has {count:,} columns; the limit is {MAX_COLUMNS:,}")


def varies(array: pa.Array) -> bool:
    if pa.types.is_nested(array.type) or pa.types.is_null(array.type):
        return False
    return len(array[:64].unique()) > 1 or len(array.unique()) > 1


def infer_schema(sample: Mapping[str, pa.Array], positions: NDArray[np.int64], hints: Hints) -> Schema:
    """`positions` are the sampled rows' places in the input."""
    columns, set_aside, notices = [], dict[str, str](), list[str]()
    hints = replace(hints, typed=hints.typed and not _numbers_are_text(sample.values()))
    for name, array in sample.items():
        column = _infer_column(name, array, positions, hints, notices)
        if isinstance(column, Column):
            columns.append(column)
        else:
            set_aside[name] = column
    for reason in dict.fromkeys(set_aside.values()):
        names = [name for name in set_aside if set_aside[name] == reason]
        remedy = " Name it with --numeric to keep it." if reason == IDENTIFIER else ""
        notices.append(f"Set aside {quoted(names)}: {reason}.{remedy}")
    if not columns:
        raise InputError(" ".join(["There is no column to learn from.", *notices]))
    return Schema(tuple(columns), set_aside, notices)


def _infer_column(
    name: str, array: pa.Array, positions: NDArray[np.int64], hints: Hints, notices: list[str]
) -> Column | str:
    if pa.types.is_nested(array.type):
        return "it holds lists or records"
    kind = "category" if name in hints.categorical else "number" if name in hints.numeric else kind_of(array)
    if kind == "number" and name not in hints.numeric and _holds_codes(array, hints.typed):
        kind = "category"
    if kind == "category":
        return _category(name, array, hints, notices)
    notation = hints.notations.get(name, Notation())
    values, bad = (parse_dates if kind == "date" else parse_numbers)(array, notation)
    present = np.isfinite(values)
    finite = values[present]
    # A column with bad cells is kept, so that encoding refuses the first of them by row.
    if not (bad.any() or np.isinf(values).any() or name in hints.varying):
        if not present.any():
            return EMPTY
        if present.all() and finite.min() == finite.max():
            return CONSTANT
    if kind == "number" and hints.find_ids and name not in hints.numeric and _is_identifier(name, values, positions):
        return IDENTIFIER
    center, scale = _center_and_scale(finite)
    if kind == "number":
        return Column(name, kind, (), center, scale, (), notation)
    has_clock = (finite % 1 != 0).any()
    cycles = [days / scale for days in _CYCLES_IN_DAYS if has_clock or days > 1]
    return Column(name, kind, (), center, scale, tuple(cycles), notation)


def kind_of(array: pa.Array) -> Literal["number", "category", "date"]:
    if is_number(array.type) or pa.types.is_duration(array.type):
        return "number"
    if is_date(array.type):
        return "date"
    if not is_text(array.type):
        return "category"
    if (plain := plain_numbers(array)) is not None and not np.isnan(plain).all():
        return "number"
    if pc.all(pc.is_in(pc.utf8_lower(distinct(array)[0].drop_null()), pa.array(["true", "false"]))).as_py():
        return "category"
    for kind, parse in (("number", parse_numbers), ("date", parse_dates)):
        values, bad = parse(array, _ANY_READING)
        readable = values[~np.isnan(values)]
        mostly = len(readable) >= _READABLE_SHARE * (len(readable) + bad.sum())
        if len(readable) and (not bad.any() or (mostly and (kind == "date" or len(np.unique(readable)) > _FEW_VALUES))):
            return "number" if kind == "number" else "date"
    return "category"


def _numbers_are_text(arrays: Collection[pa.Array]) -> bool:
    """Whether a table stores even its quantities as text, so that being text says nothing of a column."""
    if any(is_number(array.type) for array in arrays):
        return False
    plain = [values for array in arrays if (values := plain_numbers(array)) is not None]
    known = [np.unique(values[np.isfinite(values)]) for values in plain]
    return any((each < 0).any() or (each % 1).any() or 4 * len(each) > np.ptp(each) for each in known if len(each) > 2)


def _holds_codes(array: pa.Array, typed: bool) -> bool:
    """Digits that are stored as text, or that stand among several values such as E939."""
    if not is_text(array.type):
        return False
    text = distinct(array)[0]
    if typed and matches(text, r"^\d+$").sum() == len(text) - text.null_count <= len(array) / 2:
        return text.null_count == (array.null_count > 0)  # or else a "?" is why it is text
    lettered = matches(text, r"^[A-Za-z]+-?\d[\w.]*$")
    return lettered.sum() >= 3 and len(text) <= len(array) / 2


def _is_identifier(name: str, values: Values, positions: NDArray[np.int64]) -> bool:
    """Whole numbers that never repeat are not enough: amounts and sampling weights can look like that."""
    if len(values) < _ROWS_TO_JUDGE_IDS or not (np.isfinite(values) & (values == np.trunc(values))).all():
        return False
    if _ID_NAME.search(name):
        return len(np.unique(values)) >= 0.95 * len(values)
    offsets = values - positions
    return offsets.min() == offsets.max() and len(values) >= 5 * _ROWS_TO_JUDGE_IDS


def _center_and_scale(values: Values) -> tuple[float, float]:
    """The median keeps float32's digits where the values are dense; clipping the tails keeps outliers from setting
    the scale. Both follow a change of units."""
    if not len(values):
        return 0.0, 1.0
    ordered = np.sort(values)
    center, tail = ordered[len(ordered) // 2], len(ordered) // 200
    for kept in (np.clip(ordered, ordered[tail], ordered[-1 - tail]), ordered):
        if kept[0] < kept[-1]:
            size = max(abs(kept[0]), abs(kept[-1]))  # squares of huge values would overflow
            return float(center), float(np.std(kept / size) * size)
    return float(center), 1.0


def _category(name: str, array: pa.Array, hints: Hints, notices: list[str]) -> Column | str:
    text, index = distinct(array)
    spellings = pd.DataFrame(
        {"text": text.to_pandas(), "key": keys_of(text).to_pandas(), "rows": np.bincount(index, minlength=len(text))}
    ).dropna()
    spellings = (
        spellings.groupby(["key", "text"], as_index=False).sum().sort_values("rows", ascending=False, kind="stable")
    )
    values = spellings.groupby("key").agg(text=("text", "first"), rows=("rows", "sum"), spellings=("text", "size"))
    values = values.sort_values("rows", ascending=False, kind="stable")
    filled = values["rows"].sum()
    if name not in hints.varying and len(values) + (filled < len(array)) <= 1:
        return CONSTANT if filled else EMPTY
    fewest = 1 if len(array) < _ROWS_TO_JUDGE_IDS else 2
    levels = values[values["rows"] >= fewest].head(MAX_LEVELS)
    hardly_repeats = len(values) > filled / 2 and levels["rows"].sum() < 0.2 * filled
    intruder = None if name in hints.categorical else _text_among_numbers(array)
    if hardly_repeats and filled >= _ROWS_TO_JUDGE_IDS and name not in hints.categorical:
        return f"it mixes numbers with text such as {intruder}" if intruder else FREE_TEXT
    if len(levels) == MAX_LEVELS < len(values):
        notices.append(f"{name!r} has {len(values):,} values or more; all but the commonest {len(levels)} are pooled.")
    if (merged := levels.index[levels["spellings"] > 1]).size:
        example = spellings.loc[spellings["key"] == merged[0], "text"]
        notices.append(f"In {name!r}, spellings such as {quoted(example, 3)} are read as one value.")
    if intruder:
        notices.append(f"{name!r} is read as categories, not numbers, because it holds {intruder}.")
    return Column(name, "category", tuple(levels["text"]))


def _text_among_numbers(array: pa.Array) -> str | None:
    if not is_text(array.type):
        return None
    numbers, bad = parse_numbers(array, _ANY_READING)
    return quoted([array[int(bad.argmax())].as_py()]) if 0 < bad.sum() <= np.isfinite(numbers).sum() else None
