"""The cost table: read from a file, a frame or a mapping, checked, and matched to a model's columns."""

import math
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import SequenceMatcher, get_close_matches
from itertools import combinations, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from diwift_dist.amounts import amount
from diwift_dist.config import Settings
from diwift_dist.config.data import DataSettings
from diwift_dist.config.method import OTHER_COLUMNS, CostRow, SelectionSettings
from diwift_dist.costs.cost_model import NO_GROUP, CostModel
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.frames import as_frame
from diwift_dist.tables.io.files import open_table
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import gather_evidence, training_notations
from diwift_dist.tables.schema.parsing import parse_numbers, units
from diwift_dist.tables.text import as_text, column_at, locate, loose_name, names_of, quoted
from diwift_dist.tables.typed_tables import header_places, is_placeholder, is_spreadsheet_error, spelling_key, tidy

_HEADER = ("column", "cost", "group", "group_cost", "latency_ms")
_AMOUNTS = ("cost", "group_cost")
_NUMBERS = (*_AMOUNTS, "latency_ms")
_PRICE_WORD = re.compile(r"(?i)(?<![a-z])(cost|fee|price|charge)s?(?![a-z])")
_TWO_READINGS = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_DEAREST = 1e18


def read_costs(source: Any) -> tuple[CostRow, ...]:
    """From a path, a frame, a mapping of column to cost, or rows."""
    if isinstance(source, str | os.PathLike):
        rows = tuple(_file_rows(os.fspath(source)))
    elif isinstance(source, tuple) and all(isinstance(row, CostRow) for row in source):
        rows = source
    else:
        if isinstance(source, Mapping | pd.Series):
            source = pd.DataFrame(list(source.items()), columns=_HEADER[:2], dtype=object)
        frame = as_frame(pd.DataFrame(source) if isinstance(source, list) else source)
        table = pa.table([column_at(frame, at) for at in range(frame.shape[1])], names_of(frame))
        rows = tuple(_table_rows(table, None, "The cost table"))
    rows = _with_one_spelling(rows)
    _check(rows)
    return rows


def with_cost_rows(settings: Settings) -> Settings:
    """With a cost file's rows in place of its path, so that workers need not see it, and stage keys follow it."""
    source = settings.selection.costs
    return settings if source is None else settings.updated({"selection.costs": read_costs(source)})


def cost_model(selection: SelectionSettings, encoder: Encoder) -> CostModel:
    """The costs of the encoder's columns; 1 for each cell if none were given. Refuses limits that cannot be kept."""
    if selection.costs is None:
        costs = CostModel.uniform(len(encoder.names))
    else:
        costs = match_costs(read_costs(selection.costs), encoder.names, [*encoder.set_aside, encoder.target or ""])
    least = float(costs.cost(np.isin(encoder.names, selection.always)))
    for name, limit in (("cost_cap", selection.cost_cap), ("max_cost", selection.max_cost)):
        if limit is not None and limit < least:
            raise InputError(
                f"{name} = {amount(limit)} is below the {amount(least)} that every row pays for the columns that are "
                f"always read: {quoted(selection.always)}"
            )
    return costs


def match_costs(rows: Sequence[CostRow], names: Sequence[str], unread: Collection[str] = ()) -> CostModel:
    """`names` are the columns to price. Rows may also name the `unread` ones, which no model reads."""
    listed, every_name = {row.column: row for row in rows}, list(dict.fromkeys([*names, *unread]))
    other = listed.pop(OTHER_COLUMNS, None)
    places = locate(listed, every_name)
    if unknown := [name for name in listed if name not in places]:
        if len(alike := [name for name in listed if loose_name(name) == loose_name(unknown[0])]) > 1:
            raise InputError(f"The costs list one column more than once, as {quoted(alike)}")
        hint = "".join(f"; did you mean {name!r}?" for name in get_close_matches(unknown[0], every_name, n=1))
        raise InputError(f"The costs name {quoted(unknown)}, but the table has no such column{hint}")
    by_place = {place: listed[name] for name, place in places.items()}
    if other is None and (unpriced := [name for place, name in enumerate(names) if place not in by_place]):
        raise InputError(
            f"The costs leave out {quoted(unpriced)}. Give each a row, or add a row named "
            f"{OTHER_COLUMNS!r} for all the columns that are not listed"
        )
    matched = [row for place in range(len(names)) if (row := by_place.get(place, other))]
    fees = {row.group: row.group_cost for row in rows if row.group_cost is not None}
    groups = {name: index for index, name in enumerate(dict.fromkeys(row.group for row in matched if row.group))}
    waits = {row.group: row.latency_ms for row in rows if row.group and row.latency_ms is not None}
    latency = np.array([waits.get(row.group or "", row.latency_ms or 0.0) for row in matched])
    return CostModel(
        np.array([row.cost or 0.0 for row in matched]),
        np.array([groups[row.group] if row.group else NO_GROUP for row in matched], np.int64),
        np.array([fees.get(name, 0.0) for name in groups], np.float64),
        tuple(groups),
        latency if any(row.latency_ms is not None for row in rows) else None,
    )


