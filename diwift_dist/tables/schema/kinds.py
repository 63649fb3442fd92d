"""What kind of value a column holds, by its type, cells and name; and which spellings are one level of a category."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import EPOCHS
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import Parsed, Values, bare, parse_numbers, plain_numbers
from diwift_dist.tables.schema.times import parse_dates, parse_durations
from diwift_dist.tables.text import (
    MISSING,
    distinct,
    flags,
    folded,
    is_date,
    is_number,
    is_text,
    keys_of,
    matches,
    rewritten,
)

ColumnKind = Literal["number", "category", "date"]

FEW_VALUES = 12  # such as 1, 2, 3 and "4+"
TIME_NAME = re.compile(
    r"(?i:date|datum|fecha|time|month|period|epoch|birth|born|(^|[\W_])(at|on|ts|dt|dob|day)$)|[a-z]At$"
)
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|code|zip|zipcode|postcode|plz))$|[a-z](Id|ID|Code)$")
_READABLE_SHARE = 0.9  # above this, the other cells are taken for mistakes and refused
_TIDY = re.compile(r"[1-9][0-9]*|[A-Za-z](?:[ /-]?[A-Za-z0-9_()&])*")
_NO_AND_YES = (
    ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("0", "1"), ("0", "-1"), ("off", "on"),
    ("falsch", "wahr"), ("nein", "ja"), ("faux", "vrai"), ("non", "oui"), ("falso", "verdadero"),
)  # fmt: skip


def parse(kind: ColumnKind, array: pa.Array, notation: Notation) -> Parsed:
    """A date's days since 1970, a duration's seconds, or a number."""
    return (parse_dates if kind == "date" else parse_durations if notation.format else parse_numbers)(array, notation)


def lenient(notation: Notation) -> Notation:
    """With some reading for every spelling that has two."""
    return replace(notation, point="decimal", comma="decimal", first="day", years=(1969, 2068), zone="UTC")


def kind_of(array: pa.Array, notation: Notation = Notation()) -> ColumnKind:  # noqa: B008 (it is frozen)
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


class Level(NamedTuple):
    spellings: list[str]  # commonest first
    rows: int


def count_levels(array: pa.Array, missing: Sequence[str], verbatim: bool) -> list[Level]:
    """Commonest first, and then by their text.

    Unless `verbatim`, case makes no difference, nor does a closing .0 where no value has other decimals.
    """
    text, index = distinct(array, missing)
    keys = text if verbatim else folded(text)
    if not (verbatim or matches(keys, r"^\d+[.,]\d*[1-9]").any()):
        keys = rewritten(keys, [(r"^(-?\d+)[.,]00?$", r"\1")])
    counts: dict[str, Counter[str]] = {}
    for key, spelling, rows in zip(keys.to_pylist(), text.to_pylist(), np.bincount(index).tolist(), strict=True):
        if key is not None:
            counts.setdefault(key, Counter())[spelling] += rows
    levels = (
        Level(sorted(rows, key=lambda text: (-rows[text], text)), rows.total()) for _, rows in sorted(counts.items())
    )
    return sorted(levels, key=lambda level: -level.rows)


class LevelIndex:
    """The code of any spelling: i + 1 for `levels[i]`, NaN for a missing value, and 0 for anything else.

    exact: by the level's own text. loose: by `loose_keys`, where only one level has that key.
    """

    def __init__(self, levels: Sequence[str], missing: Sequence[str]) -> None:
        self.exact: dict[str | None, float] = {level: code + 1.0 for code, level in enumerate(levels)}
        keys = loose_keys(pa.array(levels, pa.string()))
        sharing = Counter(keys)
        self.loose = {key: code + 1.0 for code, key in enumerate(keys) if sharing[key] == 1}
        known = set(keys)
        if pair := next(
            (pair for pair in _NO_AND_YES if known == {*pair} or known <= {*pair} & {"true", "false"}), None
        ):
            codes = [self.loose.get(key, 0.0) for key in pair]
            self.loose = {word: code for words in _NO_AND_YES for word, code in zip(words, codes, strict=True)}
        self.loose = dict.fromkeys(MISSING, np.nan) | self.loose
        self.loose |= dict.fromkeys(loose_keys(pa.array(missing, pa.string())), np.nan)
        self.exact |= dict.fromkeys([None, *missing], np.nan)

    def quick_code(self, text: str) -> float | None:
        """What `codes` gives one text, or None if that would take more than lowering its case."""
        tidy = text in MISSING or _TIDY.fullmatch(text)
        return self.exact.get(text) or (self.loose.get(text.lower(), 0.0) if tidy else None)

    def codes(self, text: pa.Array) -> NDArray[np.float32]:
        codes = np.array([self.exact.get(cell, 0.0) for cell in text.to_pylist()], np.float32)
        if (others := codes == 0).any():
            tidy, index = distinct(text.filter(others), [""])
            pairs = zip(tidy.to_pylist(), loose_keys(tidy), strict=True)
            codes[others] = np.array([self.exact.get(cell) or self.loose.get(key, 0.0) for cell, key in pairs])[index]
        return codes


def loose_keys(text: pa.Array) -> list[str]:
    """Without case and the zeros that a program adds or drops when it takes a code for a number."""
    return rewritten(
        keys_of(text), [(r"^(-?)0*(\d+)[.,](\d*[1-9])0*$", r"\1\2.\3"), (r"^(-?\d+)\.0+$", r"\1")]
    ).to_pylist()
