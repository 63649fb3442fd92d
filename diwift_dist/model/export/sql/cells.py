"""Numbers and categories from a cell of any SQL type. No cast sees text that has not been checked, so none can fail.

Each reader knows some of the forms that Python knows, and gives those Python's value. Any other is unreadable.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from diwift_dist.model.export.spellings import MISSING_CODE, Spellings, spaces
from diwift_dist.model.export.sql.operations import MOST_BRANCHES
from diwift_dist.model.export.sql.query import LARGEST, Query, Term
from diwift_dist.model.expressions import record
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.kinds import NumberColumn
from diwift_dist.tables.schema.parsing import NO_VALUE, SIGNS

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
