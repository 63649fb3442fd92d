"""Dates, times of day and durations from cells of any type. Each cell is parsed on its own, under a `Notation`."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.config.data import EPOCHS
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import NO_VALUE, Parsed, Values, declared_missing, floats, parse_numbers
from diwift_dist.tables.text import distinct, flags, folded, is_date, is_text, matches, rewritten

DAY = 86_400  # seconds
YEAR_LAST = r"^(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)"
NO_DATE = (*NO_VALUE, "0", "00000000", "99999999", "0000-00-00", "0000-00-00 00:00:00", "00.00.0000", "00/00/0000")
_MONTHS = (
    "january januar jänner janvier enero gennaio januari janeiro", "february februar février febrero febbraio februari"
    " fevereiro", "march märz mrz mars marzo maart mrt março", "april avril abril aprile", "may mai mayo maggio mei"
    " maio", "june juni juin junio giugno junho", "july juli juillet julio luglio julho", "august août agosto augustus",
    "september septembre septiembre settembre setembro", "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro", "december dezember décembre diciembre dicembre dezembro",
)  # fmt: skip
_MONTH_OF = {
    name[:end]: month for month, names in enumerate(_MONTHS, 1) for name in names.split() for end in range(3, 11)
}
_YEAR, _CENTURY = r"(?P<year>\d{4}|\d\d)", r"(?P<year>(19|20)\d\d)"
_DAY, _NAME = r"(?P<day>\d\d?)(st|nd|rd|th|er|\.)?", r"(?P<name>[^\W\d]{3,})\.?"
_DATES = tuple(
    re.compile(form)
    for form in (
        r"(?P<year>\d{4})[-/.年년] ?(?P<month>\d\d?)[-/.月월] ?(?P<day>\d\d?)[.日일]?",
        r"(?P<year>1[89]\d\d|2[01]\d\d|9999)(?P<month>\d\d)(?P<day>\d\d)",
        rf"(?P<left>\d\d?)([-/])(?P<right>\d\d?)\2{_YEAR}",
        r"(?P<left>\d\d?)(?P<dot>\.) ?(?P<right>\d\d?)\. ?(?P<year>\d{4})",
        rf"(?P<left>\d\d)(?P<dot>\.)(?P<right>\d\d)\.{_YEAR}",  # 1.2.10 is more likely a version or a chapter
        rf"{_DAY}(?: of | de |[- /])?{_NAME}(?: de |,?[- /]?){_YEAR}",
        rf"{_NAME}[- /]{_DAY},?[- /]{_YEAR}",
        rf"(?P<year>\d{{4}})[- /]{_NAME}[- /]{_DAY}",
        rf"{_NAME}[- /]?{_CENTURY}",
        rf"{_NAME}-{_YEAR}",
        rf"{_CENTURY}(?:[-/](?=\d\d)|m)(?P<month>\d\d?)",
        rf"(?P<month>\d\d?)[-/]{_CENTURY}",
        rf"{_CENTURY}[- ]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[- /]?{_CENTURY}",
        rf"{_CENTURY}-?w(?P<week>\d\d)",
    )
)
_HOURS_AHEAD = {"": np.nan, "z": 0, "ut": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_HOURS_AHEAD |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9}
_CLOCK = (
    r"(?P<hour>[01]?\d|2[0-4])[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d|60)(?:[.,:](?P<fraction>\d+))?)?"
    rf" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>{'|'.join(_HOURS_AHEAD)})"
    r" ?(?:(?P<sign>[+-])(?P<hours>[01]?\d):?(?P<minutes>\d\d)?(?: ?[\[(].*| [a-z]+)?)?"
)
_MOMENT = rf"^(?P<date>.*?)(?:(?:,? at |,? |[t:_-]){_CLOCK}(?P<year> \d{{4}})?)?$"
_TIDYING = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"^(\d{8})[t _]?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^(\d{8})[t _]?(\d\d)(\d\d)$", r"\1 \2:\3"),
    (r"^(\d{8})\.0$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1"),  # a week, as pandas writes it
)
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?$"
_UNITS = {
    "y|yrs?|years?": 365.25 * DAY, "mons?|months?": 30 * DAY, "w|weeks?": 7 * DAY, "d|days?": DAY,
    "h|hrs?|hours?": 3600, "m|mins?|minutes?": 60, "s|secs?|seconds?": 1, "ms": 1e-3,
}  # fmt: skip
_DURATION = (
    "^"
    + "".join(rf"(?:(?P<u{at}>-?\d+(?:\.\d+)?) ?(?:{names}),? ?)?" for at, names in enumerate(_UNITS))
    + r"(?:(?:\+|(?P<sign>-))?(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?)?$"
)
_DURATION_TIDYING = (
    (r"(\d),(\d)", r"\1.\2"),
    (r"^(-?p(\d+y)?\d+)m", r"\1mon"),  # ISO 8601, as in P1M2DT3H
    (r"^(-?)p([^t]*)t?", r"\1\2"),
    (r"^\+?(-?\d+)[. ](\d\d:\d\d:)", r"\1d\2"),  # .NET's 1.02:03:04 and Oracle's +01 02:03:04
)
TIME_NAME = re.compile(
    r"(?i:date|datum|fecha|time|month|period|epoch|birth|born|(^|[\W_])(at|on|ts|dt|dob|day)$)|[a-z]At$"
)


def parse_dates(array: pa.Array, notation: Notation) -> Parsed:
    """Days since 1970: in UTC, or on the wall clock if the notation says so."""
    micros, ahead, bad = moments(array, notation)
    # Times that name no zone need one to reach UTC, and those that name one need one to reach the wall clock.
    moved = ~np.isnan(micros) & (np.isnan(ahead) != notation.wall_clock)
    if notation.zone is None:
        bad = bad | (moved & (ahead != 0))
    elif notation.zone != "UTC":
        times = pd.DatetimeIndex(micros[moved].astype(np.int64).astype("datetime64[us]"))
        origin, goal = ("UTC", notation.zone) if notation.wall_clock else (notation.zone, "UTC")
        times = times.tz_localize(origin, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")
        micros[moved] = times.tz_convert(goal).tz_localize(None).to_numpy().astype(np.int64)
    days, gaps = micros / 1e6 / DAY, np.zeros(len(array), bool)
    if notation.missing:  # a code such as 9999-12-31 is that date in any type or spelling
        codes = parse_dates(pa.array(notation.missing), replace(notation, missing=(), zone=notation.zone or "UTC"))[0]
        gaps = declared_missing(array, notation) | np.isin(days, codes)
    return np.where(bad | gaps, np.nan, days), bad & ~gaps


def plain_days(value: object, notation: Notation) -> float | None:
    """What `parse_dates` gives one date, time or ISO text that needs no change of zone; None for anything else."""
    if isinstance(value, str) and re.fullmatch(_ISO, value):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if type(value) is date:
        value = datetime(value.year, value.month, value.day)
    if not isinstance(value, datetime) or value.tzinfo or not (notation.wall_clock or notation.zone == "UTC"):
        return None
    return float((value - datetime(1970, 1, 1)) // timedelta(microseconds=1)) / 1e6 / DAY


def moments(array: pa.Array, notation: Notation) -> tuple[Values, Values, NDArray[np.bool_]]:
    """Each cell's microseconds since 1970, the seconds by which its zone is ahead of UTC (NaN if it names none, and
    its time is then as written), and whether it is unreadable."""
    ahead, bad = np.full(len(array), np.nan), np.zeros(len(array), bool)
    if is_date(array.type):
        if getattr(array.type, "tz", None):
            ahead = (_micros(pc.local_timestamp(array)) - _micros(array)) / 1e6
        return _micros(array), ahead, bad
    if not notation.format and is_text(array.type) and matches(array, _ISO).sum() == len(array) - array.null_count:
        with suppress(pa.ArrowInvalid):  # the quick way
            return _micros(array.cast(pa.timestamp("us"))), ahead, bad
    text, index = distinct(array, NO_VALUE if notation.format in EPOCHS else NO_DATE)
    micros, ahead = _patterned(text, notation) if "%" in (notation.format or "") else _written(text, notation)
    if notation.format in EPOCHS:
        counted = epoch_micros(parse_numbers(text, notation)[0], notation.format)
        micros = np.where(np.isnan(counted), micros, counted)
        ahead = np.where(np.isnan(counted) | (EPOCHS[notation.format][0] != 0), ahead, 0.0)
    return micros[index], ahead[index], (flags(text.is_valid()) & np.isnan(micros))[index]


def epoch_micros(counts: Values, epoch: str) -> Values:
    """Microseconds since 1970, to the millisecond, from counts in one of the `EPOCHS`. NaN beyond the year 9999."""
    start, unit = EPOCHS[epoch]
    micros = (start + counts * unit) * 1e6
    return np.where(np.abs(micros) < 2.6e17, np.rint(micros / 1000) * 1000, np.nan)


def _micros(dates: pa.Array) -> Values:
    times = dates.to_numpy(zero_copy_only=False).astype("datetime64[us]")
    return np.where(np.isnat(times), np.nan, times.astype(np.int64))


def _written(text: pa.Array, notation: Notation) -> tuple[Values, Values]:
    parts = _parts(rewritten(folded(text), _TIDYING), _MOMENT)
    dates = pc.binary_join_element_wise(parts["date"], parts["year"], "").dictionary_encode(null_encoding="encode")
    days = np.array([_day(each or "", notation) for each in dates.dictionary.to_pylist()], np.float64)
    seconds, ahead = _clock(parts)
    days = np.where(matches(parts["date"], r"^\d{4}\D\d\d?$") & (seconds > 0), np.nan, days[dates.indices.to_numpy()])
    return (days * DAY - np.nan_to_num(ahead)) * 1e6 + np.round(seconds * 1e6), ahead


def _day(text: str, notation: Notation) -> float:
    """Days since 1970, or NaN. A month, a quarter or a week stands for its first day."""
    part = next((found.groupdict() for form in _DATES if (found := form.fullmatch(text))), {})
    with suppress(KeyError, ValueError):
        year = int(part["year"]) if len(part["year"]) == 4 else _full_year(int(part["year"]), notation)
        day, month = int(part.get("day", 1)), int(part.get("month", 3 * int(part.get("quarter", 1)) - 2))
        if "left" in part:
            day, month = int(part["left"]), int(part["right"])
            first = notation.first or ("day" if "dot" in part else None)  # hardly anybody writes month.day.year
            if first is None and day != month and max(day, month) <= 12:
                return np.nan
            if month > 12 or (day <= 12 and first == "month"):
                day, month = month, day
        found_day = date(year, _MONTH_OF[part["name"]] if "name" in part else month, day)
        return ((date.fromisocalendar(year, int(part["week"]), 1) if "week" in part else found_day) - _START).days
    return np.nan


_START = date(1970, 1, 1)


def _full_year(short: int, notation: Notation) -> int:
    """The one year of the notation that ends in these two digits, or else 0."""
    first, last = notation.years
    year = first + (short - first) % 100
    return year if year <= last < year + 100 else 0


def _parts(text: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Each named group: null where the text does not match, and "" where the group has no part in the match."""
    found = pc.extract_regex(text, pattern)
    return dict(zip(found.type.names, found.flatten(), strict=True))


