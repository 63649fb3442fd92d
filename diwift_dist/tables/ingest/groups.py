"""The group that each row is in, by each audit column.

They are read from the input when a report is made, and are no part of a dataset. So naming another retrains nothing.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.ingest.plan import make_plan
from diwift_dist.tables.ingest.segments import Segments
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import gather_evidence, training_notations
from diwift_dist.tables.text import as_array, stack


@dataclass(frozen=True)
class Groups:
    """A column's commonest values or, where it holds many numbers or dates, its fifths. A group may have no rows."""

    names: list[str]
    codes: NDArray[np.int32]  # [rows]: positions in `names`


def groups_of(
    name: str, values: ArrayLike | pa.Array, data: DataSettings | None = None, delimiter: str | None = ","
) -> Groups:
    """From a column's values, one for each row."""
    array = as_array(values if isinstance(values, pd.Series | pa.Array | pa.ChunkedArray) else np.asarray(values))
    found = gather_evidence(pa.table({name: array}), {name})
    notation = training_notations(found, delimiter, data or DataSettings()).get(name, Notation())
    segments = Segments.fit(name, array, notation)
    return Groups(segments.names, segments.codes(array, notation))


def read_groups(data: DataSettings, ids: NDArray[np.int64]) -> dict[str, Groups]:
    """For the rows with these `Rows.ids`, in any order. Only their values are held."""
    if not data.audit_columns:
        return {}
    plan = make_plan(data)
    wanted, index = np.unique(ids, return_inverse=True)
    tables, first = [], 0
    for block in (block for source in plan.inputs for block in source.file.blocks(source.audited)):
        start, end = np.searchsorted(wanted, [first, first + len(block.lines)])
        tables.append(block.table.take(wanted[start:end] - first))
        first += len(block.lines)
    if sum(map(len, tables)) < len(wanted):
        raise InputError(f"{data.tables[0]} has fewer rows than when it was read for training; run again")
    return {
        name: groups_of(name, stack([table[name] for table in tables]).take(index), plan.data, plan.first.delimiter)
        for name in plan.data.audit_columns
    }
