"""The user's own codes and wording for reasons: read from a file, a frame or a mapping, and matched to columns."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple, TypeAlias

import pandas as pd

from diwift_dist.config.data import DataSettings
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.frames import as_frame
from diwift_dist.tables.io.files import open_table
from diwift_dist.tables.text import Table, as_text, column_at, locate, names_of, quoted
from diwift_dist.tables.typed_tables import header_places, is_placeholder, is_spreadsheet_error, spelling_key

ReasonCodes = dict[str, tuple[str | None, ...]]
"""The fields of a `Wording`, up to the last that is given, by the name of a column or a group."""
Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, object] | None


class Wording(NamedTuple):
    """A reason's code, and its text for an ordinary cell, a missing one, an unseen category and a special value."""

    code: str | None = None
    reason: str | None = None
    if_missing: str | None = None
    if_unseen: str | None = None
    if_special: str | None = None


_HEADER = ("column", *Wording._fields)
_FIELD = re.compile(r"\{+\s*(\w+)\s*\}+")


def read_reason_codes(source: Source) -> ReasonCodes:
    """From a table with `column` and the fields of `Wording`, or a mapping to a text or to such fields."""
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
    if not entries and not isinstance(source, Mapping):
        raise InputError("The table of reason codes has no rows")
    codes: ReasonCodes = {}
    for name, *fields in entries:
        code, text, *_ = wording = _checked(name, fields)
        if not name or not text:
            raise InputError(f"Each reason code needs a column and a reason; {name or text or code!r} lacks one")
        given = wording[: max(at for at, field in enumerate(wording, 1) if field)]
        if codes.setdefault(name, given) != given:
            raise InputError(f"The reason codes list {name!r} twice")
    return codes


def for_model(codes: ReasonCodes, encoder: Encoder, costs: CostModel) -> ReasonCodes:
    """By column. A group of the cost file words each of its columns that has no entry of its own."""
    columns = [*encoder.names, *encoder.set_aside]
    own, groups = locate(codes, columns), {spelling_key(name): at for at, name in enumerate(costs.group_names)}
    grouped = {name: groups[spelling_key(name)] for name in codes if spelling_key(name) in groups}
    for name, group in grouped.items():
        if rivals := [other for other in grouped if grouped[other] == group and codes[other] != codes[name]]:
            raise InputError(f"The reason codes list one group twice, as {name!r} and {rivals[0]!r}")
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


def _entry(name: object, worded: object) -> tuple[str | None, ...]:
    match worded:
        case str():
            return str(name), None, worded
        case Mapping() if worded.keys() <= set(Wording._fields):
            return _entry(name, Wording(**worded))
        case (_, str(), *texts) if len(worded) < len(_HEADER) and all(isinstance(text, str | None) for text in texts):
            return str(name), *(None if field is None else str(field) for field in worded)
    raise InputError(
        f"The reason for {name!r} must be a wording, or a tuple or a mapping of {quoted(Wording._fields)}, "
        f"not {worded!r}"
    )


def _checked(name: str | None, fields: Sequence[str | None]) -> Wording:
    """Without what stands for an empty cell. No spreadsheet's error or mistyped "{value}" may reach a letter."""

    def as_value(found: re.Match[str]) -> str:
        if found[1].casefold() == "value":
            return "{value}"
        raise InputError(f"The reason for {name!r} holds {found[0]}, but only {{value}} is filled in")

    for heading, text in zip(Wording._fields, fields, strict=False):
        if text and is_spreadsheet_error(text):
            raise InputError(f"The {heading} of {name!r} in the reason codes is {text!r}, a spreadsheet's error")
    code, *texts = fields
    return Wording(code, *(_FIELD.sub(as_value, text) if text and not is_placeholder(text) else None for text in texts))


def _entries(table: Table) -> Iterator[tuple[str | None, ...]]:
    """Further columns, such as notes, and empty rows are ignored."""
    places = header_places(_HEADER, names_of(table), "The table of reason codes")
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
