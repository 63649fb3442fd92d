"""Dates and times. A value is the days since 1970."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from diwift_dist.errors import InputError
from diwift_dist.tables.kinds.column import Column, Sample
from diwift_dist.tables.kinds.ordered import OrderedColumn
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells
from diwift_dist.tables.schema.conventions import lenient
from diwift_dist.tables.schema.parsing import Parsed, Values, parse_numbers
from diwift_dist.tables.schema.times import DAY, TIME_NAME, YEAR_LAST, format_dates, moments, parse_dates, plain_days
from diwift_dist.tables.text import distinct, matches

_CYCLES_IN_DAYS = (1.0, 7.0, 365.2425)


class DateColumn(OrderedColumn, kind="date"):
    temporal = True

    @classmethod
    def infer(cls, sample: Sample, name: str, array: pa.Array, notation: Notation) -> Column | None:
        data = sample.hints.data
        micros, ahead, _ = moments(array, replace(lenient(notation), years=(2000, 2099)))
        ahead = ahead[read := ~np.isnan(micros)]
        if not data.first_year and read.any():
            short = (moments(array, replace(lenient(notation), years=(1900, 1999)))[0] != micros)[read]
            years = micros[read].astype("datetime64[us]").astype("datetime64[Y]").astype(int) + 1970
            notation = replace(notation, years=_years(sample, name, notation, years, short))
        zone = None if np.isnan(ahead).all() or (np.nan_to_num(ahead).any() and not np.isnan(ahead).any()) else "UTC"
        notation = replace(notation, zone=data.timezone or zone, wall_clock=bool(np.isnan(ahead).all()))
        if not data.timezone and zone and np.nan_to_num(ahead).any():
            sample.notices.append(
                f"In {name!r}, times without a zone are read as UTC; name theirs as in "
                f"{sample.advice('timezone', 'Europe/Paris')}."
            )
        values, bad = parse_dates(array, notation)
        if not (column := cls(name, "date", notation=notation).scaled(sample, values, bad)):
            return None
        has_clock = (values % 1 > 0).any()
        return replace(column, periods=tuple(days / column.scale for days in _CYCLES_IN_DAYS if has_clock or days > 1))

    @staticmethod
    def parse(array: pa.Array, notation: Notation) -> Parsed:
        return parse_dates(array, notation)

    def _plain_value(self, value: object) -> float | None:
        return None if self.notation.missing else plain_days(value, self.notation)

    def _why_unreadable(self, cell: pa.Array, add: Callable[..., str], as_missing: str) -> str:
        if np.isfinite(parse_numbers(cell, lenient(self.notation))[0][0]):
            remedy = add("formats", "excel", self.name)
            return f"is not a date; if it is a serial number, name its kind, as in {remedy}"
        return f"is not a date; name its format, as in {add('formats', '%d/%m/%Y', self.name)}, or {as_missing}"

    def _why_ambiguous(self, cell: pa.Array, add: Callable[..., str]) -> str:
        notation, any_reading = self.notation, lenient(self.notation)
        if parse_dates(cell, replace(any_reading, years=notation.years))[1][0]:
            remedy = add("first_year", 1950)
            return f"has a two-digit year whose century is unclear; name the earliest year, as in {remedy}"
        if parse_dates(cell, replace(any_reading, zone=notation.zone))[1][0]:
            unlike = "names no time zone"
            if notation.wall_clock:
                unlike = "names a time zone, and the training times did not"
            return f"{unlike}; name the zone of the times that have none, as in {add('timezone', 'Europe/Paris')}"
        orders = f"{add('date_order', 'day')} or {add('date_order', 'month')}"
        return f"could have the day or the month first; say which with {orders}"

    def decode(self, cells: NDArray) -> ArrayLike:
        return format_dates(self.values(cells)).to_numpy()

    def _texts(self, cells: Cells) -> list[str]:
        minutes = np.datetime_as_string(np.asarray(self.decode(cells)), "m").tolist()
        return [text.removesuffix("T00:00").replace("T", " ") for text in minutes]

    def _brief(self, value: Any) -> str:
        return str(value)[:16].removesuffix("T00:00")

    def notation_facts(self) -> list[str]:
        notation = self.notation
        facts = {
            f"format {notation.format}": notation.format,
            f"{notation.first} first": notation.first and not notation.format,
            "in UTC": not notation.wall_clock,
        }
        return [fact for fact, holds in facts.items() if holds] + super().notation_facts()

    def roundings(self, value: float) -> list[float]:
        """To the day, hour, minute and second."""
        return [round(value * steps) / steps for steps in (1, 24, 24 * 60, DAY)]

    def value_text(self, value: float) -> str:
        moment = np.datetime64(round(value * DAY), "s")
        return str(moment).removesuffix("T00:00:00").removesuffix(":00").replace("T", " ")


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


def _years(
    sample: Sample, name: str, notation: Notation, years: NDArray[np.int64], short: NDArray[np.bool_]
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
            f"name the earliest year, as in {sample.advice('first_year', 1925)}"
        )
    text = distinct(sample.arrays[name])[0]
    leading = {cell[:2] for cell in text.filter(matches(text, YEAR_LAST)).to_pylist()}
    if not notation.format and max(leading, default="") > "12" and known[-1] <= 31 and 2 * len(leading) < len(known):
        raise InputError(
            f"{name!r} has dates with two-digit years that could come first or last; name their format, "
            f"as in {sample.advice('formats', '%y-%m-%d', name)}"
        )
    length, first = 100 - int(gaps.max()), int(known[(gaps.argmax() + 1) % len(known)])
    middle = 1990 if short.all() else np.median(years[~short])
    first += 100 * round((middle - first - length / 2) / 100)
    sample.notices.append(
        f"The two-digit years of {name!r} are read as {first} to {first + length}; for another century, name the "
        f"earliest year, as in {sample.advice('first_year', first - 100)}."
    )
    first -= (99 - length) // 2
    return first, first + 99
