"""What an estimator's review methods take and give: labelled rows, and frames of suspect cells and of reasons."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from diwift_dist.errors import InputError
from diwift_dist.model import Explanation, Model
from diwift_dist.model.suspect_cells import SuspectCells
from diwift_dist.review.reasons import Reasons
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks, MemorySource, Rows
from diwift_dist.tables.schema.parsing import parse_numbers
from diwift_dist.tables.text import as_array
from diwift_dist.tasks import Multiclass, Regression


def labelled_rows(model: Model, cells: Cells, y: Any, weights: Any = None) -> MemorySource:
    """Rows with no target or no weight are left out. Ids are positions in `cells`."""
    values = np.asarray(y).ravel()
    weights = np.ones(len(cells)) if weights is None else parse_numbers(as_array(np.asarray(weights)), Notation())[0]
    if not len(values) == len(weights) == len(cells):
        raise InputError(f"X has {len(cells):,} rows, but y has {len(values):,} and the weights {len(weights):,}")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("Every weight must be a number of at least 0")
    ids = np.flatnonzero(~pd.isna(values) & (weights > 0))
    if not len(ids):
        raise InputError("No row has both a target and a weight above 0")
    values = np.where(pd.isna(values), values[ids[0]], values)  # so that an error numbers its row as X does
    labels, kept = model.encoder.encode_labels(values)[ids], (weights[ids] / weights[ids].mean()).astype(np.float32)
    if not isinstance(model.task, Regression):
        return MemorySource(Rows(cells[ids], labels, kept, ids), len(model.encoder.classes))
    targets = parse_numbers(as_array(values), Notation(comma="thousands"))[0][ids]
    return MemorySource(Rows(cells[ids], labels, kept, ids, bins=np.zeros_like(ids), targets=targets), 1)


def flags_frame(suspect: SuspectCells, names: Sequence[str], index: pd.Index) -> pd.DataFrame:
    """`names` are the model's columns, as the user spells them."""
    listed = {kind: _listed(marked, names) for kind, marked in suspect.marked.items()}
    return pd.DataFrame(listed, index, dtype=object).assign(referred=suspect.stopped)


def reasons_frame(
    model: Model, reasons: Reasons, explanation: Explanation, adverse: int, values: pd.DataFrame, names: Sequence[str]
) -> pd.DataFrame:
    """`values` holds the rows as they were given, in the model's columns."""
    if isinstance(model.task, Multiclass):
        towards = model.encoder.classes[explanation.predictions.argmax(axis=1)[reasons.rows]]
    else:
        sides = np.array(["low", "high"]) if isinstance(model.task, Regression) else model.encoder.classes
        towards = sides[np.full(len(reasons.rows), adverse)]
    given = np.empty(len(reasons.rows), object)
    for at in np.unique(reasons.columns).tolist():
        here = reasons.columns == at
        given[here] = values.iloc[reasons.rows[here], at].to_numpy(object)
    columns = {
        "rank": reasons.ranks,
        "code": np.array(reasons.codes, object),
        "reason": np.array(reasons.texts, object),
        "column": np.array(names, object)[reasons.columns],
        "value": given,
        "share": reasons.shares,
        "towards": towards,
    }
    return pd.DataFrame(columns, values.index[reasons.rows])


def _listed(marked: Masks, names: Sequence[str]) -> list[list[str]]:
    found: list[list[str]] = [[] for _ in range(len(marked))]
    for row, at in np.argwhere(marked).tolist():
        found[row].append(names[at])
    return found
