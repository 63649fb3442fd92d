"""Numbers, categories, dates and durations from a cell of any SQL type.

No cast sees text that has not been checked, so none can fail. The engines share no function for dates, so those
go by ISO text. Each reader knows some of the forms that Python knows, and gives those Python's value. Any other is
unreadable.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diwift_dist.config.data import EPOCHS
from diwift_dist.model.export.program import MISSING_CODE, Spellings, spaces, tamed
from diwift_dist.model.export.sql.operations import MOST_BRANCHES
from diwift_dist.model.export.sql.query import LARGEST, Query, Term
from diwift_dist.model.expressions import count_passed, look_up, record
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.kinds import NumberColumn
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import NO_VALUE, SIGNS
from diwift_dist.tables.schema.times import DAY, NO_DATE, epoch_micros

DIGITS = "'0123456789'"
_GROUPS = ",".join(["___"] * 6)
_GAPS = " \t\u00a0\u202f"


def given(term: Term, dtype: type = float) -> Any:
    """A term as an expression."""
    return record("input", [], dtype, term)


def spelled(q: Query, cell: Term, template: str) -> Term:
    """As text, and a typed number without the zeros that its type adds. template: the dialect's, for text."""
    return q(
        "CASE WHEN {typed} AND {text} LIKE '%.%0' AND {text} NOT LIKE '%e%' THEN rtrim(rtrim({text}, '0'), '.')"
        " ELSE {text} END",
        typed=q(q.dialect.is_number, cell),
        text=q(template, cell),
    )


def is_missing(q: Query, text: Term, column: Column, usual: Iterable[str] = NO_VALUE) -> Term:
    """Whether trimmed text is NULL or means that there is no value."""
    words = [
        word.lower() for word in (*usual, "-nan", *column.notation.missing) if "|" not in word and "\0" not in word
    ]
    place = q(q.dialect.find, f"|{'|'.join(words)}|", q("'|' || lower({0}) || '|'", text))
    return q("({0} IS NULL OR {1} > 0 AND {0} NOT LIKE '%|%')", text, place)


def read_number(q: Query, cell: Term, column: Column) -> tuple[Any, Any]:
    """A typed number, or text with the column's own decimal mark, thousands separator and unit."""
    typed = q(q.dialect.number, cell, q(q.dialect.is_number, cell))
    typed = q("CASE WHEN abs({0}) <= {1} THEN {0} END", typed, LARGEST)
    text = q("CASE WHEN {0} IS NULL THEN trim({1}, {2}) END", typed, q(q.dialect.text, cell), _GAPS)
    signed = q(
        "CASE WHEN {0} LIKE '(%)' THEN '-' || substr({0}, 2, length({0}) - 2)"
        " WHEN lower({0}) = 'true' THEN '1' WHEN lower({0}) = 'false' THEN '0' ELSE {0} END",
        text,
    )
    percent = q("(substr({0}, length({0})) = '%')", signed)
    if column.unit:
        signed = _without_unit(q, signed, column.unit)
    size, by_mark, by_separator = _unsigned_number(q, signed, column)
    written = q("CASE WHEN {0} LIKE '-%' THEN -{1} ELSE {1} END", signed, size)
    if column.unit == "%":
        written = q("CASE WHEN {0} THEN {1} / 100 ELSE {1} END", percent, written)
    value = q("coalesce({0}, {1})", typed, written)
    bad = given(q("CASE WHEN {0} IS NULL THEN NOT {1} END", value, is_missing(q, text, column)), bool)
    values = given(value)
    if isinstance(column, NumberColumn) and column.span:
        bad |= column.lacks_percent_sign(values) & ~given(percent, bool)
        if column.fine is not None:
            small = np.where(given(by_separator, bool), given(written) / 1000, given(written))
            bad |= (given(by_mark, bool) | given(by_separator, bool)) & column.has_two_readings(given(written), small)
    return values, bad


def _without_unit(q: Query, text: Term, unit: str) -> Term:
    signs = [*(code for code, sign in SIGNS.items() if sign == unit), unit]
    branches = []
    for at, sign in enumerate(signs, 2):
        size = len(sign)
        branches += [
            f"WHEN length({{0}}) > {size} AND substr({{0}}, length({{0}}) - {size - 1}) = {{{at}}}"
            f" THEN rtrim(substr({{0}}, 1, abs(length({{0}}) - {size})), {{1}})"
        ]
        branches += [
            f"WHEN substr({{0}}, 1, {size + len(minus)}) = '{minus}' || {{{at}}}"
            f" THEN '{minus}' || ltrim(substr({{0}}, {size + len(minus) + 1}), {{1}})"
            for minus in (("", "-") if unit != "%" else ())
        ]
    return q(f"CASE {' '.join(branches)} ELSE {{0}} END", text, _GAPS, *signs)


