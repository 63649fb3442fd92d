"""What `diwift inspect` says of a table: how each column is read, and how the rows are split."""

import numpy as np
from numpy.typing import NDArray

from diwift_dist.tables.encoder import Column
from diwift_dist.tables.ingest.from_files import Preview
from diwift_dist.tables.rows import is_unfetched
from diwift_dist.tables.text import quoted

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_HOW_TO_CHANGE = (
    "To read a column another way, add --categorical COL, --numeric COL, --date COL, --format COL=FORMAT, "
    "--missing COL=CODE or --drop COL."
)


def describe(found: Preview) -> str:
    plan, encoder = found.plan, found.encoder
    columns = {column.name: _row(column, found.cells[:, at]) for at, column in enumerate(encoder.columns)}
    rows = [("column", "read as", "missing", "values")]
    for name in plan.first.names:
        if name == plan.data.target:
            rows.append((name, "target", "", _target(found)))
        elif name in plan.data.audit_columns:
            rows.append((name, "audit", "", "the report's figures are broken down by it; no model is given it"))
        else:
            rows.append(columns.get(name) or (name, "set aside", "", encoder.set_aside[name]))
    widths = [min(40, max(len(row[at]) for row in rows)) for at in range(3)]
    table = [
        f"{name:<{widths[0]}}  {kind:<{widths[1]}}  {missing:>{widths[2]}}  {values}"
        for name, kind, missing, values in rows
    ]
    parts = ([_opening(found)], table, _splits(found), found.notices, [_HOW_TO_CHANGE])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _opening(found: Preview) -> str:
    file = found.plan.first
    separated = f" separated by {_DELIMITERS[file.delimiter]}" if file.delimiter else ""
    judged = f"{len(found.cells):,} training rows" if found.counts else f"the first {len(found.cells):,} rows"
    return f"{found.plan.data.tables[0]}: {len(file.names):,} columns{separated}. The figures are from {judged}."


def _row(column: Column, cells: NDArray) -> tuple[str, str, str, str]:
    values, gaps = column.summary(cells), np.isnan(cells[~is_unfetched(cells)])
    if is_unfetched(cells).any():
        values += f" ({is_unfetched(cells).mean():.0%} not fetched)"
    if written := column.notation_facts():
        values += f" ({'; '.join(written)})"
    return column.name, column.kind, f"{gaps.mean():.1%}" if gaps.any() else "", values


def _target(found: Preview) -> str:
    if found.targets is None or not len(found.targets):
        return quoted(found.encoder.classes)
    low, middle, high = np.quantile(found.targets, [0, 0.5, 1], method="lower")
    return f"{low:.10g} to {high:.10g}, median {middle:.10g}"


def _splits(found: Preview) -> list[str]:
    if found.plan.data.target is None:
        return ["Add --target COL to see the classes, the splits and any sign of a leak."]
    if found.targets is not None:
        return [found.split_reason, *(f"{split}: {sum(counts):,} rows" for split, counts in found.counts.items())]
    return [found.split_reason] + [
        f"{split}: {sum(counts):,} rows ("
        + ", ".join(f"{count:,} of {str(label)!r}" for label, count in zip(found.encoder.classes, counts, strict=True))
        + ")"
        for split, counts in found.counts.items()
    ]
