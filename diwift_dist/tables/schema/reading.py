"""New rows under a model's schema: the one path for Python, the command line and the flows.

A cell is first read on its own, as training read its column. Where that leaves a spelling such as 1.234 open, the
cells that the model reads may settle it. Where those contradict a reading, the cell is refused. So no cell changes
another's value, and a cell that is not read has no effect at all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from diwift_dist.config.data import DataSettings
from diwift_dist.tables.encoder import Encoded, Encoder
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.conventions import (
    UNSETTLED,
    Evidence,
    declared,
    evidence,
    merge_evidence,
    resolve_notation,
    shown_notations,
)
from diwift_dist.tables.text import Table, is_text, quoted


class Selecting(Protocol):
    """What reading a table needs to know of a model."""

    @property
    def encoder(self) -> Encoder: ...

    @property
    def needed_columns(self) -> list[str]: ...

    @property
    def routing_columns(self) -> list[str]: ...

    def masks(self, cells: Cells) -> Masks: ...


def read_cells(
    model: Selecting, table: Table, data: DataSettings | None = None, earlier: Evidence | None = None
) -> Encoded:
    """Call `refuse_bad` on the result, with the masks. earlier: the `evidence` of other rows of the same file."""
    encoder, earlier = model.encoder.declared(data), earlier or {}
    alone = encoder.encode(table, model.needed_columns)
    parsed = [column.ordered and not column.scored for column in encoder.columns]
    text = {at: array for at, array in alone.arrays.items() if is_text(array.type) and parsed[at]}
    columns = {at: encoder.columns[at] for at in text}
    signs = {at: evidence(text[at]) | earlier.get(column.name, set()) for at, column in columns.items()}
    if not alone.bad[:, list(text)].any() and all(_agrees(signs[at], columns[at].notation) for at in text):
        return alone

    masks = model.masks(alone.cells)
    routed = ~(alone.bad & masks)[:, np.isin(encoder.names, model.routing_columns)].any(axis=1)
    read = {column.name: evidence(text[at].filter(masks[:, at] & routed)) for at, column in columns.items()}
    found = merge_evidence([earlier, read])
    cells, bad = alone.cells.copy(), alone.bad.copy()
    # A column speaks only for those that training found written as it was.
    shown = {
        point: shown_notations(
            {one.name: found[one.name] for one in columns.values() if one.notation.point == point}, UNSETTLED
        )
        for point in {column.notation.point for column in columns.values()}
    }
    for at, column in columns.items():
        notation = column.written(shown[column.notation.point][column.name])
        settled, still_bad = column.encode(text[at], declared(notation, column.name, data or DataSettings()))
        settled = settled.astype(np.float32)
        # A model that predates `unit` knows too little of its training values to doubt a cell on its own.
        takes = ~still_bad & (bad[:, at] | (column.unit is None))
        contradicted = ~still_bad & ~takes & (settled != cells[:, at]) & ~np.isnan(settled)
        cells[:, at] = np.where(takes, settled, np.where(contradicted, np.nan, cells[:, at]))
        bad[:, at] = (bad[:, at] & ~takes) | contradicted
    return replace(alone, cells=cells, bad=bad, evidence=found)


def _agrees(signs: set[str], notation: Notation) -> bool:
    shown = resolve_notation(signs, notation)
    return shown.point == notation.point and notation.first in (shown.first, None)


def unseen_warning(counts: Mapping[str, int], examples: Mapping[str, Sequence[str]]) -> str:
    """By column: how many cells that were read hold a category that has no level, and some of their values."""
    names = sorted(examples, key=lambda name: -counts[name])[:8]
    each = "; ".join(f"{counts[name]:,} in {name!r}, such as {quoted(examples[name][:3])}" for name in names)
    return f"Cells read whose category training saw rarely or never: {sum(counts.values()):,} ({each})"