def _count(part: pa.Array) -> Values:
    return floats(pc.if_else(pc.equal(part, ""), "0", part))


def _clock(parts: dict[str, pa.Array]) -> tuple[Values, Values]:
    """Seconds since midnight, and the seconds by which the zone is ahead of UTC."""
    hour, second = _count(parts["hour"]), pc.binary_join_element_wise("0", parts["second"], ".", parts["fraction"], "")
    hour = np.where(matches(parts["half"], "."), hour % 12 + 12 * matches(parts["half"], "p"), hour)
    named = pc.take(
        pa.array(_HOURS_AHEAD.values(), pa.float64()), pc.index_in(parts["zone"], pa.array([*_HOURS_AHEAD]))
    )
    offset = (_count(parts["hours"]) + _count(parts["minutes"]) / 60) * np.where(matches(parts["sign"], "-"), -1, 1)
    ahead = np.where(matches(parts["sign"], "."), offset, floats(named))
    return hour * 3600 + _count(parts["minute"]) * 60 + floats(second), ahead * 3600


def _patterned(text: pa.Array, notation: Notation) -> tuple[Values, Values]:
    """As `_written`, by a strptime pattern."""
    pattern = str(notation.format)
    if (example := datetime(2000, 11, 22).strftime(pattern)).isdigit():  # as a number, 0930 loses its zero
        text = pc.utf8_lpad(text, len(example), "0")
    times = pd.to_datetime(text.to_pandas(), format=pattern, errors="coerce", utc=True).dt.tz_localize(None)
    micros = _micros(pa.array(times))
    for year in times.dt.year.dropna().astype(int).unique() if "%y" in pattern else ():
        full = _full_year(year % 100, notation)
        micros[times.dt.year == year] += (date(full, 3, 1) - date(year, 3, 1)).days * DAY * 1e6 if full else np.nan
    return micros, np.full(len(text), np.inf if "%z" in pattern.lower() else np.nan)


