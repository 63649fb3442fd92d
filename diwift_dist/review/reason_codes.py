"""The user's own codes and wording for reasons: read from a file, a frame or a mapping, and matched to columns."""

import os
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import TypeAlias

import pandas as pd

from diwift_dist.config.data import DataSettings
from diwift_dist.costs import CostModel
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.frames import as_frame
from diwift_dist.tables.io.reader import open_table
from diwift_dist.tables.text import Table, as_text, column_at, locate, names_of, quoted

ReasonCodes = dict[str, tuple[str | None, str]]
"""A code and a wording, by the name of a column or a group. Columns with the same pair give one reason."""
Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, str | tuple[str, str]] | None

_HEADER = ("column", "code", "reason")


def read_reason_codes(source: Source) -> ReasonCodes:
    """From a table with the columns `column`, `reason` and perhaps `code`, or a mapping to a wording or a pair."""
    if source is None:
        return {}
    if isinstance(source, str | os.PathLike):
        entries = [
            entry
            for file in open_table(os.fspath(source), DataSettings(), _HEADER)
            for block in file.blocks({name: at for at, name in enumerate(file.names)})
            for entry in _entries(block.table)
        ]
    elif isinstance(source, Mapping):
        entries = [_entry(name, worded) for name, worded in source.items()]
    else:
        entries = list(_entries(as_frame(source)))
    codes: ReasonCodes = {}
    for name, code, text in entries:
        if not name or not text:
            raise InputError(f"Each reason code needs a column and a reason; {name or text or code!r} lacks one")
        if codes.setdefault(name, (code, text)) != (code, text):
            raise InputError(f"The reason codes list {name!r} twice")
    return codes


def for_model(codes: ReasonCodes, encoder: Encoder, costs: CostModel) -> ReasonCodes:
    """By column. A group of the cost file words each of its columns that has no entry of its own."""
    columns = [*encoder.names, *encoder.set_aside]
    own, grouped = locate(codes, columns), locate(codes, list(costs.group_names))
    if unknown := [name for name in codes if name not in own and name not in grouped]:
        close = get_close_matches(unknown[0], [*columns, *costs.group_names], n=1)
        hint = "".join(f"; did you mean {name!r}?" for name in close)
        raise InputError(f"The reason codes name {quoted(unknown)}, but there is no such column or group{hint}")
    matched = {
        column: codes[name]
        for name, group in grouped.items()
        for column, member in zip(encoder.names, costs.members[group], strict=True)
        if member
    }
    return matched | {columns[at]: codes[name] for name, at in own.items()}


def _entry(name: object, worded: object) -> tuple[str, str | None, str | None]:
    match worded:
        case str():
            return str(name), None, worded
        case (code, str() as text):
            return str(name), None if code is None else str(code), text
    raise InputError(f"The reason for {name!r} must be a wording, or a pair of a code and a wording, not {worded!r}")


def _entries(table: Table) -> Iterator[tuple[str | None, ...]]:
    """Further columns, such as notes, and empty rows are ignored."""
    places = locate(_HEADER, names_of(table))
    if not {"column", "reason"} <= places.keys():
        raise InputError(
            f"The reason codes need the header 'column', 'code' and 'reason', not {quoted(names_of(table))}"
        )
    texts = [
        as_text(column_at(table, places[name])).to_pylist() if name in places else [None] * len(table)
        for name in _HEADER
    ]
    for row in zip(*texts, strict=True):
        if any(entry := tuple((text or "").strip() or None for text in row)):
            yield entry