def _unsigned_number(q: Query, signed: Term, column: Column) -> tuple[Term, Term, Term]:
    """Its size, or NULL; and whether it has the shape of 1.234, by the decimal mark and by the thousands separator."""
    notation = column.notation
    mark, separator = ",." if notation.comma == "decimal" else ".,"
    meanings = {".": notation.point, ",": notation.comma}
    text = q("replace(CASE WHEN substr({0}, 1, 1) IN ('-', '+') THEN substr({0}, 2) ELSE {0} END, 'E', 'e')", signed)
    regrouped = _replaced(q, text, dict.fromkeys(" '\u00a0\u202f\u2019", separator))
    text = q(f"CASE WHEN {{0}} LIKE '%{separator}%' THEN {{0}} ELSE {{1}} END", text, regrouped)
    rest = q(f"ltrim({{0}}, '0123456789{separator}')", text)
    parts = {
        "text": text,
        "rest": rest,
        "whole": q("substr({0}, 1, length({0}) - length({1}))", text, rest),
        "power": q(f"CASE WHEN {{0}} LIKE '{mark}%' THEN ltrim(substr({{0}}, 2), {DIGITS}) ELSE {{0}} END", rest),
    }
    parts["groups"] = q(f"substr('{_GROUPS.replace(',', separator)}', {len(_GROUPS) + 1} - length({{whole}}))", **parts)
    shape = "(length({text}) BETWEEN 5 AND 7 AND {text} NOT LIKE '0%' AND {power} = '' AND "
    by_mark = q(shape + "length({rest}) = 4)", **parts)
    by_separator = q(shape + f"{{rest}} = '' AND {{text}} LIKE '%{separator}___')", **parts)
    tests = [
        "length({text}) <= 40 AND {rest} <> ',' AND ({whole} <> '' OR length({rest}) - length({power}) > 1)",
        f"({{power}} = '' OR rtrim({{power}}, {DIGITS}) IN ('e', 'e-', 'e+')"
        f" AND length({{power}}) - length(rtrim({{power}}, {DIGITS})) BETWEEN 1 AND 2)",  # so it cannot overflow
        f"({{whole}} NOT LIKE '%{separator}%' OR {{power}} = '' AND {{whole}} LIKE {{groups}}"
        f" AND substr({{whole}}, 1, 1) NOT IN ('0', '{separator}')"
        f" AND length(replace({{whole}}, '{separator}', '')) = length(replace({{groups}}, '{separator}', '')))",
        *["NOT {by_mark}"] * (meanings[mark] != "decimal"),
        *["NOT {by_separator}"] * (meanings[separator] != "thousands"),
    ]
    plain = f"replace(replace({{text}}, '{separator}', ''), ',', '.')"
    template = f"CAST(CASE WHEN {' AND '.join(tests)} THEN {plain} END AS DOUBLE PRECISION)"
    return q(template, by_mark=by_mark, by_separator=by_separator, **parts), by_mark, by_separator


def read_category(q: Query, cell: Term, column: Column) -> tuple[Any, Any]:
    """Only the text that is no level as it stands is tidied and folded."""
    spellings, text = Spellings.of(column), spelled(q, cell, q.dialect.text)
    exact = _code(q, text, spellings.exact)
    tidy = _tidied(q, q("CASE WHEN {0} IS NULL THEN {1} END", exact, text))
    key = q("lower({0})", _replaced(q, tidy, spellings.folds))
    if any(re.match("-?[0-9]", each) for each in spellings.loose):
        key = _without_zeros(q, key)
    found = q("coalesce({0}, {1}, {2})", exact, _code(q, tidy, spellings.tidy), _code(q, key, spellings.loose))
    code = q(
        "CASE WHEN {0} IS NOT NULL THEN nullif(coalesce({1}, {2}), {3}) END", text, found, 0.0, float(MISSING_CODE)
    )
    # SQL cannot compose accents, and each engine has its own way to write a number with an exponent.
    bad = q(
        "({found} IS NULL AND ({bare} <> {tidy} OR (lower({tidy}) LIKE '%e+__' OR lower({tidy}) LIKE '%e-__')"
        " AND trim({tidy}, '0123456789.eE+-') = ''))",
        found=found,
        tidy=tidy,
        bare=_replaced(q, tidy, dict.fromkeys(spellings.accents, "")),
    )
    number = q(q.dialect.number, cell, q(q.dialect.is_number, cell))
    shortened = q("({0} <> CAST(CASE WHEN {0} IS NOT NULL THEN {1} END AS DOUBLE PRECISION))", number, text)
    return given(code), given(bad, bool) | given(shortened, bool)


