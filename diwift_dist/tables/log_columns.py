"""The two columns that make a table a log: which cells of each row were never fetched, and whether it was explored.

`diwift_unfetched` holds a JSON list of column names, as text. `diwift_explored` holds the chance that an explored row
had of being one. Where they are absent or empty, the row is whole. After an outage there is a third,
`diwift_unavailable`, which lists in the same way what each row was decided without, in the order of failing.
"""

import ast
import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.tables.rows import Masks
from diwift_dist.tables.text import MISSING, Table, as_text, clean_name, column_at, locate, quoted

UNFETCHED, EXPLORED, UNAVAILABLE = "diwift_unfetched", "diwift_explored", "diwift_unavailable"
LOG_COLUMNS = {
    UNFETCHED: "it lists the cells that were not fetched",
    EXPLORED: "it marks the explored rows",
    UNAVAILABLE: "it lists the vendors that were down",
}


def log_columns(names: Iterable[object]) -> dict[str, int]:
    """The position of each of them that is there, in any case, as a database may change that."""
    return {key: at for at, name in enumerate(names) if (key := str(name).strip().lower()) in LOG_COLUMNS}


def _places(table: Table) -> dict[str, int]:
    return log_columns(table.column_names if isinstance(table, pa.Table) else table.columns.tolist())


def listing(names: Sequence[str]) -> str:
    """A cell of `diwift_unfetched`. It is ASCII, so no file's encoding can change a name."""
    return json.dumps(list(names)) if names else ""


def listed(value: object, column: str = UNFETCHED) -> tuple[str, ...]:
    """The names in a cell of `diwift_unfetched`, which may also be a list."""
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(clean_name, value))
    return () if pd.isna(value) is True else _parsed(str(value).strip(), column)


@lru_cache(1024)
def _parsed(text: str, column: str) -> tuple[str, ...]:
    if text.lower() in MISSING:
        return ()
    # pandas writes a list to CSV as Python spells it. NumPy's spelling has no commas, and would read as one name.
    for parse in (json.loads, ast.literal_eval)[: 1 if "' '" in text or "'\n" in text else 2]:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(names := parse(text), list):
                return tuple(map(clean_name, names))
    raise InputError(f'{column} must hold a list of columns such as ["score", "income"], not {quoted([text])}')


@dataclass(frozen=True)
class Unfetched:
    """A table's `diwift_unfetched`: the different lists, and for each row the index of its own."""

    lists: list[tuple[str, ...]]
    index: NDArray[np.integer]

    @classmethod
    def of(cls, table: Table) -> "Unfetched | None":
        """None where the table has no such column."""
        if (at := _places(table).get(UNFETCHED)) is None:
            return None
        column = table.column(at) if isinstance(table, pa.Table) else table.iloc[:, at]
        if isinstance(column, pd.Series) or pa.types.is_nested(column.type):
            cells = column.tolist() if isinstance(column, pd.Series) else column.to_pylist()
            found: dict[tuple[str, ...], int] = {}
            known = {cell: listed(cell) for cell in {cell for cell in cells if isinstance(cell, str)}}
            lists = (known[cell] if isinstance(cell, str) else listed(cell) for cell in cells)
            index = np.array([found.setdefault(names, len(found)) for names in lists], np.intp)
            return cls(list(found), index)
        encoded = as_text(column_at(table, at)).dictionary_encode(null_encoding="encode")
        return cls([listed(text) for text in encoded.dictionary.to_pylist()], encoded.indices.to_numpy())

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.lists for name in names))

    def masks(self, columns: Sequence[str]) -> Masks:
        """[rows, columns]. Names are matched as a header's are, and any others are passed over."""
        places, by_list = locate(self.names, columns), np.zeros((len(self.lists), len(columns)), bool)
        for marks, names in zip(by_list, self.lists, strict=True):
            marks[[places[name] for name in names if name in places]] = True
        return by_list[self.index]


def blanked(array: pa.Array, rows: Masks) -> pa.Array:
    """With null in the marked rows, whatever was written there."""
    return array.take(pa.array(np.arange(len(array)), mask=rows)) if rows.any() else array


def without_unfetched(table: pa.Table, columns: Collection[str]) -> pa.Table:
    """With null in each cell of these columns that was not fetched."""
    if (unfetched := Unfetched.of(table)) is None:
        return table
    marks = unfetched.masks(names := table.column_names)
    for at in np.flatnonzero(marks.any(axis=0)).tolist():
        if names[at] in columns:
            table = table.set_column(at, names[at], blanked(column_at(table, at), marks[:, at]))
    return table


def chances(table: Table) -> NDArray[np.float64]:
    """[rows]: `diwift_explored`, with zero for a row that was not explored."""
    if (at := _places(table).get(EXPLORED)) is None:
        return np.zeros(len(table))
    encoded = as_text(column_at(table, at)).dictionary_encode(null_encoding="encode")
    return np.array(list(map(chance_in, encoded.dictionary.to_pylist())), np.float64)[encoded.indices.to_numpy()]


def as_logged(frame: pd.DataFrame) -> dict[str, NDArray]:
    """Those of the two columns that a frame has, as `collect` writes them."""
    found: dict[str, NDArray] = {}
    if (unfetched := Unfetched.of(frame)) is not None:
        found[UNFETCHED] = np.array(list(map(listing, unfetched.lists)), object)[unfetched.index]
    if (at := log_columns(frame.columns).get(EXPLORED)) is not None:
        found[EXPLORED] = frame.iloc[:, at].to_numpy()
    return found


def chance_in(value: object) -> float:
    """Of one cell of `diwift_explored`."""
    if pd.isna(value) is True or (text := str(value).strip()).lower() in MISSING:
        return 0.0
    with suppress(ValueError):
        if 0 <= (chance := float(text.replace(",", "."))) <= 1:
            return chance
    raise InputError(f"{EXPLORED} must be empty or hold a chance from 0 to 1, not {quoted([text])}")
