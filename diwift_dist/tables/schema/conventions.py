"""Which notation a file's columns are in, from the settings, the delimiter and the cells' own evidence."""

from collections.abc import Collection, Iterable
from dataclasses import astuple, replace

import pyarrow as pa

from diwift_dist.config.data import DataSettings
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import evidence, noted
from diwift_dist.tables.text import as_array, is_text

Evidence = dict[str, set[str]]

UNSETTLED = Notation(None, None, None)


def gather_evidence(table: pa.Table, names: Collection[str]) -> Evidence:
    columns = zip(table.column_names, table.columns, strict=True)
    return {name: evidence(as_array(column)) for name, column in columns if name in names and is_text(column.type)}


def merge_evidence(parts: Iterable[Evidence]) -> Evidence:
    merged: Evidence = {}
    for part in parts:
        for name, found in part.items():
            merged.setdefault(name, set()).update(found)
    return merged


def training_notations(found: Evidence, delimiter: str | None, data: DataSettings) -> dict[str, Notation]:
    shown = _shown(found, _customary(delimiter))
    return {name: _as_told(notation, data) for name, notation in shown.items()}


def scoring_notations(
    read: Evidence, anywhere: Evidence, delimiter: str | None, data: DataSettings, columns: Iterable[Column]
) -> dict[str, Notation]:
    """Only cells that the model reads may settle a spelling. Where they do not, the usual reading holds, unless a cell
    anywhere speaks against it: then the spelling is refused. So an unread cell never changes a value."""
    columns, signs = list(columns), set[str]().union(*anywhere.values())
    settled = _shown({column.name: read.get(column.name, set()) for column in columns}, UNSETTLED)
    notations = {}
    for column in columns:
        usual = _customary(delimiter)
        if column.notation.comma == "decimal":
            usual = column.notation if delimiter == ";" else replace(usual, comma=None)
        usual = replace(usual, first=column.notation.first)
        readings = zip(astuple(settled[column.name]), astuple(usual), astuple(noted(signs, usual)), strict=True)
        notation = Notation(*(sure or (expected if expected == seen else None) for sure, expected, seen in readings))
        notations[column.name] = _as_told(notation, data)
    return notations


def _customary(delimiter: str | None) -> Notation:
    """Semicolons are the delimiter where commas are decimal marks, but not only there."""
    return UNSETTLED if delimiter == ";" else Notation("decimal", "thousands" if delimiter == "," else None)


def _shown(found: Evidence, otherwise: Notation) -> dict[str, Notation]:
    """A column's own cells count first, then those of the other columns where they agree."""
    everywhere = set().union(*found.values())
    for rivals in ({".", ","}, {"day", "month"}):
        if rivals <= everywhere:
            everywhere -= rivals
    return {name: noted(own, noted(everywhere, otherwise)) for name, own in found.items()}


def _as_told(notation: Notation, data: DataSettings) -> Notation:
    return noted({told for told in (data.decimal, data.date_order) if told}, notation)
