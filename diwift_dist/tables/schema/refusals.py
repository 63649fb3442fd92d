"""Why a cell cannot be read, and what would let it be."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import advice
from diwift_dist.tables.schema.kinds import Kind, lenient, parse
from diwift_dist.tables.schema.parsing import parse_numbers

ROUNDED_CODE = r"(?i)^\d(\.\d+)?e\+(1[1-9]|[2-9]\d)$"  # what a float or a spreadsheet makes of a long code


def why_unreadable(cell: pa.Array, kind: Kind, notation: Notation, name: str, python: bool) -> str:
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
