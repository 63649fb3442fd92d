"""Numbers and dates from text. Each cell is parsed on its own; `Notation` settles the spellings with two readings."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.tables.notation import Notation
from diwift_dist.tables.text import MISSING, distinct, flags, is_text, matches, without

Values = NDArray[np.float64]
Parsed = tuple[Values, NDArray[np.bool_]]  # NaN where missing or unreadable; which cells are unreadable

_NO_VALUE = ("-", "--", "\u2013", "\u2014", ".", "none", "nil", "missing", "unknown", "n.a.", "#div/0!", "#value!")
_PLAIN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan(\(\w*\))?)$"
_TWO_READINGS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_WITH_POINT = r"^[+-]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?$"  # groups of two are Indian
_WITH_COMMA = r"(?i)^[+-]?(\d*,\d+(e[+-]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)$"
_CURRENCY = r"(\p{Sc}|US\$|R\$|USD|EUR|GBP|CHF)"
_TIDYING = (
    ("[\u2212\u2013]", "-"),
    ("\u221e", "inf"),
    (r"^\((.*)\)$", r"-\1"),
    (rf"^([+-]?) ?{_CURRENCY} ?", r"\1"),
    (rf" ?({_CURRENCY}|%)$", ""),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([^-]*\d)-$", r"-\1"),
    (r"^'", ""),
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
)
_SPACED = "^[+-]?[1-9]\\d{0,2}([ '\u2019]\\d{3})+([.,]\\d+)?$"

_CLOCK = r"((?:T|,? )\d{1,2}:\d\d.*)?$"
_YEAR_FIRST = rf"^\d{{4}}[-/.]\d\d?[-/.]\d\d?{_CLOCK}|^\d{{4}}-(0[1-9]|1[0-2])$"
_YEAR_LAST = rf"^(\d\d?)([-/.])(\d\d?)[-/.](\d{{4}}|\d\d){_CLOCK}"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_MONTH_NAMED = rf"(?i)^([a-z]{{3,9}},? )?({_DAY}[- /]?{_MONTH}|{_MONTH} {_DAY}),?[- /]?(\d{{4}}|\d\d){_CLOCK}"
_SECONDS_A_DAY = 86_400


def parse_numbers(array: pa.Array, notation: Notation) -> Parsed:
    """Infinity is returned as it is."""
    if is_number(array.type) or pa.types.is_boolean(array.type) or pa.types.is_null(array.type):
        return _floats(array), np.zeros(len(array), bool)
    if pa.types.is_duration(array.type):
        return array.to_pandas().dt.total_seconds().to_numpy(), np.zeros(len(array), bool)
    if notation.point == "decimal" and (plain := plain_numbers(array)) is not None:
        return plain, np.zeros(len(array), bool)
    spelled, index = distinct(array)
    spelled = without(spelled, _NO_VALUE)
    text = _bare(spelled)
    two_readings = matches(text, _TWO_READINGS)
    marks = np.where(matches(text, ","), notation.comma or "", notation.point or "")
    with_comma = matches(text, _WITH_COMMA)
    with_point = matches(text, _WITH_POINT)
    decided = pc.replace_substring_regex(text, "[.,]", ".")
    decided = pc.if_else(marks == "thousands", pc.replace_substring(decided, ".", ""), decided)
    swapped = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    text = pc.if_else(with_point, pc.replace_substring(text, ",", ""), pc.if_else(with_comma, swapped, text))
    text = pc.if_else(two_readings, decided, text)
    readable = matches(text, _PLAIN) & ~(two_readings & (marks == ""))
    values = _floats(pc.if_else(readable, pc.utf8_ltrim(text, "+"), None))
    values = np.where(matches(spelled, r"%\)?$"), values / 100, values)
    return values[index], (flags(spelled.is_valid()) & ~readable)[index]


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def is_date(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def plain_numbers(array: pa.Array) -> Values | None:
    """The quick way, for text that holds only numbers as programs write them."""
    if not is_text(array.type):
        return None
    for tidy in (lambda text: text, lambda text: without(pc.utf8_trim(text, " "), MISSING)):
        with suppress(pa.ArrowInvalid):
            _floats(tidy(array[:32]))  # a failing cast is slow over a whole column
            return _floats(tidy(array))
    return None


def _floats(array: pa.Array) -> Values:
    if pa.types.is_decimal(array.type):  # the direct cast can be one bit off
        array = array.cast(pa.string())
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _bare(text: pa.Array) -> pa.Array:
    """Without currency, percent sign, accountants' brackets and spaces between thousands."""
    if not matches(text, r"[^\d.,-]|-$").any():
        return text
    for pattern, replacement in _TIDYING:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.if_else(matches(text, _SPACED), pc.replace_substring_regex(text, "[ '\u2019]", ""), text)


