"""Numbers with their special codes, durations as their seconds, and exposures."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from diwift_dist.amounts import plain
from diwift_dist.tables.kinds.category import CategoryColumn, holds_codes
from diwift_dist.tables.kinds.column import IDENTIFIER, LARGEST_CELL, ROWS_TO_JUDGE_IDS, Column, Sample, is_special
from diwift_dist.tables.kinds.date import DateColumn, date_format
from diwift_dist.tables.kinds.ordered import OrderedColumn
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.conventions import lenient
from diwift_dist.tables.schema.parsing import FEW_VALUES, Parsed, Values, mostly_read, parse_numbers, units
from diwift_dist.tables.schema.times import DAY, TIME_NAME, parse_durations
from diwift_dist.tables.text import distinct, is_text, matches, quoted

Counts = NDArray[np.intp]

_MOST_CODES = 10  # at one end of a column
_REPEATED, _OFTEN = 3, 10  # rows
_CLEAR = 3  # a factor between two gaps, or between two counts
_NEIGHBOURS = 5
_SCORES = (250, 999)  # a credit score's range, beside which 0 means that there is none
_CUSTOMARY = re.compile(r"-?(9+[78]?|77+|88+)(\.9+)?")  # such as 98, -999, 8888 and 99.9


def evident_codes(values: Values) -> tuple[float, ...]:
    """Ascending. Such as 999 beside 0 to 80, or -9, -8 and -7 in a column that is otherwise never negative."""
    known, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    low, high, last = 0, len(known), None
    while (low, high) != last:  # a code at one end widens the range against which the other end is judged
        last = low, high
        high -= _far_out(known[low:high][::-1], counts[low:high][::-1])
        low += _far_out(known[low:high], counts[low:high])
    low += _below_zero(known[low:high], counts[low:high])
    return (*known[:low].tolist(), *known[high:].tolist())


def distorting_codes(values: Values, known: Values) -> tuple[float, ...]:
    """The evident codes of a column whose scale and range one such as -999 or 9999999 would spoil.

    A nearer one may be a cap, which has its place in the order. known: the distinct values, sorted.
    """
    ends = [end for end in (*known[:1], *known[-1:]) if abs(end) >= 97 and _customary(end)]
    codes = evident_codes(values) if ends else ()
    if not (ends := [end for end in ends if end in codes]):
        return ()
    low, high = np.setdiff1d(known, codes)[[0, -1]]
    far = any(max(low - end, end - high) > _CLEAR * (high - low) or end < 0 <= low for end in ends)
    return codes if far else ()


def listed(codes: Iterable[float]) -> str:
    return ", ".join(f"{code:z.15g}" for code in codes)


def is_far_nines(end: float, rest: Values, rows: int) -> bool:
    """Whether a column's lowest or highest value is one such as -999, far from the rest. rest: from it inwards."""
    nines = re.fullmatch("-?99(9*[789])?", listed([end])) and (abs(end) > 99 or rows >= _REPEATED)
    return bool(nines and (abs(end - rest[0]) > abs(rest[-1] - rest[0]) / 2 or end < 0 <= rest[0]))


def _step(known: Values) -> float:
    """The usual gap between the first few values."""
    return float(np.median(np.abs(np.diff(known[: _NEIGHBOURS + 1]))))


def _customary(value: float) -> bool:
    return bool(_CUSTOMARY.fullmatch(f"{value:z.7g}" if value % 1 else f"{value:z.0f}"))


def _far_out(known: Values, counts: Counts) -> int:
    """How many of the first values are codes beyond a wide gap. known: distinct, from one end inwards."""
    if len(known) > FEW_VALUES and is_far_nines(known[0], known[1:], counts[0]):
        return 1
    for size in range(1, min(_MOST_CODES, len(known) - 2) + 1):
        codes, rest, rows = known[:size], known[size:], counts[:size].sum()
        gap, spread = abs(codes[-1] - rest[0]), abs(rest[-1] - rest[0])
        if rows < _REPEATED * size or gap < _CLEAR * _step(rest):
            continue
        if _customary(codes[0]) and all(_customary(code) or abs(code - codes[0]) < _MOST_CODES for code in codes):
            prices = np.mean(rest % 10 == 9) >= 0.5  # such as 199, 299 and 999
            apart = not prices and (gap > spread / 10 if rows >= _OFTEN else gap > spread / 2 and abs(codes[0]) > 9)
        elif size == 1 and codes[0] == 0 and _SCORES[0] <= rest[0] < rest[-1] <= _SCORES[1]:
            apart = len(rest) > FEW_VALUES and not (rest % 1).any()
        else:
            apart = gap > _CLEAR * spread and rows >= _OFTEN * size and len(rest) > FEW_VALUES
        if apart:
            return size
    return 0


