"""Which notation a column is in, from what the user declares and the cells show; and why a cell cannot be read."""

import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diwift_dist.config.data import DataSettings
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.kinds import ColumnKind, lenient, parse
from diwift_dist.tables.schema.parsing import (
    PLAIN,
    TWO_READINGS,
    WITH_COMMA,
    WITH_POINT,
    bare,
    parse_numbers,
    plain_numbers,
)
from diwift_dist.tables.schema.times import YEAR_LAST
from diwift_dist.tables.text import as_array, distinct, is_text, loose_name, matches

Evidence = dict[str, set[str]]  # by column, what `evidence` found

UNSETTLED = Notation(None, None, None)
_RIVALS = ({".", ","}, {"day", "month"})
_FLAGS = {"formats": "format", "dates": "date"}
ROUNDED_CODE = r"(?i)^\d(\.\d+)?e\+(1[1-9]|[2-9]\d)$"  # what a float or a spreadsheet makes of a long code


def advice(python: bool, setting: str, value: str | int, column: str | None = None) -> str:
    """A setting, perhaps of one column, as the user would write it: as a parameter or as a flag."""
    if python:
        listed = [value] if setting in ("categorical", "numeric", "dates", "missing") else value
        if setting == "special_values":
            return f"{setting}={{{column!r}: [{str(value).replace(',', ', ')}]}}"
        return f"{setting}={listed if column is None else {column: listed}!r}"
    argument = shlex.quote(str(value) if column is None else f"{column}={value}")
    return f"--{_FLAGS.get(setting, setting).replace('_', '-')} {argument}"


def declared(notation: Notation, name: str, data: DataSettings) -> Notation:
    """A column's notation, overruled by the settings."""
    if data.decimal or data.date_order:
        notation = resolve_notation({data.decimal or "", data.date_order or ""}, notation)
    for column, pattern in data.formats.items():
        if loose_name(column) == loose_name(name):
            notation = replace(notation, format=pattern)
    for column, codes in data.missing.items():
        if column == "*" or loose_name(column) == loose_name(name):
            notation = replace(notation, missing=tuple(dict.fromkeys((*notation.missing, *codes))))
    if data.first_year:
        notation = replace(notation, years=(data.first_year, data.first_year + 99))
    return replace(notation, zone=data.timezone) if data.timezone else notation


def evidence(array: pa.Array) -> set[str]:
    """What a column's own cells prove: "." or "," as the decimal mark, and "day" or "month" first."""
    if not is_text(array.type):
        return set()
    if plain_numbers(array) is not None:
        with_point = array.filter(pc.match_substring(array, "."))
        return {"."} if any(not re.match(TWO_READINGS, cell.as_py().strip()) for cell in with_point) else set()
    spelled, _ = distinct(array)
    text = bare(spelled)
    one_reading = ~matches(text, TWO_READINGS)
    plain, with_point, with_comma = (matches(text, pattern) for pattern in (PLAIN, WITH_POINT, WITH_COMMA))
    numbers = 2 * (plain | with_point | with_comma).sum() >= len(text) - text.null_count  # and not words
    dates = spelled.filter(matches(spelled, YEAR_LAST + r"\b"))
    signs = {
        ".": numbers and (((plain & matches(text, r"\.\d")) | with_point) & one_reading).any(),
        ",": numbers and (with_comma & one_reading).any(),
        "day": matches(dates, r"^(1[3-9]|2\d|3[01])\D").any(),
        "month": matches(dates, r"^\d+\D+(1[3-9]|2\d|3[01])\D").any(),
    }
    return {sign for sign, found in signs.items() if found}


def gather_evidence(table: pa.Table, names: Collection[str]) -> Evidence:
    columns = zip(table.column_names, table.columns, strict=True)
    return {name: evidence(as_array(column)) for name, column in columns if name in names and is_text(column.type)}


def merge_evidence(parts: Iterable[Evidence]) -> Evidence:
    merged: Evidence = {}
    for part in parts:
        for name, found in part.items():
            merged.setdefault(name, set()).update(found)
    return merged


def resolve_notation(found: set[str], otherwise: Notation) -> Notation:
    """The notation that some evidence shows. Evidence for both readings settles nothing."""
    point, comma, first = otherwise.point, otherwise.comma, otherwise.first
    if marks := found & _RIVALS[0]:
        point = None if len(marks) > 1 else "decimal" if "." in marks else "thousands"
        comma = None if len(marks) > 1 else "decimal" if "," in marks else "thousands"
    if orders := found & _RIVALS[1]:
        first = None if len(orders) > 1 else "day" if "day" in orders else "month"
    return replace(otherwise, point=point, comma=comma, first=first)


def shown_notations(found: Evidence, otherwise: Notation) -> dict[str, Notation]:
    """A column's own cells count first, then those of the other columns. Where these disagree, nothing is settled."""
    usual = resolve_notation(set().union(*found.values()), otherwise)
    return {name: resolve_notation(own, usual) if own else usual for name, own in found.items()}


def training_notations(found: Evidence, delimiter: str | None, data: DataSettings) -> dict[str, Notation]:
    """Semicolons are the delimiter where commas are decimal marks, but not only there, so they settle nothing."""
    customary = UNSETTLED if delimiter == ";" else Notation("decimal", "thousands" if delimiter == "," else None)
    shown = shown_notations({name: set[str]() for name in data.formats} | found, customary)
    data = data.model_copy(update={"missing": {}})  # inference adds those, since "*" is for features alone
    return {name: declared(notation, name, data) for name, notation in shown.items()}


def why_unreadable(cell: pa.Array, kind: ColumnKind, notation: Notation, name: str, python: bool) -> str:
    """The end of a sentence that starts with the cell's value. cell: an array of one."""
    add = partial(advice, python)
    if kind == "category":
        return "is a code that has lost digits to a float's precision; give the column as text or as whole numbers"
    any_reading = lenient(notation)
    value, bad = parse(kind, cell, any_reading)
    as_missing = f"if it means missing, add {add('missing', str(cell[0].as_py())[:60], name)}"
    if bad[0] and notation.format:
        return f"is not in the format {notation.format!r}; name its own, as in {add('formats', '%d/%m/%Y', name)}"
    if bad[0] and kind == "date":
        if np.isfinite(parse_numbers(cell, any_reading)[0][0]):
            return f"is not a date; if it is a serial number, name its kind, as in {add('formats', 'excel', name)}"
        return f"is not a date; name its format, as in {add('formats', '%d/%m/%Y', name)}, or {as_missing}"
    if bad[0]:
        return f"is not a number; {as_missing}, or if the column holds codes, train with {add('categorical', name)}"
    if np.isinf(value[0]):
        return "is infinite; replace it with a number or leave the cell empty"
    if kind != "date":
        return (
            "could have a decimal mark or a thousands separator; "
            f"name the decimal mark with {add('decimal', '.')} or {add('decimal', ',')}"
        )
    if parse(kind, cell, replace(any_reading, years=notation.years))[1][0]:
        return f"has a two-digit year whose century is unclear; name the earliest year, as in {add('first_year', 1950)}"
    if parse(kind, cell, replace(any_reading, zone=notation.zone))[1][0]:
        unlike = "names a time zone, and the training times did not" if notation.wall_clock else "names no time zone"
        return f"{unlike}; name the zone of the times that have none, as in {add('timezone', 'Europe/Paris')}"
    orders = f"{add('date_order', 'day')} or {add('date_order', 'month')}"
    return f"could have the day or the month first; say which with {orders}"
