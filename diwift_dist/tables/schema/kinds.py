"""What kind of value a column holds, judged by its type, its cells and its name."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa

from diwift_dist.config.data import EPOCHS
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import Parsed, Values, bare, parse_numbers, plain_numbers
from diwift_dist.tables.schema.times import parse_dates, parse_durations
from diwift_dist.tables.text import distinct, flags, is_date, is_number, is_text, matches

Kind = Literal["number", "category", "date"]

FEW_VALUES = 12  # such as 1, 2, 3 and "4+"
TIME_NAME = re.compile(
    r"(?i:date|datum|fecha|time|month|period|epoch|birth|born|(^|[\W_])(at|on|ts|dt|dob|day)$)|[a-z]At$"
)
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|code|zip|zipcode|postcode|plz))$|[a-z](Id|ID|Code)$")
_READABLE_SHARE = 0.9  # above this, the other cells are taken for mistakes and refused


def parse(kind: Kind, array: pa.Array, notation: Notation) -> Parsed:
    """A date's days since 1970, a duration's seconds, or a number."""
    return (parse_dates if kind == "date" else parse_durations if notation.format else parse_numbers)(array, notation)


def lenient(notation: Notation) -> Notation:
    """With some reading for every spelling that has two."""
    return replace(notation, point="decimal", comma="decimal", first="day", years=(1969, 2068), zone="UTC")


def kind_of(array: pa.Array, notation: Notation = Notation()) -> Kind:  # noqa: B008 (it is frozen)
    """By the declared format, the type, or else what the text spells."""
    if notation.format:
        return "date" if notation.format in EPOCHS or re.search("%[YyGcx]", notation.format) else "number"
    if is_number(array.type) or pa.types.is_duration(array.type):
        return "number"
    if not is_text(array.type):
        return "date" if is_date(array.type) else "category"
    if (plain := plain_numbers(array)) is not None and not np.isnan(plain).all():
        return "number"
    if not matches(array, r"\d").any():
        return "category"
    values, bad = parse_numbers(array, lenient(notation))
    if _mostly_read(values, bad) and (not bad.any() or len(np.unique(values[~np.isnan(values)])) > FEW_VALUES):
        return "number"
    return "date" if _mostly_read(*parse_dates(array, lenient(notation))) else "category"


def _mostly_read(values: Values, bad: np.ndarray) -> bool:
    read = (~np.isnan(values)).sum()
    return read > 0 and read >= _READABLE_SHARE * (read + bad.sum())


def holds_durations(array: pa.Array, notation: Notation) -> bool:
    """Or times of day. A few values such as "2d" and "3d" are more likely names."""
    if not is_text(array.type):
        return pa.types.is_duration(array.type) or pa.types.is_time(array.type)
    timed = array.filter(matches(array, r"(?i)\d:\d\d|\d ?[ymwdhs]"))
    if not len(timed) or not (len(timed.unique()) > FEW_VALUES or matches(timed, ":").any()):
        return False
    return _mostly_read(*parse_durations(array, replace(lenient(notation), format="duration")))


def date_format(name: str, known: Values) -> str | None:
    """For whole numbers that are dates: their format, or "" where they need none. known: distinct and sorted."""
    if len(known) and known[-1] in (99_991_231, 99_999_999):
        known = known[:-1]
    known, named = known[1:] if len(known) and known[0] == 0 else known, TIME_NAME.search(name)
    if len(known) < (2 if named else 8) or known[0] < 190_001:
        return None
    if known[-1] <= 209_912 and ((known % 100 >= 1) & (known % 100 <= 12)).all():
        return "%Y%m"
    if any(19e6 * size < known[0] and known[-1] < 21e6 * size for size in (1, 1e4, 1e6)):
        return None if parse_dates(pa.array(known), Notation())[1].any() else ""
    for pattern, size in (("unix", 1), ("unix-ms", 1e3), ("unix-us", 1e6), ("unix-ns", 1e9)):
        on_the_minute = len(known) >= 8 and not (known % (60 * size)).any()
        if 3e8 * size < known[0] and known[-1] < 2.5e9 * size and (named or on_the_minute):  # 1979 to 2049
            return pattern
    return None


def holds_codes(name: str, array: pa.Array, known: Values, typed: bool) -> bool:
    """Whether what looks like numbers are codes. known: the distinct ones, sorted."""
    whole = len(known) > 0 and known[0] >= 0 and not (known % 1).any()
    repeats = len(known) <= 0.9 * len(array)
    if whole and (known[-1] >= 2**53 or _CODE_NAME.search(name)):
        return repeats and not (known[-1] >= 2**53 and pa.types.is_floating(array.type))
    if not is_text(array.type) or not repeats or not (whole or matches(array, "[A-Za-z]").any()):
        return False
    text = distinct(array, [""])[0]
    digits, filled = matches(text, r"^\d+$"), flags(text.is_valid())
    if whole and matches(text, r"^0\d\d").any():
        return True
    if whole and typed and (digits == filled).all():  # with a "?", that is why the column is text
        return len(known) <= 0.7 * len(array)
    lettered = matches(bare(text), r"^[A-Za-z]+-?\d[\w.]*$").any() or matches(bare(text), r"^\d+-?[A-Z]+$").sum() > 2
    return bool(lettered) and len(known) <= len(array) / 2


def numbers_are_text(arrays: Collection[pa.Array]) -> bool:
    """Whether a table stores most of its quantities as text, so that being text says nothing of a column."""
    stored = sum(is_number(array.type) for array in arrays)
    known = [np.unique(values[np.isfinite(values)]) for array in arrays if (values := plain_numbers(array)) is not None]
    measured = sum(bool((each < 0).any() or (each % 1).any()) for each in known)
    counted = any(4 * len(each) > np.ptp(each) for each in known if len(each) > FEW_VALUES)
    return measured >= max(stored, 1) or (counted and not stored)