def _code(q: Query, text: Term, codes: Mapping[str, int]) -> Term:
    entries = {key: float(code) for key, code in codes.items() if "\0" not in key}
    if len(entries) > MOST_BRANCHES:
        return q.join(text, entries)
    if not entries:
        return q(q.literal(np.nan))
    branches = " ".join(f"WHEN {{0}} = {{{at}}} THEN {q.literal(code)}" for at, code in enumerate(entries.values(), 1))
    return q(f"CASE {branches} END", text, *entries)


def _replaced(q: Query, text: Term, replacements: Mapping[str, str]) -> Term:
    for old, new in replacements.items():
        breaks_line = len(old) == 1 and old < " "  # a file's line ends may be rewritten on the way to the engine
        text = q("replace({0}, {1}, {2})", text, q(q.dialect.character.format(ord(old))) if breaks_line else old, new)
    return text


def _tidied(q: Query, text: Term) -> Term:
    """As `distinct` does. Once they are gone, two of the odd spaces mark the ends of each space, to find their runs."""
    start, end = "\u2002", "\u2003"
    text = _replaced(q, text, dict.fromkeys(spaces().replace(" ", ""), " "))
    text = q("trim({0})", _replaced(q, text, {" ": start + end, end + start: "", start + end: " "}))
    return q("""CASE WHEN {0} LIKE '="%"' THEN substr({0}, 3, abs(length({0}) - 3)) ELSE {0} END""", text)


def _without_zeros(q: Query, key: Term) -> Term:
    """As `loose_keys` does."""
    sign = q("CASE WHEN {0} LIKE '-%' THEN '-' ELSE '' END", key)
    digits = q("CASE WHEN {0} LIKE '-%' THEN substr({0}, 2) ELSE {0} END", key)
    rest = q(f"ltrim({{0}}, {DIGITS})", digits)
    whole = q("substr({0}, 1, length({0}) - length({1}))", digits, rest)
    return q(
        "CASE WHEN {whole} = '' OR {rest} <> '' AND (substr({rest}, 1, 1) NOT IN ('.', ',') OR length({rest}) = 1"
        f" OR ltrim(substr({{rest}}, 2), {DIGITS}) <> '') THEN {{key}}"
        " WHEN {fraction} <> '' THEN {short} || '.' || {fraction} WHEN length({rest}) <= 3 THEN {short}"
        " WHEN {rest} LIKE '.%' THEN {sign} || {whole} ELSE {key} END",
        short=q("{0} || coalesce(nullif(ltrim({1}, '0'), ''), '0')", sign, whole),
        fraction=q("rtrim(substr({0}, 2), '0')", rest),
        key=key,
        sign=sign,
        whole=whole,
        rest=rest,
    )