def _file_rows(path: str) -> Iterator[CostRow]:
    for file in open_table(path, DataSettings(), _HEADER):
        blocks = [block.table for block in file.blocks({name: at for at, name in enumerate(file.names)})]
        if blocks:
            yield from _table_rows(pa.concat_tables(blocks), file.delimiter, f"The cost file {file.location}")


def _table_rows(table: pa.Table, delimiter: str | None, what: str) -> list[CostRow]:
    places = _header_places(table.column_names, what)
    table = pa.table({name: column_at(table, at) for name, at in places.items()})
    texts = {name: list(map(tidy, as_text(column_at(table, at)).to_pylist())) for at, name in enumerate(places)}
    _refuse_other_units(table, [name for name in _AMOUNTS if name in places], what)
    amounts = [name for name in _NUMBERS if name in places]
    notations = training_notations(gather_evidence(table, amounts), delimiter, DataSettings())
    numbers = {
        name: parse_numbers(table[name].combine_chunks(), notations.get(name, Notation()))[0] for name in amounts
    }
    rows = []
    for at, column in enumerate(texts["column"]):
        cells = {name: text for name in places if (text := texts[name][at]) is not None}
        if column is not None:
            rows.append(_row(cells, {name: float(numbers[name][at]) for name in amounts}, what))
        elif cells:
            raise InputError(f"{what} names no column in its row {at + 1}")
    if "group_cost" in places:
        _require_fees(_with_one_spelling(rows))
    return rows


def _header_places(names: Sequence[str], what: str) -> dict[str, int]:
    places = header_places(_HEADER, names, what)
    if "column" not in places or places.keys().isdisjoint(_AMOUNTS):
        raise InputError(f"{what} needs the header 'column' and 'cost', not {quoted(names)}")
    lacking = [name for name in (_AMOUNTS if "group" in places else _AMOUNTS[:1]) if name not in places]
    priced = [name for at, name in enumerate(names) if at not in places.values() and _PRICE_WORD.search(name)]
    if lacking and priced:
        raise InputError(
            f"{what} has the heading {priced[0]!r} but no {lacking[0]!r}. Rename it if it holds those prices, or "
            "else remove it"
        )
    return places


def _refuse_other_units(table: pa.Table, amounts: Sequence[str], what: str) -> None:
    signs = {sign for name in amounts for sign in units(table[name].combine_chunks())} - {"", "%"}
    if len(signs) > 1:
        raise InputError(f"{what} mixes the currencies {quoted(sorted(signs))}; give every price in one")


def _row(cells: Mapping[str, str], numbers: Mapping[str, float], what: str) -> CostRow:
    """`cells` holds the text of those that are not blank, and `numbers` what the amounts were parsed as."""
    column, group = cells["column"], cells.get("group")
    if group is not None and is_spreadsheet_error(group):
        raise InputError(f"{what}: the group of {column!r} is {group!r}, a spreadsheet's error")
    amounts = {}
    for name, number in numbers.items():
        text = cells.get(name)
        if text is None or (name != "cost" and is_placeholder(text)):  # another row must then give the fee
            continue
        if math.isnan(number) and re.search(_TWO_READINGS, text):
            raise InputError(
                f"{what}: the {name} of {column!r} is {text!r}, where the mark may be a decimal one or may set off "
                "thousands. Write it with no mark, or with a fourth decimal"
            )
        if not math.isfinite(number) or "%" in text or text.lower() in ("true", "false"):
            advice = "Give a price, or 0 if free" if name in _AMOUNTS else "Give milliseconds, with no unit"
            raise InputError(f"{what}: the {name} of {column!r} is {text!r}, not a number. {advice}")
        amounts[name] = number
    return CostRow(column=column, group=None if group is None or is_placeholder(group) else group, **amounts)