def parse_dates(array: pa.Array, notation: Notation) -> Parsed:
    """Days since 1970, in UTC where the text names a zone."""
    if is_date(array.type):
        return _days(pd.Series(array.to_numpy(zero_copy_only=False))), np.zeros(len(array), bool)
    text, index = distinct(array)
    text = without(text, _NO_VALUE)
    dates = pc.if_else(matches(text, _YEAR_FIRST) | matches(text, _MONTH_NAMED), text, None).to_pandas().astype(object)
    year_last = matches(text, _YEAR_LAST)
    dates[year_last] = [_year_first(date, notation) for date in text.filter(year_last).to_pylist()]
    days = _days(pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce"))
    # The lenient parser would swap a month above 12 with the day.
    others = np.isnan(days) & dates.notna() & ~dates.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)", na=False)
    with warnings.catch_warnings(action="ignore"):
        days[others] = _days(pd.to_datetime(dates[others], format="mixed", utc=True, errors="coerce"))
    return days[index], (flags(text.is_valid()) & np.isnan(days))[index]


def _days(dates: pd.Series) -> Values:
    moments = dates.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64) / 1e6 / _SECONDS_A_DAY)


def _year_first(date: str, notation: Notation) -> str | None:
    left, mark, right, year, clock = re.split(_YEAR_LAST, date)[1:6]
    first = "day" if int(left) > 12 or int(left) == int(right) else "month" if int(right) > 12 else notation.first
    if mark == "." and len(year) == 2:  # more likely a version or a chapter
        return None
    if first is None and mark != ".":  # nobody writes month.day.year
        return None
    month, day = (left, right) if first == "month" else (right, left)
    century = "" if len(year) == 4 else "19" if int(year) > 68 else "20"
    return f"{century}{year}-{month:0>2}-{day:0>2}{(clock or '').lstrip(',')}"


def format_dates(days: Values) -> pd.Series:
    return pd.Series(pd.to_datetime(np.round(days * 1440) * 60, unit="s", errors="coerce"))


def evidence(array: pa.Array) -> set[str]:
    """What a column's own cells prove: "." or "," as the decimal mark, and "day" or "month" first."""
    if not is_text(array.type):
        return set()
    if plain_numbers(array) is not None:
        with_point = array.filter(pc.match_substring(array, "."))
        return {"."} if any(not re.match(_TWO_READINGS, cell.as_py().strip()) for cell in with_point) else set()
    spelled, _ = distinct(array)
    text = _bare(spelled)
    two_readings = matches(text, _TWO_READINGS)
    plain, with_point, with_comma = (matches(text, pattern) for pattern in (_PLAIN, _WITH_POINT, _WITH_COMMA))
    found = set()
    if 2 * (plain | with_point | with_comma).sum() >= len(text) - text.null_count:  # not a column of words
        if (((plain & matches(text, r"\.\d")) | with_point) & ~two_readings).any():
            found.add(".")
        if (with_comma & ~two_readings).any():
            found.add(",")
    dates = spelled.filter(matches(spelled, _YEAR_LAST))
    if matches(dates, r"^(1[3-9]|2\d|3[01])\D").any():
        found.add("day")
    if matches(dates, r"^\d+\D(1[3-9]|2\d|3[01])\D").any():
        found.add("month")
    return found


def noted(found: set[str], otherwise: Notation) -> Notation:
    """The notation that some evidence shows. Evidence for both readings settles nothing."""
    point, comma, first = otherwise.point, otherwise.comma, otherwise.first
    if "." in found and "," in found:
        point, comma = None, None
    elif "." in found:
        point, comma = "decimal", "thousands"
    elif "," in found:
        point, comma = "thousands", "decimal"
    if "day" in found or "month" in found:
        first = "month" if "day" not in found else "day" if "month" not in found else None
    return Notation(point, comma, first)


def why_unreadable(value: str, kind: str) -> str:
    cell = pa.array([value])
    if kind == "date":
        if parse_dates(cell, Notation(first="day"))[1][0]:
            return "is not a date"
        return "could have the day or the month first; say which with --date-order day or --date-order month"
    number, unreadable = parse_numbers(cell, Notation(comma="decimal"))
    if unreadable[0]:
        return "is not a number"
    if np.isinf(number[0]):
        return "is infinite; replace it with a number or leave the cell empty"
    return "could have a decimal mark or a thousands separator; name the decimal mark with --decimal . or --decimal ,"