def parse_durations(array: pa.Array, notation: Notation) -> Parsed:
    """Seconds. A time of day counts from midnight on its own clock, and a plain number is seconds already."""
    if pa.types.is_duration(array.type):
        return parse_numbers(array, notation)
    text, index = distinct(array, NO_VALUE)
    if "%" in str(notation.format) and not pa.types.is_time(array.type):
        seconds = _patterned(text, notation)[0] / 1e6 % DAY
    else:
        tidy = rewritten(folded(text), _DURATION_TIDYING)
        # In "-1 days +23:00:00" each part has its own sign. In "-1h30m" the sign is the whole's.
        negative = matches(tidy, "^-") & ~matches(tidy, "day|mon")
        parts = _parts(pc.if_else(negative, pc.utf8_ltrim(tidy, "-"), tidy), _DURATION)
        seconds = _count(parts["hour"]) * 3600 + _count(parts["minute"]) * 60 + _count(parts["second"])
        seconds *= np.where(matches(parts["sign"], "-"), -1, 1)
        seconds += sum(_count(parts[f"u{at}"]) * unit for at, unit in enumerate(_UNITS.values()))
        seconds = np.where(matches(tidy, r"\d"), np.where(negative, -seconds, seconds), np.nan)
        seconds = np.where(np.isnan(seconds), parse_numbers(text, notation)[0], seconds)
        seconds = np.where(np.isnan(seconds), _clock(_parts(tidy, f"^{_CLOCK}$"))[0], seconds)
    gaps = flags(text.is_null()) | declared_missing(text, notation)
    return np.where(gaps, np.nan, seconds)[index], (np.isnan(seconds) & ~gaps)[index]


def format_dates(days: Values) -> pd.Series:
    """To the minute."""
    return pd.Series(np.round(days * 1440).astype("datetime64[m]").astype("datetime64[s]"))
