"""The cost table: read from a file, a frame or a mapping, checked, and matched to a model's columns."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from diwift_dist.config import Settings
from diwift_dist.config.costs import OTHER_COLUMNS, CostRow
from diwift_dist.config.data import DataSettings
from diwift_dist.config.method import SelectionSettings
from diwift_dist.costs import NO_GROUP, CostModel
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.frames import as_frame
from diwift_dist.tables.io.reader import open_table
from diwift_dist.tables.schema.conventions import gather_evidence, training_notations
from diwift_dist.tables.schema.parsing import parse_numbers
from diwift_dist.tables.text import as_text, clean_name, column_at, locate, names_of, quoted

_HEADER = ("column", "cost", "group", "group_cost")
_AMOUNTS = ("cost", "group_cost")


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
                f"{name} = {limit:g} is below the {least:g} that every row pays for the columns that are always read: "
                f"{quoted(selection.always)}"
            )
    return costs


def match_costs(rows: Sequence[CostRow], names: Sequence[str], unread: Collection[str] = ()) -> CostModel:
    """`names` are the columns to price. Rows may also name the `unread` ones, which no model reads."""
    listed, every_name = {row.column: row for row in rows}, list(dict.fromkeys([*names, *unread]))
    other = listed.pop(OTHER_COLUMNS, None)
    places = locate(listed, every_name)
    if unknown := [name for name in listed if name not in places]:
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
    return CostModel(
        np.array([row.cost or 0.0 for row in matched]),
        np.array([groups[row.group] if row.group else NO_GROUP for row in matched], np.int64),
        np.array([fees.get(name, 0.0) for name in groups], np.float64),
        tuple(groups),
    )


def _file_rows(path: str) -> Iterator[CostRow]:
    for file in open_table(path, DataSettings(), _HEADER):
        blocks = [block.table for block in file.blocks({name: at for at, name in enumerate(file.names)})]
        if blocks:
            yield from _table_rows(pa.concat_tables(blocks), file.delimiter, f"The cost file {file.location}")


def _table_rows(table: pa.Table, delimiter: str | None, what: str) -> Iterator[CostRow]:
    """Further columns, such as notes, are ignored."""
    places = locate(_HEADER, table.column_names)
    if "column" not in places or places.keys().isdisjoint(_AMOUNTS):
        raise InputError(f"{what} needs the header 'column' and 'cost', not {quoted(table.column_names)}")
    table = pa.table({name: column_at(table, at) for name, at in places.items()})
    texts = {name: as_text(column_at(table, at)).to_pylist() for at, name in enumerate(places)}
    values: dict[str, list] = {name: [clean_name(text or "") or None for text in texts[name]] for name in places}
    amounts = [name for name in _AMOUNTS if name in places]
    for name, notation in training_notations(gather_evidence(table, amounts), delimiter, DataSettings()).items():
        numbers, bad = parse_numbers(table[name].combine_chunks(), notation)
        for row in np.flatnonzero(bad | np.isinf(numbers)):
            raise InputError(f"{what}: the {name} of {values['column'][row]!r} is {texts[name][row]!r}, not a number")
        values[name] = [None if np.isnan(number) else number for number in numbers.tolist()]
    for number, cells in enumerate(zip(*values.values(), strict=True), 1):
        if cells[0] is not None:
            yield CostRow(**dict(zip(values, cells, strict=True)))
        elif any(cell is not None for cell in cells):
            raise InputError(f"{what} names no column in its row {number}")


def _check(rows: Sequence[CostRow]) -> None:
    if not rows:
        raise InputError("The cost table has no rows")
    if repeated := [name for name, count in Counter(row.column for row in rows).items() if count > 1]:
        raise InputError(f"The costs list {quoted(repeated)} more than once")
    fees: dict[str, float] = {}
    for row in rows:
        for name, amount in zip(_AMOUNTS, (row.cost, row.group_cost), strict=True):
            if amount is not None and amount < 0:
                raise InputError(f"The {name} of {row.column!r} is {amount:g}; a cost cannot be negative")
        if row.group is None and row.group_cost:
            raise InputError(f"Column {row.column!r} has a group_cost, but names no group")
        if row.group is None and row.cost is None:
            raise InputError(f"Column {row.column!r} has no cost; write 0 if it is free")
        if row.group and row.group_cost is not None and fees.setdefault(row.group, row.group_cost) != row.group_cost:
            raise InputError(f"Group {row.group!r} has two fees, {fees[row.group]:g} and {row.group_cost:g}; give one")
