"""Numbers from cells of any type. Each cell is parsed on its own, under a `Notation`."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.tables.notation import Notation
from diwift_dist.tables.text import MISSING, distinct, flags, is_number, is_text, keys_of, matches, rewritten

Values = NDArray[np.float64]
Parsed = tuple[Values, NDArray[np.bool_]]  # NaN where missing or unreadable; which cells are unreadable

NO_VALUE = (
    *MISSING, "-", "--", "\u2013", "\u2014", ".", "none", "nil", "missing", "unknown", "n.a.",
    "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!",  # spreadsheets' errors
    *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"),  # Stata's and SAS's kinds of missing
)  # fmt: skip
PLAIN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan(\(\w*\))?)$"
TWO_READINGS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
WITH_POINT = r"^[+-]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?$"  # groups of two are Indian
WITH_COMMA = r"(?i)^[+-]?(\d*,\d+(e[+-]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)$"
_CURRENCY = r"(?:(?:US|R|A|C)\$|\p{Sc}|USD|EUR|GBP|CHF|CAD|AUD|INR|JPY|SEK|NOK|DKK|PLN)"
SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "JPY": "¥"}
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
FEW_VALUES = 12  # such as 1, 2, 3 and "4+"
_READABLE_SHARE = 0.9  # above this, the other cells are taken for mistakes and refused


def parse_numbers(array: pa.Array, notation: Notation) -> Parsed:
    """Infinity is returned as it is."""
    values, bad = _numbers(array, notation)
    if notation.missing:
        gaps = declared_missing(array, notation) | np.isin(values, _numbers(pa.array(notation.missing), notation)[0])
        values, bad = np.where(gaps, np.nan, values), bad & ~gaps
    return values, bad


def declared_missing(array: pa.Array, notation: Notation) -> NDArray[np.bool_]:
    """The cells that spell one of the notation's own codes for a missing value."""
    text, index = distinct(array)
    return flags(pc.is_in(keys_of(text), keys_of(pa.array(notation.missing, pa.string()))))[index]


def _numbers(array: pa.Array, notation: Notation) -> Parsed:
    if is_number(array.type) or pa.types.is_boolean(array.type) or pa.types.is_null(array.type):
        return floats(array), np.zeros(len(array), bool)
    if pa.types.is_duration(array.type):
        return array.to_pandas().dt.total_seconds().to_numpy(), np.zeros(len(array), bool)
    if notation.point == "decimal" and (plain := plain_numbers(array)) is not None:
        return plain, np.zeros(len(array), bool)
    spelled, index = distinct(array, NO_VALUE)
    text = bare(spelled)
    two_readings = matches(text, TWO_READINGS)
    marks = np.where(matches(text, ","), notation.comma or "", notation.point or "")
    with_comma, with_point = matches(text, WITH_COMMA), matches(text, WITH_POINT)
    decided = pc.replace_substring_regex(text, "[.,]", ".")
    decided = pc.if_else(marks == "thousands", pc.replace_substring(decided, ".", ""), decided)
    swapped = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    text = pc.if_else(with_point, pc.replace_substring(text, ",", ""), pc.if_else(with_comma, swapped, text))
    text = pc.if_else(two_readings, decided, text)
    readable = matches(text, PLAIN) & ~(two_readings & (marks == ""))
    values = floats(pc.if_else(readable, pc.utf8_ltrim(text, "+"), None))
    values = np.where(matches(spelled, r"%\)?$"), values / 100, values)
    return values[index], (flags(spelled.is_valid()) & ~readable)[index]


def plain_numbers(array: pa.Array) -> Values | None:
    """The quick way, for text that holds only numbers as programs write them."""
    if not is_text(array.type):
        return None
    for tidy in (lambda text: text, _trimmed):
        with suppress(pa.ArrowInvalid):
            floats(tidy(array[:32]))  # a failing cast is slow over a whole column
            return floats(tidy(array))
    return None


def _trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim(text, " ")
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING)), None, text)


def floats(array: pa.Array) -> Values:
    if pa.types.is_decimal(array.type):  # the direct cast can be one bit off
        array = array.cast(pa.string())
    return (array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)).to_numpy(False)


def bare(text: pa.Array) -> pa.Array:
    """Without currency, percent sign, accountants' brackets and spaces between thousands."""
    if not matches(text, r"[^\d.,-]|-$").any():
        return text
    text = rewritten(text, _TIDYING)
    return pc.if_else(matches(text, _SPACED), pc.replace_substring_regex(text, "[ '\u2019]", ""), text)


def units(array: pa.Array) -> NDArray[np.object_]:
    """Each cell's percent or currency sign, or "" if it has none."""
    found = np.full(len(array), "", object)
    has_signs = is_text(array.type) and matches(array, r"[^\d.,-]").any()
    if has_signs and (marked := matches(array, f"%|{_CURRENCY}")).any():
        signs, index = distinct(pc.extract_regex(array.filter(marked), f"(?P<sign>%|{_CURRENCY})").field("sign"))
        found[marked] = np.array([SIGNS.get(sign, sign) for sign in signs.to_pylist()], object)[index]
    return found


def mostly_read(values: Values, bad: np.ndarray) -> bool:
    read = (~np.isnan(values)).sum()
    return read > 0 and read >= _READABLE_SHARE * (read + bad.sum())