def _below_zero(known: Values, counts: Counts) -> int:
    """How many of the lowest values are codes, where only a few whole numbers are negative. known: ascending."""
    size = int((known < 0).sum())
    rest = known[size:]
    if not 0 < size <= _MOST_CODES or len(rest) < 2 or (known[:size] % 1).any():
        return 0
    # The negative values from `run` on continue the spacing of the others, as temperatures or ratings do.
    gaps = np.diff(known[: size + 1]) / _step(rest)
    run = int(np.flatnonzero((gaps >= _CLEAR) | (gaps <= 1 / _CLEAR)).max(initial=-1)) + 1
    if counts[:run].sum() < _REPEATED * run:
        return 0
    if run == size or len(rest) <= _CLEAR or counts[run:size].mean() < _REPEATED:
        return run
    if known[run] == -1 and rest[0] < 2:
        tail = counts[run] < counts[size] < counts[size + 1] and counts[run] < counts.sum() / 100
        return run if tail else size
    return size if counts[run:size].min() > _CLEAR * counts[size : size + _NEIGHBOURS].mean() else run


_NUMBER, _NUMPY_NUMBER = (int, float), (np.integer, np.floating)
_MARKED = r"[^\d.-]|\.\d{3}(\D|$)"  # a number with a sign or a mark that could be misread
_SERIAL_DATES = (32_874, 51_136)  # 1990 to 2039, as a spreadsheet counts days
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|row|rownum|rowid|no|nr|number)\W*$|^id[\W_]|^unnamed)|[a-z](Id|ID)$"
)


