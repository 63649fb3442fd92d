"""A sample of a table's rows before they are split."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.executor import Executor
from diwift_dist.tables.ingest.grouping import Hashes
from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.splits import TRAIN, Roles, may_split
from diwift_dist.tables.ingest.splitter import splits_of
from diwift_dist.tables.text import as_array, stack

_ROWS = 50_000
_COLUMNS = 120
_PARTS = 32


@dataclass(frozen=True)
class Glance:
    """Rows that are free to train, in the table's order.

    columns: the features, or an even choice of them in a wide table, and the dropped columns that may split the rows.
    labels: the target's cells. ids, sources: each row's place in the table, and its file.
    share: what part of the table's rows these are.
    """

    columns: dict[str, pa.Array]
    labels: pa.Array
    ids: NDArray[np.int64]
    sources: NDArray[np.int64]
    share: float

    @classmethod
    def of(cls, roles: Roles, parts: Sequence[Part], executor: Executor) -> "Glance":
        """It takes no seed, so that every run on one table chooses the same kind of split."""
        free = [part for part in parts if part.split == TRAIN]
        chosen = free[:: -(-len(free) // _PARTS)]
        some = roles.features[:: max(1, -(-len(roles.features) // _COLUMNS))]
        telling = [name for name in roles.features if may_split(name)][:_COLUMNS]
        names = list(dict.fromkeys([*some, *telling, *roles.dropped_keys]))
        looked_at = sum(part.rows for part in chosen)
        share = min(1.0, _ROWS / max(looked_at, 1))
        tables, ids = zip(*executor.map(partial(_some_rows, roles, names, share), chosen), strict=True)
        everywhere = set.intersection(*(set(table.column_names) for table in tables))
        columns = {name: stack([table[name] for table in tables]) for name in names if name in everywhere}
        return cls(
            {name: array for name, array in columns.items() if not pa.types.is_nested(array.type)},
            stack([table[roles.data.target] for table in tables]),
            np.concatenate(ids),
            np.repeat([part.source for part in chosen], list(map(len, ids))),
            share * looked_at / max(sum(part.rows for part in free), 1),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def codes(self) -> dict[str, NDArray[np.int64]]:
        """By column, a number from zero for each different cell."""
        return {name: codes_of(array) for name, array in self.columns.items()}

    def keys(self, names: Sequence[str]) -> Hashes:
        """Equal where rows agree in these columns. The key of some columns is the sum of each one's."""
        keys = np.zeros(len(self), np.uint64)
        for name in names:
            keys += self._hashes[name]
        return keys

    @cached_property
    def _hashes(self) -> dict[str, Hashes]:
        return {name: pd.util.hash_array(codes + (at << 32)) for at, (name, codes) in enumerate(self.codes.items())}


def _some_rows(roles: Roles, names: list[str], share: float, part: Part) -> tuple[pa.Table, NDArray[np.int64]]:
    block = part.stored.read()
    drawn = np.random.default_rng(part.index).random(part.rows) < share
    rows = np.flatnonzero(drawn & (splits_of(block, part, roles.data) == TRAIN))
    present = set(block.table.column_names)
    table = block.table.select([name for name in (*names, roles.data.target) if name in present])
    return table.take(rows), part.ids[rows]


def codes_of(values: pa.Array) -> NDArray[np.int64]:
    array = as_array(values)
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.int64)
    return array.dictionary_encode(null_encoding="encode").indices.to_numpy().astype(np.int64)


def group_sizes(keys: NDArray) -> NDArray[np.int64]:
    """[rows]. How many rows have each row's key."""
    index = pd.factorize(keys)[0]
    return np.bincount(index)[index]