_FIELDS = {"Y": "1900", "m": "01", "d": "01", "H": "00", "M": "00", "S": "00"}  # what each is where a format lacks it
_COMPACT = ("%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_MONTH_LENGTHS = np.array([31.0, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_ZONE_YEARS = "1900", "2100"  # between which a named zone's changes are listed


def layouts(column: Column) -> list[str]:
    """The formats that the query reads in a column's text, besides ISO dates and plain numbers."""
    notation = column.notation
    if "%" in (pattern := notation.format or ""):
        fields = re.findall("%.", pattern)
        fixed = re.fullmatch(r"(%[YmdHMS]|[-/.:, T])+", pattern) and len(set(fields)) == len(fields)
        return [pattern] if fixed else []
    if not column.temporal:
        return ["%H:%M:%S", "%H:%M"]
    if notation.format:
        return []
    order = ("%m", "%d") if notation.first == "month" else ("%d", "%m")
    return [*_COMPACT, "%Y/%m/%d", *(mark.join([*order, "%Y"]) for mark in ("./-" if notation.first else "."))]


def read_date(q: Query, cell: Term, column: Column) -> tuple[Any, Any]:
    notation, kind = column.notation, q(q.dialect.type_name, cell)
    text = q("lower(trim({0}))", spelled(q, cell, q.dialect.date_text))
    iso = q(
        "CASE WHEN {kind} = 'date' OR {kind} LIKE 'timestamp%' THEN {text} ELSE {rearranged} END",
        kind=kind,
        text=text,
        rearranged=_as_iso(q, text, column, keeps_iso=not (notation.format or "").startswith("%Y-%d")),
    )
    micros, ahead = _moment(q, iso)
    # A typed instant has no zone of its own: the offset in its text is the session's.
    ahead = np.where(given(q("({0} LIKE '%with time zone')", kind), bool), 0.0, ahead)
    if notation.format in EPOCHS:
        number, bad = read_number(q, cell, column)
        counted = np.where(bad, np.nan, epoch_micros(tamed(number, 1e-100, 1e100), notation.format))
        ahead = np.where(np.isnan(micros), np.nan if EPOCHS[notation.format][0] else 0.0, ahead)
        micros = np.where(np.isnan(micros), counted, micros)
    gap = given(is_missing(q, text, column, NO_VALUE if notation.format in EPOCHS else NO_DATE), bool)
    micros, unplaced = _on_the_models_clock(micros, ahead, notation)
    return np.where(gap, np.nan, micros / 1e6 / DAY), (np.isnan(micros) | unplaced) & ~gap


def read_duration(q: Query, cell: Term, column: Column) -> tuple[Any, Any]:
    """A time of day, or a number of seconds unless the format is all digits."""
    text = q("lower(trim({0}))", spelled(q, cell, q.dialect.text))
    seconds = _moment(q, _as_iso(q, text, column, keeps_iso=False))[0] / 1e6
    seconds -= np.floor(seconds / DAY) * DAY
    gap = given(is_missing(q, text, column), bool)
    number, bad = read_number(q, cell, column)
    if re.fullmatch(r"(%.|[.,])+", str(column.notation.format)):
        number, bad = np.nan, True
    return np.where(gap, np.nan, np.where(np.isnan(seconds), number, seconds)), np.isnan(seconds) & bad & ~gap


def _as_iso(q: Query, text: Term, column: Column, keeps_iso: bool) -> Term:
    """Text in one of the column's layouts, with its fields in ISO order."""
    branches, declared = [], column.notation.format
    for layout in layouts(column):
        like, fields = "", {field: f"'{default}'" for field, default in _FIELDS.items()}
        for field, mark in re.findall("%(.)|(.)", layout):
            if field:
                fields[field] = f"substr({{0}}, {len(like) + 1}, {len(_FIELDS[field])})"
            like += "_" * len(_FIELDS[field]) if field else mark.lower()
        if declared and not like.strip("_"):  # as a number, 01022024 loses its zero
            text = q(
                f"CASE WHEN length({{0}}) < {len(like)}"
                f" THEN substr('{'0' * len(like)}' || {{0}}, length({{0}}) + 1) ELSE {{0}} END",
                text,
            )
        test, clock = f"{{0}} LIKE '{like}'", "' ' || {H} || ':' || {M} || ':' || {S}".format(**fields)
        if not declared and layout in _COMPACT:
            test += f" AND ltrim({{0}}, {DIGITS}) = ''"
            test += " AND (substr({0}, 1, 2) BETWEEN '18' AND '21' OR {0} LIKE '9999%')"
        elif not declared:
            test, clock = f"{{0}} LIKE '{like}%'", f"substr({{0}}, {len(like) + 1})"
        branches.append("WHEN {0} THEN {Y} || '-' || {m} || '-' || {d} || {1}".format(test, clock, **fields))
    otherwise = "{0}" if keeps_iso else "''"
    return q(f"CASE {' '.join(branches)} ELSE {otherwise} END" if branches else otherwise, text)


def _moment(q: Query, iso: Term) -> tuple[Any, Any]:
    """As `moments`: the microseconds since 1970, or NaN; and the seconds by which a zone that is named is ahead."""
    after = q("ltrim(substr({0}, 12), '0123456789:.')", iso)
    clock = q("substr({0}, 12, length(substr({0}, 12)) - length({1}))", iso, after)
    zone = q("CASE WHEN ltrim({0}) IN ('z', 'utc') THEN '+00' ELSE ltrim({0}) END", after)
    digits = q(
        "CASE WHEN {iso} LIKE '____-__-__%' AND (length({iso}) = 10 OR substr({iso}, 11, 1) IN ('t', ' ')"
        " AND ({clock} LIKE '__:__' OR {clock} LIKE '__:__:__' OR {clock} LIKE '__:__:__._%'))"
        " AND ({zone} = '' OR substr({zone}, 1, 1) IN ('+', '-')"
        " AND (length({zone}) IN (3, 5) OR {zone} LIKE '___:__'))"
        " THEN substr({iso}, 1, 4) || substr({iso}, 6, 2) || substr({iso}, 9, 2)"
        " || substr(substr({clock}, 1, 2) || substr({clock}, 4, 2) || substr({clock}, 7, 2) || '000000', 1, 6)"
        " || substr(substr({zone}, 2, 2) || substr({zone}, CASE WHEN length({zone}) = 6 THEN 5 ELSE 4 END)"
        " || '0000', 1, 4)"
        " || substr({clock}, 10) || '000000' END",
        iso=iso,
        clock=clock,
        zone=zone,
    )
    digits = q(f"CASE WHEN ltrim({{0}}, {DIGITS}) = '' THEN {{0}} END", digits)
    places = (1, 4), (5, 2), (7, 2), (9, 2), (11, 2), (13, 2), (15, 2), (17, 2), (19, 6)
    year, month, day, hour, minute, second, hours, minutes, fraction = (
        given(q(f"CAST(substr({{0}}, {start}, {size}) AS DOUBLE PRECISION)", digits)) for start, size in places
    )

    def leap_days(years: Any) -> Any:
        return np.floor(years / 4) - np.floor(years / 100) + np.floor(years / 400)

    months = count_passed(month, np.arange(2.0, 13).reshape(-1, 1, 1))
    length, before = look_up(np.stack([_MONTH_LENGTHS, np.cumsum(_MONTH_LENGTHS) - _MONTH_LENGTHS])[:, None], months)
    earlier = leap_days(year - 1)
    leap = leap_days(year) - earlier
    days = (year - 1) * 365 + earlier + before + np.where(month > 2, leap, 0.0) + day - 719_163
    real = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= length + np.where(month == 2, leap, 0.0))
    real &= (hour < 24) & (minute < 60) & (second < 60) & (hours < 20)
    ahead = (hours * 3600 + minutes * 60) * given(q("CASE WHEN {0} LIKE '-%' THEN {1} ELSE {2} END", zone, -1.0, 1.0))
    micros = (days * DAY + (hour * 3600 + minute * 60 + second - ahead)) * 1e6 + fraction
    return np.where(real, micros, np.nan), np.where(given(q("({0} <> '')", zone), bool), ahead, np.nan)