class NumberColumn(OrderedColumn, kind="number"):
    quantity = True

    @classmethod
    def infer(cls, sample: Sample, name: str, array: pa.Array, notation: Notation) -> Column | None:
        data = sample.hints.data
        told = name in data.numeric or name in data.special_values or notation.format
        values, bad = cls.parse(array, notation)
        known = np.unique(values[np.isfinite(values)])
        whole = not (known % 1).any()
        if not told and (whole or is_text(array.type)):
            if whole and (pattern := date_format(name, known)) is not None:
                sample.notices.append(
                    f"{name!r} is read as dates; if it is a quantity, add {sample.advice('numeric', name)}."
                )
                return DateColumn.infer(sample, name, sample.arrays[name], replace(notation, format=pattern or None))
            if sample.hints.find_ids and _is_identifier(name, values, known, sample.positions):
                sample.set_aside[name] = IDENTIFIER
                return None
            if holds_codes(name, array, known, sample.hints.typed):
                sample.codes.append(name)
                return CategoryColumn.infer(sample, name, sample.arrays[name], notation)
        special = _special_values(sample, name, notation, values, known)
        column = cls(name, "number", notation=notation, special_values=special).scaled(sample, values, bad)
        if column is None or not len(known := np.setdiff1d(known, list(column.special_lookup))):
            return column
        if notation.format:
            if matches(distinct(array)[0], r"^\d+:\d\d$").any() and notation.format == "duration":
                sample.notices.append(
                    f"In {name!r}, a time such as 12:30 is hours and minutes; "
                    f"for minutes and seconds, add {sample.advice('formats', '%M:%S', name)}."
                )
            return replace(column, periods=(DAY / column.scale,) if known[0] >= 0 and 3600 < known[-1] < DAY else ())
        sample.notices += _other_meanings(sample, name, values, known, whole and not told)
        signs = set(units(array)) - {""} if is_text(array.type) else set()
        if len(signs) > 1:
            sample.notices.append(f"{name!r} mixes the units {quoted(sorted(signs))}, which are not converted.")
        unit = None if len(signs) > 1 else "".join(signs)
        three_decimals = r",\d{3}" if notation.comma == "decimal" else r"\.\d{3}"
        fine = not whole and (known.clip(-1e9, 1e9).round(2) != known.clip(-1e9, 1e9)).any()
        fine = fine or (is_text(array.type) and matches(array, three_decimals).any())
        return replace(column, span=_widened(known[0], known[-1]), fine=bool(fine), unit=unit)

    @staticmethod
    def parse(array: pa.Array, notation: Notation) -> Parsed:
        return (parse_durations if notation.format else parse_numbers)(array, notation)

    def _plain_value(self, value: object) -> float | None:
        number = value.item() if isinstance(value, _NUMPY_NUMBER) else value
        if self.unit != "%" and isinstance(number, _NUMBER) and abs(number) < 1e300:
            return None if self._missing_digits and _digits(number + 0) in self._missing_digits else float(number)
        return None

    @cached_property
    def _missing_digits(self) -> set[str]:
        return set(map(_digits, self.notation.missing))

    def _in_doubt(self, array: pa.Array, values: Values, alone: bool) -> Masks | bool:
        if not self.span or not (self.unit == "%" or (is_text(array.type) and matches(array, _MARKED).any())):
            return False
        doubtful = self._in_another_unit(array, values)
        if alone and self.fine is not None and is_text(array.type):
            return doubtful | self._mark_in_doubt(array, values)
        return doubtful

    def _within_span(self, values: Values) -> Masks:
        low, high = self.span or (-np.inf, np.inf)
        return (low <= values) & (values <= high)

    def _in_another_unit(self, array: pa.Array, values: Values) -> Masks:
        """Such as 12 where training had 12%, 12% where it had 12, or euros where it had dollars."""
        if self.unit is None or (not (signs := units(array)).any() and self.unit != "%"):
            return np.zeros(len(array), bool)
        if self.unit == "%":
            return (signs != "%") & self.lacks_percent_sign(values)
        other_currency = (signs != "") & (signs != self.unit) & bool(self.unit)
        fractions = np.abs(self.span or 0).max() <= 10
        return other_currency | ((signs == "%") & (not fractions))

    def lacks_percent_sign(self, values: Values) -> Masks:
        """The values that, without a percent sign, would be in another unit than training's."""
        return (np.abs(values) > 1) & ~self._within_span(values) & (self.unit == "%")

    def has_two_readings(self, own: Values, small: Values) -> Masks:
        """Of cells such as 1.234, those whose other reading is as much like the training values as their own.

        small: their reading with a decimal mark.
        """
        large_fits, small_fits = self._within_span(small * 1000), self._within_span(small) & bool(self.fine)
        return np.where(own == small, large_fits & ~small_fits, small_fits) & ~np.isnan(own)

    def _mark_in_doubt(self, array: pa.Array, values: Values) -> Masks:
        doubtful = matches(array, r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$")
        if doubtful.any():
            small = parse_numbers(array.filter(doubtful), Notation("decimal", "decimal"))[0]
            doubtful[doubtful] = self.has_two_readings(values[doubtful], small)
        return doubtful

    def why_refused(self, cell: pa.Array, python: bool) -> str:
        if self.span and self._in_another_unit(cell, self.parse(cell, self.notation)[0])[0]:
            usual = f"with {self.unit}" if self.unit else "without a sign"
            return f"may be in another unit than the training values, which were written {usual}"
        return super().why_refused(cell, python)

    def _why_unreadable(self, cell: pa.Array, add: Callable[..., str], as_missing: str) -> str:
        as_codes = f"if the column holds codes, train with {add('categorical', self.name)}"
        return f"is not a number; {as_missing}, or {as_codes}"

    def _why_ambiguous(self, cell: pa.Array, add: Callable[..., str]) -> str:
        return (
            "could have a decimal mark or a thousands separator; "
            f"name the decimal mark with {add('decimal', '.')} or {add('decimal', ',')}"
        )

    def decode(self, cells: NDArray) -> ArrayLike:
        values = self.values(cells)
        # Drop the digits that float32 made up, so that 39 comes back as 39.
        error = np.maximum(np.abs(values - self.center), 1e-6 * self.scale) * 2.5e-7
        unit = 10.0 ** np.clip(np.floor(-np.log10(error)), -300, 300)
        values = np.where(unit < 1, np.round(values * unit) * np.round(1 / unit), np.round(values * unit) / unit) + 0.0
        for value, cell in zip(self.special_values, self.special_cells, strict=True):
            values[cells == cell] = value
        return values

    def _texts(self, cells: Cells) -> list[str]:
        pairs = zip(np.asarray(self.decode(cells)).tolist(), is_special(cells).tolist(), strict=True)
        return [listed([value]) if special else plain(value, 6) for value, special in pairs]

    def _brief(self, value: Any) -> str:
        return plain(value, 7)

    def notation_facts(self) -> list[str]:
        notation = self.notation
        facts = {
            f"seconds; format {notation.format}": notation.format,
            "decimal comma": notation.comma == "decimal",
            f"written with {self.unit}": self.unit,
            **dict.fromkeys(super().notation_facts(), True),
            f"special values {listed(self.special_values)}": self.special_values,
        }
        return [fact for fact, holds in facts.items() if holds]

    def roundings(self, value: float) -> list[float]:
        return [0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 17))]

    def value_text(self, value: float) -> str:
        positional = 1e-6 < abs(value) < 1e16
        return np.format_float_positional(value, trim="-") if positional else repr(value).removesuffix(".0")


