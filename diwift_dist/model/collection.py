"""Fetching many rows' cells on demand, with one call for each round and set of columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diwift_dist.errors import FetchError, InputError
from diwift_dist.model.model import Model
from diwift_dist.tables.frames import as_frame
from diwift_dist.tables.rows import Masks
from diwift_dist.tables.text import locate, names_of, quoted

Positions = NDArray[np.int64]
FetchRows = Callable[[pd.Index, list[str]], Any]


@dataclass(frozen=True)
class PartialTable:
    """What `collect` had when a fetch failed. A frame alone cannot tell a missing cell from one not fetched yet.

    frame: every column of the model, and any others that were given. fetched: bool, for the model's columns.
    """

    frame: pd.DataFrame
    fetched: pd.DataFrame


class Collection:
    """One call of `collect`. `names` are the encoder's columns as the user spells them."""

    def __init__(self, model: Model, names: Sequence[str], given: pd.DataFrame | PartialTable) -> None:
        self.model, self.names = model, list(names)
        self.frame = given.frame if isinstance(given, PartialTable) else given
        if not self.frame.index.is_unique:
            label = self.frame.index[self.frame.index.duplicated()][0]
            raise InputError(f"collect tells fetch which rows it wants by X's index, which repeats {quoted([label])}")
        self.places = self._locate(self.frame)
        self.has_value = np.zeros((len(self.frame), len(self.names)), bool)
        self.has_value[:, list(self.places)] = True
        if isinstance(given, PartialTable):
            self.has_value = given.fetched.to_numpy(bool, copy=True)
        self.pieces: dict[int, list[pd.Series]] = {}  # by column: what was fetched, indexed by position
        encoded = model.encoder.encode(self.frame, needed=())
        self.given, self.cells = encoded, encoded.cells
        self.usable = self.has_value & ~encoded.bad

    def run(self, fetch: FetchRows) -> pd.DataFrame:
        rows = np.arange(len(self.frame))
        while len(rows):
            required = np.zeros_like(self.has_value)
            for known, members in _by_pattern(self.usable[rows] & self.model.selector.routing, rows):
                required[members] = self.model.selector.required(self.cells[members], set(known))
            self.given.refuse_bad(required)
            lacking = required & ~self.has_value
            rows = np.flatnonzero(lacking.any(1))
            for columns, members in _by_pattern(lacking[rows], rows):
                self._fetch(fetch, members, columns)
        return self._assembled()

    def _locate(self, frame: pd.DataFrame) -> dict[int, int]:
        """The place in `frame` of each of the model's columns that it has."""
        places = locate(self.model.encoder.names, names_of(frame))
        return {column: places[name] for column, name in enumerate(self.model.encoder.names) if name in places}

    def _fetch(self, fetch: FetchRows, rows: Positions, columns: list[int]) -> None:
        index, names = self.frame.index[rows], [self.names[column] for column in columns]
        asked = f"{quoted(names, 20)} for {len(rows):,} row{'s' * (len(rows) > 1)}"
        try:
            answer = fetch(index, list(names))
        except Exception as error:
            raise FetchError(f"Fetching {asked} failed: {error!r}", names, self._so_far()) from error
        if not hasattr(answer, "columns"):
            message = f"fetch was asked for {asked}, and returned {type(answer).__name__} instead of a frame"
            raise FetchError(message, names, self._so_far())
        frame = as_frame(answer)
        order = _row_order(frame, index, labelled=isinstance(answer, pd.DataFrame))
        if order is None:
            message = f"fetch was asked for {asked}, and returned other rows; index them by the labels that it is given"
            raise FetchError(message, names, self._so_far())
        places, found = self._locate(frame), order >= 0
        returned = [column for column in columns if column in places]
        self._keep(frame.iloc[order[found], [places[column] for column in returned]], rows[found], returned)
        if absent := [self.names[column] for column in columns if column not in places]:
            message = f"fetch was asked for {asked}, and did not return {quoted(absent, 20)}"
            raise FetchError(message, absent, self._so_far())
        if not found.all():
            message = f"fetch was asked for {asked}, and left out the rows {quoted(index[~found])}"
            raise FetchError(f"{message}; give missing cells where there is no record", names, self._so_far())

    def _keep(self, frame: pd.DataFrame, rows: Positions, columns: list[int]) -> None:
        """Record the cells that can be read, and refuse the others."""
        encoded = self.model.encoder.encode(frame, needed=())
        readable, block = ~encoded.bad[:, columns], (rows[:, None], columns)
        self.cells[block] = encoded.cells[:, columns]
        self.has_value[block] = self.usable[block] = readable
        for place, column in enumerate(columns):
            self.pieces.setdefault(column, []).append(frame.iloc[:, place].set_axis(rows)[readable[:, place]])
        try:
            encoded.refuse_bad(
                place=lambda row: f"The fetched row {quoted([self.frame.index[rows[row]]])}", python=True
            )
        except InputError as error:
            names = [self.names[column] for column in compress(columns, ~np.logical_and.reduce(readable))]
            raise FetchError(str(error), names, self._so_far()) from None

    def _so_far(self) -> PartialTable:
        return PartialTable(self._assembled(), pd.DataFrame(self.has_value.copy(), self.frame.index, self.names))

    def _assembled(self) -> pd.DataFrame:
        """The given frame, then the model's other columns. A cell that was not fetched is missing."""
        positions = pd.RangeIndex(len(self.frame))
        labels, series = list(self.frame.columns), [column.set_axis(positions) for _, column in self.frame.items()]
        for column, name in enumerate(self.names):
            pieces = self.pieces.get(column, [])
            if column not in self.places:
                labels.append(name)
                series.append(_joined(pieces, positions))
            elif pieces:
                earlier = series[self.places[column]].drop(np.concatenate([piece.index for piece in pieces]))
                series[self.places[column]] = _joined([earlier, *pieces], positions)
        return pd.concat(series, axis=1).set_axis(labels, axis=1).set_axis(self.frame.index)


def _by_pattern(marks: Masks, rows: Positions) -> Iterator[tuple[list[int], Positions]]:
    """Each distinct set of marked columns, with the rows that have it."""
    packed = np.ascontiguousarray(np.packbits(marks, axis=1))
    _, first, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    members = np.split(rows[np.argsort(pattern, kind="stable")], np.bincount(pattern).cumsum()[:-1])
    yield from zip((np.flatnonzero(marks[row]).tolist() for row in first), members, strict=False)


def _row_order(frame: pd.DataFrame, index: pd.Index, labelled: bool) -> Positions | None:
    """Where `frame` has each row of `index`, or -1; None if that cannot be told. Without labels, order is all."""
    if not labelled:
        return np.arange(len(index)) if len(frame) == len(index) else None
    if not frame.index.is_unique:
        return None
    order = frame.index.get_indexer(index)
    # Rows that were not asked for, beside a gap, suggest that the labels are only row numbers.
    return None if (order < 0).any() and (order >= 0).sum() < len(frame) else order


def _joined(pieces: list[pd.Series], positions: pd.RangeIndex) -> pd.Series:
    """Whole numbers and truth values take a nullable type where there are gaps, since floats would alter them."""
    pieces = [piece for piece in pieces if piece.notna().any()]
    if not pieces:
        return pd.Series(np.nan, positions)
    mixed = len({piece.dtype for piece in pieces}) > 1
    joined = pd.concat([piece.astype(object) for piece in pieces] if mixed else pieces)
    if len(joined) < len(positions) and joined.dtype.kind in "iub":
        joined = joined.convert_dtypes()
    return joined.reindex(positions)