def _on_the_models_clock(micros: Any, ahead: Any, notation: Notation) -> tuple[Any, Any]:
    """As `parse_dates` moves them; and those that it refuses for want of a zone."""
    moved = ~np.isnan(ahead) if notation.wall_clock else np.isnan(ahead)
    if notation.zone in (None, "UTC"):
        return micros, moved & ~(ahead == 0) & (notation.zone is None)
    edges, shifts = _zone_shifts(notation.zone, notation.wall_clock)
    shift = look_up(shifts[None] * 1e6, count_passed(micros, edges.reshape(-1, 1, 1) * 1e6))
    return np.where(moved, micros + shift, micros), False


@cache
def _zone_shifts(zone: str, to_wall_clock: bool) -> tuple[NDArray, NDArray]:
    """Ascending times, and what to add before, between and after them, in seconds. NaN is for a skipped hour."""

    def ahead(seconds: NDArray) -> NDArray:
        local = pd.DatetimeIndex(seconds.astype("datetime64[s]"), tz="UTC").tz_convert(zone).tz_localize(None)
        return local.to_numpy().astype("datetime64[s]").astype(np.int64) - seconds

    first, last = np.array(_ZONE_YEARS, "datetime64[s]").astype(np.int64)
    days = np.arange(first, last, DAY)
    changed = np.flatnonzero(np.diff(ahead(days)))
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        same = ahead(middle) == ahead(before)
        before, after = np.where(same, middle, before), np.where(same, after, middle)
    old, new, start = ahead(before), ahead(after), ahead(days[:1])
    if to_wall_clock:
        return np.r_[first, after, last], np.r_[np.nan, start, new, np.nan]
    edges, shifts = np.c_[after + old, after + np.maximum(old, new)], np.c_[new * np.nan, -new]
    return np.r_[first, edges.ravel(), last], np.r_[np.nan, -start, shifts.ravel(), np.nan]
