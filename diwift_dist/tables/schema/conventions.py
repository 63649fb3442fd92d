"""Which notation a column is in, from what the user declares and the cells show."""

import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from diwift_dist.config.data import DataSettings
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import PLAIN, TWO_READINGS, WITH_COMMA, WITH_POINT, bare, plain_numbers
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
        listed = [value] if setting in ("categorical", "numeric", "dates", "text", "missing") else value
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


def lenient(notation: Notation) -> Notation:
    """With some reading for every spelling that has two."""
    return replace(notation, point="decimal", comma="decimal", first="day", years=(1969, 2068), zone="UTC")
