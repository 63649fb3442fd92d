"""Decide from training rows which kind each column is. That kind then works out how it is read."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import EPOCHS
from diwift_dist.errors import InputError
from diwift_dist.tables.kinds import KINDS, CategoryColumn, Column, ColumnKind, ExposureColumn, NumberColumn
from diwift_dist.tables.kinds.column import IDENTIFIER, Hints, Sample
from diwift_dist.tables.kinds.free_text import TextColumn, looks_like_text
from diwift_dist.tables.kinds.number import holds_durations
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import declared, lenient
from diwift_dist.tables.schema.parsing import FEW_VALUES, mostly_read, parse_numbers, plain_numbers
from diwift_dist.tables.schema.times import parse_dates
from diwift_dist.tables.text import is_date, is_number, is_text, matches, quoted


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    set_aside: dict[str, str]  # by name, the reason
    notices: list[str]


def infer_schema(arrays: Mapping[str, pa.Array], positions: NDArray[np.int64], hints: Hints) -> Schema:
    """`positions` are the sampled rows' places in the input."""
    hints = replace(hints, typed=hints.typed and not _numbers_are_text(arrays.values()))
    sample = Sample(arrays, positions, hints)
    columns = tuple(column for name in arrays if (column := _column(sample, name)))
    set_aside, notices = sample.set_aside, sample.notices
    if codes := [name for name in sample.codes if name not in set_aside]:
        notices.append(
            f"Read {quoted(codes)} as codes. If one is a quantity, add {sample.advice('numeric', codes[0])}."
        )
    for reason in dict.fromkeys(set_aside.values()):
        names = [name for name in set_aside if set_aside[name] == reason]
        remedy = f" To keep one, add {sample.advice('numeric', names[0])}." if reason == IDENTIFIER else ""
        notices.append(f"Set aside {quoted(names)}: {reason}.{remedy}")
    told = {*hints.data.text, *hints.data.categorical, *(column.name for column in columns if column.ordered)}
    if prose := [name for name in arrays if name not in told and looks_like_text(arrays[name])]:
        notices.append(
            f"These look like free text, whose words are not read: {quoted(prose)}. To read one, add "
            f"{sample.advice('text', prose[0])}, if it is written before the outcome is known."
        )
    if not columns:
        raise InputError(" ".join(["There is no column to learn from.", *notices]))
    return Schema(columns, set_aside, notices)


def _column(sample: Sample, name: str) -> Column | None:
    """What the user declares comes first, then what the table declares, then what the cells look like."""
    array, data = sample.arrays[name], sample.hints.data
    notation = declared(sample.hints.notations.get(name) or Notation(), name, data)
    if pa.types.is_nested(array.type):
        sample.set_aside[name] = "it holds lists or records"
        return None
    if name == data.exposure_column:
        return ExposureColumn.infer(sample, name, array, notation)
    if name in data.text:
        return TextColumn.infer(sample, name, array, notation)
    numeric = name in data.numeric or name in data.special_values
    told = numeric or name in data.dates or notation.format
    if name in data.categorical or (name in sample.hints.coded and not told):
        return CategoryColumn.infer(sample, name, array, notation)
    if not (told or notation.missing or sample.hints.typed) and (numbers := _surely_numbers(array, notation)):
        return NumberColumn.infer(sample, name, numbers, notation)
    kind = "number" if numeric else "date" if name in data.dates else kind_of(array, notation)
    if not told and holds_durations(array, notation):
        kind, notation = "number", replace(notation, format="duration")
        sample.notices.append(f"{name!r} holds durations or times of day, which are read as seconds.")
    return KINDS[kind].infer(sample, name, array, notation)


def kind_of(array: pa.Array, notation: Notation = Notation()) -> ColumnKind:  # noqa: B008 (it is frozen)
    """By the declared format, the type, or else what the text spells."""
    if notation.format:
        return "date" if notation.format in EPOCHS or re.search("%[YyGcx]", notation.format) else "number"
    if is_number(array.type) or pa.types.is_duration(array.type):
        return "number"
    if not is_text(array.type):
        return "date" if is_date(array.type) else "category"
    if (numbers := plain_numbers(array)) is not None and not np.isnan(numbers).all():
        return "number"
    if not matches(array, r"\d").any():
        return "category"
    values, bad = parse_numbers(array, lenient(notation))
    if mostly_read(values, bad) and (not bad.any() or len(np.unique(values[~np.isnan(values)])) > FEW_VALUES):
        return "number"
    return "date" if mostly_read(*parse_dates(array, lenient(notation))) else "category"


def varies(array: pa.Array) -> bool:
    if pa.types.is_nested(array.type) or pa.types.is_null(array.type):
        return False
    return len(array[:64].unique()) > 1 or len(array.unique()) > 1


def _numbers_are_text(arrays: Collection[pa.Array]) -> bool:
    """Whether a table stores most of its quantities as text, so that being text says nothing of a column."""
    stored = sum(is_number(array.type) for array in arrays)
    known = [np.unique(values[np.isfinite(values)]) for array in arrays if (values := plain_numbers(array)) is not None]
    measured = sum(bool((each < 0).any() or (each % 1).any()) for each in known)
    counted = any(4 * len(each) > np.ptp(each) for each in known if len(each) > FEW_VALUES)
    return measured >= max(stored, 1) or (counted and not stored)


def _surely_numbers(array: pa.Array, notation: Notation) -> pa.Array | None:
    """Text as floats, if nothing in how it is written matters: a short cut for a CSV of many columns."""
    numbers = plain_numbers(array) if notation.point == "decimal" else None
    if numbers is None or np.isnan(numbers).all() or matches(array, r"^ *0\d|\d{16}|\.\d\d0 *$").any():
        return None
    return pa.array(numbers)
