"""Which notation a file's columns are in, from the settings, the delimiter and the cells' own evidence."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, replace

import pyarrow as pa

from diwift_dist.config.data import DataSettings
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.notation import Notation, evidence, noted
from diwift_dist.tables.text import as_array, is_text

Evidence = dict[str, set[str]]

_UNKNOWN = Notation(None, None, None)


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
    found: Evidence, delimiter: str | None, data: DataSettings, columns: Mapping[str, Column]
) -> dict[str, Notation]:
    """Here the evidence may come from cells that the model does not read. So it may settle a spelling that has no
    usual reading, and may have one refused, but never replaces one reading with the other."""
    notations = {}
    for name, shown in _shown(found, _UNKNOWN).items():
        trained, usual = columns[name].notation, _customary(delimiter)
        if trained.comma == "decimal":
            usual = trained if delimiter == ";" else replace(usual, comma=None)
        usual = replace(usual, first=trained.first)
        mixed = noted(found[name], Notation("decimal", "decimal", "day"))  # None where the column contradicts itself
        readings = [
            None if sound is None or (expected and seen and expected != seen) else expected or seen
            for expected, seen, sound in zip(astuple(usual), astuple(shown), astuple(mixed), strict=True)
        ]
        notations[name] = _as_told(Notation(*readings), data)
    return notations


def _customary(delimiter: str | None) -> Notation:
    """Semicolons are the delimiter where commas are decimal marks, but not only there."""
    return _UNKNOWN if delimiter == ";" else Notation("decimal", "thousands" if delimiter == "," else None)


def _shown(found: Evidence, otherwise: Notation) -> dict[str, Notation]:
    """A column's own cells count first, then those of the other columns where they agree."""
    everywhere = set().union(*found.values())
    for rivals in ({".", ","}, {"day", "month"}):
        if rivals <= everywhere:
            everywhere -= rivals
    return {name: noted(own, noted(everywhere, otherwise)) for name, own in found.items()}


def _as_told(notation: Notation, data: DataSettings) -> Notation:
    return noted({told for told in (data.decimal, data.date_order) if told}, notation)
