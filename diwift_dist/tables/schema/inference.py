"""Decide from training rows how each column is read, or why it is set aside.

Notices and reasons are saved with a run, so they quote no cell that could be one person's.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.limits import MAX_LEVELS
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema import kinds
from diwift_dist.tables.schema.conventions import advice, declared
from diwift_dist.tables.schema.kinds import FEW_VALUES, TIME_NAME, count_levels, lenient, loose_keys, parse
from diwift_dist.tables.schema.parsing import Values, parse_numbers, plain_numbers, units
from diwift_dist.tables.schema.special_values import distorting_codes, evident_codes, is_far_nines, listed
from diwift_dist.tables.schema.times import DAY, YEAR_LAST, moments
from diwift_dist.tables.text import MISSING, distinct, is_text, matches, quoted

Advice = Callable[[str, str, str], str]  # a setting, its value and its column, as the user would write them

_SERIAL_DATES = (32_874, 51_136)  # 1990 to 2039, as a spreadsheet counts days
EMPTY = "it is empty"
CONSTANT = "it is constant"
IDENTIFIER = "it looks like a row id"
FREE_TEXT = "its values hardly repeat, like ids or free text"

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|row|rownum|rowid|no|nr|number)\W*$|^id[\W_]|^unnamed)|[a-z](Id|ID)$"
)
_ROWS_TO_JUDGE_IDS = 20
_ROWS_TO_QUOTE = 10  # a value in fewer rows may be personal
_CYCLES_IN_DAYS = (1.0, 7.0, 365.2425)


def in_numbers(name: str, values: Values, known: Values, whole: bool, advice: Advice) -> Iterator[str]:
    """known: the distinct values, sorted."""
    for end, rest in ((known[0], known[1:]), (known[-1], known[-2::-1])) if len(known) > 2 else ():
        if is_far_nines(end, rest, int((values == end).sum())):
            missing, special = (advice(setting, listed([end]), name) for setting in ("missing", "special_values"))
            yield (
                f"{name!r} holds {listed([end])}, far from its other values. If that is a code for missing, "
                f"add {missing}; if it has a meaning of its own, add {special}."
            )
    if len(known) <= FEW_VALUES or known[0] < 10_000:
        return
    named = TIME_NAME.search(name)
    if known[-1] <= 60_000 if named else whole and _SERIAL_DATES[0] <= known[0] < known[-1] <= _SERIAL_DATES[1]:
        remedy = advice("formats", "excel", name)
        yield f"{name!r} is read as numbers. If they are a spreadsheet's serial dates, add {remedy}."
    elif (named and whole) or 1e9 < known[0] < known[-1] < 2e9 or 1e12 < known[0] < known[-1] < 2e12:
        remedy = f"{advice('formats', '%d%m%Y', name)} or {advice('formats', 'unix', name)}"
        yield f"{name!r} is read as numbers. If they are dates, name their format, as in {remedy}."


def in_text(name: str, array: pa.Array, advice: Advice) -> Iterator[str]:
    form = r"\d\D+\d+\D+\d|\d\W+\pL+\W+\d" if TIME_NAME.search(name) else r"\d\d.*\d:\d\d"
    if is_text(array.type) and matches(array, form).mean() > 0.5:
        remedy = advice("formats", "%d.%m.%Y %H:%M", name)
        yield f"{name!r} looks like dates or times in a form that is not known; name it, as in {remedy}."


@dataclass(frozen=True)
class Hints:
    """What is known beyond the sampled rows."""

    data: DataSettings = field(default_factory=DataSettings)  # with every column under its exact name
    coded: Collection[str] = ()  # columns that the table itself types as categories
    varying: Collection[str] = ()  # columns that are not constant in the whole table
    notations: Mapping[str, Notation] = field(default_factory=dict)
    find_ids: bool = True
    typed: bool = False  # whether the table tells text from numbers, as Parquet and DataFrames do


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    set_aside: dict[str, str]  # by name, the reason
    notices: list[str]


def varies(array: pa.Array) -> bool:
    if pa.types.is_nested(array.type) or pa.types.is_null(array.type):
        return False
    return len(array[:64].unique()) > 1 or len(array.unique()) > 1


def infer_schema(sample: Mapping[str, pa.Array], positions: NDArray[np.int64], hints: Hints) -> Schema:
    """`positions` are the sampled rows' places in the input."""
    hints = replace(hints, typed=hints.typed and not kinds.numbers_are_text(sample.values()))
    inference = _Inference(sample, positions, hints)
    columns = tuple(filter(None, map(inference.column, sample)))
    set_aside, notices = inference.set_aside, inference.notices
    if codes := [name for name in inference.codes if name not in set_aside]:
        notices.append(
            f"Read {quoted(codes)} as codes. If one is a quantity, add {inference.advice('numeric', codes[0])}."
        )
    for reason in dict.fromkeys(set_aside.values()):
        names = [name for name in set_aside if set_aside[name] == reason]
        remedy = f" To keep one, add {inference.advice('numeric', names[0])}." if reason == IDENTIFIER else ""
        notices.append(f"Set aside {quoted(names)}: {reason}.{remedy}")
    if not columns:
        raise InputError(" ".join(["There is no column to learn from.", *notices]))
    return Schema(columns, set_aside, notices)