def _with_one_spelling(rows: Sequence[CostRow]) -> tuple[CostRow, ...]:
    """Each group under its first spelling, whatever the case and spacing of the others."""
    first: dict[str, str] = {}
    return tuple(
        row.model_copy(update={"group": first.setdefault(spelling_key(row.group), row.group)}) if row.group else row
        for row in rows
    )


def _check(rows: Sequence[CostRow]) -> None:
    if not rows:
        raise InputError("The cost table has no rows")
    if repeated := [name for name, count in Counter(row.column for row in rows).items() if count > 1]:
        raise InputError(f"The costs list {quoted(repeated)} more than once")
    fees: dict[str, float] = {}
    for row in rows:
        for name, price in zip(_NUMBERS, (row.cost, row.group_cost, row.latency_ms), strict=True):
            kind = "a cost" if name in _AMOUNTS else "a wait"
            if price is not None and price < 0:
                raise InputError(f"The {name} of {row.column!r} is {amount(price)}; {kind} cannot be negative")
            if price is not None and not price <= _DEAREST:
                raise InputError(
                    f"The {name} of {row.column!r} is {amount(price)}; {kind} is a number up to {amount(_DEAREST)}"
                )
        if row.group is None and row.group_cost:
            raise InputError(f"Column {row.column!r} has a group_cost, but names no group")
        if row.group and row.group_cost is not None and fees.setdefault(row.group, row.group_cost) != row.group_cost:
            raise InputError(
                f"Group {row.group!r} has two fees, {amount(fees[row.group])} and {amount(row.group_cost)}; give one"
            )
    _check_latencies(rows)
    if fees:
        _require_fees(rows)
    for row in rows:
        if row.cost is None and row.group not in fees:
            raise InputError(f"Column {row.column!r} has no cost; write 0 if it is free")
    for one, other in combinations(fees, 2):
        if fees[one] == fees[other] > 0 and _is_slip(one, other):
            raise InputError(
                f"The groups {one!r} and {other!r} have the same fee and nearly the same name. Spell them alike if "
                "they are one group, or else give them clearly different names"
            )


def _check_latencies(rows: Sequence[CostRow]) -> None:
    """A vendor whose latency a failed look-up left blank would otherwise answer at once."""
    waits: dict[str, float] = {}
    for row in rows:
        if row.group and row.latency_ms is not None and waits.setdefault(row.group, row.latency_ms) != row.latency_ms:
            both = f"{amount(waits[row.group])} and {amount(row.latency_ms)}"
            raise InputError(f"Group {row.group!r} has two values of latency_ms, {both}; give one")
    for row in rows:
        if waits and row.group and row.group_cost and row.group not in waits:
            raise InputError(f"Group {row.group!r} has no latency_ms, while others do. Write 0 if it answers at once")


def _require_fees(rows: Sequence[CostRow]) -> None:
    """A mistyped group, or a fee that a failed look-up left blank, would otherwise be free."""
    paid = {row.group for row in rows if row.group and row.group_cost is not None}
    for row in rows:
        if row.group and row.group not in paid:
            hint = "".join(f", or did you mean {name!r}?" for name in get_close_matches(row.group, paid, n=1))
            raise InputError(
                f"Group {row.group!r}, of column {row.column!r}, has no group_cost. Write 0 if it has no fee{hint}"
            )


def _is_slip(one: str, other: str) -> bool:
    """Whether two names differ by a letter or two within a word. "lab 1" and "lab 2", or "panel_a", do not."""
    ours, theirs = (re.findall(r"[^\W\d_]+|\d+", name.casefold()) for name in (one, other))
    pairs = [pair for pair in zip_longest(ours, theirs, fillvalue="") if pair[0] != pair[1]]
    if len(pairs) != 1 or not all(len(word) > 3 and word.isalpha() for word in pairs[0]):
        return False
    word, rival = pairs[0]
    labelled = word[:-1] == rival[:-1]  # as in "bureauA" and "bureauB"
    return not labelled and SequenceMatcher(None, word, rival).ratio() >= 0.8