def holds_durations(array: pa.Array, notation: Notation) -> bool:
    """Or times of day. A few values such as "2d" and "3d" are more likely names."""
    if not is_text(array.type):
        return pa.types.is_duration(array.type) or pa.types.is_time(array.type)
    timed = array.filter(matches(array, r"(?i)\d:\d\d|\d ?[ymwdhs]"))
    if not len(timed) or not (len(timed.unique()) > FEW_VALUES or matches(timed, ":").any()):
        return False
    return mostly_read(*parse_durations(array, replace(lenient(notation), format="duration")))


def _special_values(sample: Sample, name: str, notation: Notation, values: Values, known: Values) -> tuple[float, ...]:
    """Those that are declared, or else the codes that would do harm as numbers. Under a direction any would."""
    data = sample.hints.data
    if name in data.special_values:
        codes = np.unique(data.special_values[name]) + 0.0
        return tuple(codes[~np.isnan(parse_numbers(pa.array(codes), notation)[0])].tolist())
    if found := evident_codes(values) if name in data.directed else distorting_codes(values, known):
        sample.notices.append(
            f"In {name!r}, these are read as codes, each with its own effect outside the column's "
            f"{'direction' if name in data.directed else 'order'}: {listed(found)}. "
            f"If they are quantities, add {sample.advice('special_values', '', name)}; "
            f"for one that means missing, {sample.advice('missing', listed(found[:1]), name)}."
        )
    return found


def _other_meanings(sample: Sample, name: str, values: Values, known: Values, whole: bool) -> Iterator[str]:
    """Notices of numbers that may be codes or dates. known: the distinct values, sorted."""
    advice = sample.advice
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


def _is_identifier(name: str, values: Values, known: Values, positions: NDArray[np.int64]) -> bool:
    """Whole numbers that never repeat are not enough: amounts and sampling weights can look like that."""
    if len(values) < ROWS_TO_JUDGE_IDS or not (values == np.trunc(values)).all() or np.isinf(values).any():
        return False
    if _ID_NAME.search(name):
        return len(known) >= 0.95 * len(values)
    return np.ptp(values - positions) == 0 and len(values) >= 5 * ROWS_TO_JUDGE_IDS


def _widened(low: float, high: float) -> tuple[float, float]:
    """Three times as far from zero or as near to it, and to one digit, so that it holds no row's own value."""
    return float(f"{max(min(low / 3, low * 3), -1e300):.0e}"), float(f"{min(max(high / 3, high * 3), 1e300):.0e}")


def _digits(value: object) -> str:
    """Its significant digits, which all spellings of one number share."""
    return "".join(filter(str.isdigit, str(value).lower().partition("e")[0])).strip("0")


LEAST_EXPOSURE = 1e-12  # as a cell; smaller ones would make rates that float32 cannot square


class ExposureColumn(NumberColumn, kind="exposure"):
    """Its cell is the value over the mean of training, and multiplies the prediction. It is never missing."""

    exposure = True

    @classmethod
    def infer(cls, sample: Sample, name: str, array: pa.Array, notation: Notation) -> Column:
        """Kept even if it is constant. Its scale is set with the target's, from weighted rows."""
        return cls(name, "exposure", notation=notation, unit="")

    def encode(self, array: pa.Array, notation: Notation | None = None) -> tuple[NDArray, Masks]:
        cells, _ = super().encode(array, notation)
        bad = ~((cells > LEAST_EXPOSURE) & (cells < LARGEST_CELL))
        return np.where(bad, math.nan, cells), bad

    def encode_one(self, value: object) -> float:
        cell = super().encode_one(value)
        return cell if LEAST_EXPOSURE < cell < LARGEST_CELL else self._parsed_cell(value)

    def refusal(self, cell: pa.Array, python: bool) -> str:
        value, unreadable = self.parse(cell, self.notation)
        if np.isnan(value[0]) and not unreadable[0]:
            return "the exposure is missing, and every row needs one"
        return super().refusal(cell, python)

    def why_refused(self, cell: pa.Array, python: bool) -> str:
        value = self.parse(cell, self.notation)[0][0]
        if value <= 0:
            return "is not above 0, as an exposure must be"
        if np.isfinite(value):
            return "is too far from the mean exposure of training: a million times above, or a trillion times below"
        return super().why_refused(cell, python)