@dataclass
class _Inference:
    """Each method that returns a column may instead set it aside, and return None."""

    sample: Mapping[str, pa.Array]
    positions: NDArray[np.int64]
    hints: Hints
    set_aside: dict[str, str] = field(default_factory=dict)
    codes: list[str] = field(default_factory=list)  # the columns that look like numbers and are read as categories
    notices: list[str] = field(default_factory=list)

    def advice(self, setting: str, value: str | int, column: str | None = None) -> str:
        return advice(not self.hints.data.tables, setting, value, column)

    def column(self, name: str) -> Column | None:
        """What the user declares comes first, then what the table declares, then what the cells look like."""
        array, data = self.sample[name], self.hints.data
        notation = declared(self.hints.notations.get(name) or Notation(), name, data)
        if pa.types.is_nested(array.type):
            return self.left_out(name, "it holds lists or records")
        numeric = name in data.numeric or name in data.special_values
        told = numeric or name in data.dates or notation.format
        if name in data.categorical or (name in self.hints.coded and not told):
            return self.category(name, notation, told=True)
        if not (told or notation.missing or self.hints.typed) and (plain := _surely_numbers(array, notation)):
            return self.number(name, notation, plain)
        kind = "number" if numeric else "date" if name in data.dates else kinds.kind_of(array, notation)
        if not told and kinds.holds_durations(array, notation):
            kind, notation = "number", replace(notation, format="duration")
            self.notices.append(f"{name!r} holds durations or times of day, which are read as seconds.")
        if kind == "category":
            return self.category(name, notation, told=False)
        return self.date(name, notation) if kind == "date" else self.number(name, notation, array)

    def left_out(self, name: str, reason: str) -> Column | None:
        self.set_aside[name] = reason
        return None

    def number(self, name: str, notation: Notation, array: pa.Array) -> Column | None:
        data = self.hints.data
        told = name in data.numeric or name in data.special_values or notation.format
        values, bad = parse("number", array, notation)
        known = np.unique(values[np.isfinite(values)])
        whole = not (known % 1).any()
        if not told and (whole or is_text(array.type)):
            if whole and (pattern := kinds.date_format(name, known)) is not None:
                self.notices.append(
                    f"{name!r} is read as dates; if it is a quantity, add {self.advice('numeric', name)}."
                )
                return self.date(name, replace(notation, format=pattern or None))
            if self.hints.find_ids and _is_identifier(name, values, known, self.positions):
                return self.left_out(name, IDENTIFIER)
            if kinds.holds_codes(name, array, known, self.hints.typed):
                self.codes.append(name)
                return self.category(name, notation, told=False)
        special = self.special_values(name, notation, values, known)
        column = self.scaled(Column(name, "number", notation=notation, special_values=special), values, bad)
        if column is None or not len(known := np.setdiff1d(known, list(column.special_lookup))):
            return column
        if notation.format:
            if matches(distinct(array)[0], r"^\d+:\d\d$").any() and notation.format == "duration":
                self.notices.append(
                    f"In {name!r}, a time such as 12:30 is hours and minutes; "
                    f"for minutes and seconds, add {self.advice('formats', '%M:%S', name)}."
                )
            return replace(column, periods=(DAY / column.scale,) if known[0] >= 0 and 3600 < known[-1] < DAY else ())
        self.notices += in_numbers(name, values, known, whole and not told, self.advice)
        signs = set(units(array)) - {""} if is_text(array.type) else set()
        if len(signs) > 1:
            self.notices.append(f"{name!r} mixes the units {quoted(sorted(signs))}, which are not converted.")
        unit = None if len(signs) > 1 else "".join(signs)
        three_decimals = r",\d{3}" if notation.comma == "decimal" else r"\.\d{3}"
        fine = not whole and (known.clip(-1e9, 1e9).round(2) != known.clip(-1e9, 1e9)).any()
        fine = fine or (is_text(array.type) and matches(array, three_decimals).any())
        return replace(column, span=_widened(known[0], known[-1]), fine=bool(fine), unit=unit)

    def special_values(self, name: str, notation: Notation, values: Values, known: Values) -> tuple[float, ...]:
        """Those that are declared, or else the codes that would do harm as numbers. Under a direction any would."""
        data = self.hints.data
        if name in data.special_values:
            codes = np.unique(data.special_values[name]) + 0.0
            return tuple(codes[~np.isnan(parse_numbers(pa.array(codes), notation)[0])].tolist())
        if found := evident_codes(values) if name in data.directed else distorting_codes(values, known):
            self.notices.append(
                f"In {name!r}, these are read as codes, each with its own effect outside the column's "
                f"{'direction' if name in data.directed else 'order'}: {listed(found)}. "
                f"If they are quantities, add {self.advice('special_values', '', name)}; "
                f"for one that means missing, {self.advice('missing', listed(found[:1]), name)}."
            )
        return found

    def date(self, name: str, notation: Notation) -> Column | None:
        array, data = self.sample[name], self.hints.data
        micros, ahead, _ = moments(array, replace(lenient(notation), years=(2000, 2099)))
        ahead = ahead[read := ~np.isnan(micros)]
        if not data.first_year and read.any():
            short = (moments(array, replace(lenient(notation), years=(1900, 1999)))[0] != micros)[read]
            years = micros[read].astype("datetime64[us]").astype("datetime64[Y]").astype(int) + 1970
            notation = replace(notation, years=self.years(name, notation, years, short))
        zone = None if np.isnan(ahead).all() or (np.nan_to_num(ahead).any() and not np.isnan(ahead).any()) else "UTC"
        notation = replace(notation, zone=data.timezone or zone, wall_clock=bool(np.isnan(ahead).all()))
        if not data.timezone and zone and np.nan_to_num(ahead).any():
            self.notices.append(
                f"In {name!r}, times without a zone are read as UTC; name theirs as in "
                f"{self.advice('timezone', 'Europe/Paris')}."
            )
        values, bad = parse("date", array, notation)
        if not (column := self.scaled(Column(name, "date", notation=notation), values, bad)):
            return None
        has_clock = (values % 1 > 0).any()
        return replace(column, periods=tuple(days / column.scale for days in _CYCLES_IN_DAYS if has_clock or days > 1))

    def years(
        self, name: str, notation: Notation, years: NDArray[np.int64], short: NDArray[np.bool_]
    ) -> tuple[int, int]:
        """What two-digit years can mean. short: which of the column's own years have two digits."""
        if not short.any():
            usual = np.sort(years[years < 9000])
            return (int(usual[len(usual) // 200]) // 5 * 5 - 5, int(usual[-1]) + 5) if len(usual) else (1969, 2068)
        known = np.unique(years % 100)
        gaps = np.diff(known, append=known[0] + 100)
        if gaps.max() < 10:
            raise InputError(
                f"{name!r} has two-digit years from all over a century, so it is unclear which century each is in; "
                f"name the earliest year, as in {self.advice('first_year', 1925)}"
            )
        text = distinct(self.sample[name])[0]
        leading = {cell[:2] for cell in text.filter(matches(text, YEAR_LAST)).to_pylist()}
        if (
            not notation.format
            and max(leading, default="") > "12"
            and known[-1] <= 31
            and 2 * len(leading) < len(known)
        ):
            raise InputError(
                f"{name!r} has dates with two-digit years that could come first or last; name their format, "
                f"as in {self.advice('formats', '%y-%m-%d', name)}"
            )
        length, first = 100 - int(gaps.max()), int(known[(gaps.argmax() + 1) % len(known)])
        middle = 1990 if short.all() else np.median(years[~short])
        first += 100 * round((middle - first - length / 2) / 100)
        self.notices.append(
            f"The two-digit years of {name!r} are read as {first} to {first + length}; for another century, name the "
            f"earliest year, as in {self.advice('first_year', first - 100)}."
        )
        first -= (99 - length) // 2
        return first, first + 99

    def scaled(self, column: Column, values: Values, bad: NDArray[np.bool_]) -> Column | None:
        finite = np.sort(values[np.isfinite(values)])
        # A column with bad cells is kept, so that encoding refuses the first of them by row.
        kept = bad.any() or np.isinf(values).any() or column.name in self.hints.varying
        if not kept and (not len(finite) or (len(finite) == len(values) and finite[0] == finite[-1])):
            return self.left_out(column.name, CONSTANT if len(finite) else EMPTY)
        center, scale = _center_and_scale(finite[~np.isin(finite, list(column.special_lookup))])
        return replace(column, center=center, scale=scale, unit="")

    def category(self, name: str, notation: Notation, told: bool) -> Column | None:
        array, verbatim = self.sample[name], name in self.hints.coded
        missing = [""] if verbatim or name in self.hints.data.missing else self.usual_missing(name)
        values = count_levels(array, missing, verbatim)
        if notation.missing:
            codes = loose_keys(pa.array(notation.missing))
            keys = loose_keys(pa.array([level.spellings[0] for level in values], pa.string()))
            values = [level for level, key in zip(values, keys, strict=True) if key not in codes]
        filled = sum(level.rows for level in values)
        if name not in self.hints.varying and len(values) + (filled < len(array)) <= 1:
            return self.left_out(name, CONSTANT if filled else EMPTY)
        levels = [level for level in values if level.rows > 1 or len(array) < _ROWS_TO_JUDGE_IDS][:MAX_LEVELS]
        intruder = None if told or name in self.codes else self.text_among_numbers(name, notation)
        if not told and len(values) > FEW_VALUES:
            self.notices += in_text(name, array, self.advice)
        hardly_repeats = len(values) > filled / 2 and sum(level.rows for level in levels) < 0.2 * filled
        if hardly_repeats and filled >= _ROWS_TO_JUDGE_IDS and name not in self.hints.data.categorical:
            return self.left_out(name, f"it mixes numbers with {intruder}" if intruder else FREE_TEXT)
        if len(levels) == MAX_LEVELS < len(values):
            self.notices.append(f"{name!r} has {len(values):,} values or more; all but {MAX_LEVELS:,} are pooled.")
        if merged := next((level.spellings for level in levels if len(level.spellings) > 1), None):
            example = f", such as {quoted(merged, 3)}," if len(values) <= _ROWS_TO_JUDGE_IDS else ""
            self.notices.append(f"In {name!r}, different spellings{example} are read as one value.")
        if intruder:
            self.notices.append(f"{name!r} is read as categories, not numbers, because it holds {intruder}.")
        return Column(
            name, "category", tuple(level.spellings[0] for level in levels), notation=Notation(missing=notation.missing)
        )

    def usual_missing(self, name: str) -> list[str]:
        """NA is a value, such as a region, where the column has gaps of another kind or other such abbreviations."""
        array = self.sample[name]
        if not is_text(array.type) or not matches(array, r"^\s*NA\s*$").any():
            return list(MISSING)
        others = distinct(array)[0].drop_null()
        is_value = array.null_count > 0 or matches(array, r"^\s*$").any()
        if not is_value and 2 * matches(others, "^[A-Z]{2,5}$").sum() > len(others):
            numbers = (other for other in self.sample.values() if plain_numbers(other) is not None)
            is_value = not any(matches(other, "^NA$").any() for other in numbers)  # as R writes every gap
        change = "as missing" if is_value else "as a value"
        self.notices.append(
            f"In {name!r}, 'NA' is read {'as a value' if is_value else 'as missing'}; to read it {change}, "
            f"add {self.advice('missing', 'NA' if is_value else '', name)}."
        )
        return [spelling for spelling in MISSING if spelling != "na" or not is_value]

    def text_among_numbers(self, name: str, notation: Notation) -> str | None:
        if not is_text((array := self.sample[name]).type) or not matches(array, r"\d").any():
            return None
        numbers, bad = parse_numbers(array, lenient(notation))
        if not 0 < bad.sum() <= np.isfinite(numbers).sum():
            return None
        commonest = count_levels(array.filter(bad), [""], verbatim=True)[0]
        return f"text such as {quoted(commonest.spellings)}" if commonest.rows >= _ROWS_TO_QUOTE else "text"


def _surely_numbers(array: pa.Array, notation: Notation) -> pa.Array | None:
    """Text as floats, if nothing in how it is written matters: a short cut for a CSV of many columns."""
    plain = plain_numbers(array) if notation.point == "decimal" else None
    if plain is None or np.isnan(plain).all() or matches(array, r"^ *0\d|\d{16}|\.\d\d0 *$").any():
        return None
    return pa.array(plain)


def _is_identifier(name: str, values: Values, known: Values, positions: NDArray[np.int64]) -> bool:
    """Whole numbers that never repeat are not enough: amounts and sampling weights can look like that."""
    if len(values) < _ROWS_TO_JUDGE_IDS or not (values == np.trunc(values)).all() or np.isinf(values).any():
        return False
    if _ID_NAME.search(name):
        return len(known) >= 0.95 * len(values)
    return np.ptp(values - positions) == 0 and len(values) >= 5 * _ROWS_TO_JUDGE_IDS


def _widened(low: float, high: float) -> tuple[float, float]:
    """Three times as far from zero or as near to it, and to one digit, so that it holds no row's own value."""
    return float(f"{max(min(low / 3, low * 3), -1e300):.0e}"), float(f"{min(max(high / 3, high * 3), 1e300):.0e}")


def _center_and_scale(ordered: Values) -> tuple[float, float]:
    """The median keeps float32's digits where the values are dense; clipping the tails keeps outliers from setting
    the scale. Both follow a change of units."""
    if not len(ordered):
        return 0.0, 1.0
    center, tail = ordered[len(ordered) // 2], len(ordered) // 200
    for kept in (ordered.clip(ordered[tail], ordered[-1 - tail]) if tail else ordered, ordered):
        if kept[0] < kept[-1]:
            size = max(abs(kept[0]), abs(kept[-1]))  # squares of huge values would overflow
            return float(center), float((kept / size).std() * size)
    return float(center), 1.0
