"""Rows that belong together: the key that they share in any part of a table, and the split that each group gets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.splits import TEST, TRAIN, VALID, Splits, split_pattern, stratified_assign
from diwift_dist.tables.text import as_array, distinct, flags, is_number, keys_of

Hashes = NDArray[np.uint64]

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(table: pa.Table, names: Sequence[str]) -> Hashes:
    """Equal for rows that are equal in these columns."""
    hashes = np.zeros(len(table), np.uint64)
    for name in names:
        array = as_array(table[name])
        if is_number(array.type):
            numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            hashes = hashes * _MIXER + pd.util.hash_array(np.nan_to_num(numbers, nan=np.inf) + 0.0)
        elif not pa.types.is_nested(array.type):
            hashes = hashes * _MIXER + _value_hashes(array)[0]
    return hashes


def _value_hashes(array: pa.Array) -> tuple[Hashes, NDArray[np.bool_]]:
    """Each cell's hash, whatever its type or case, and whether it is missing."""
    text, index = distinct(array)
    keys = keys_of(text).fill_null("").to_numpy(zero_copy_only=False)
    return pd.util.hash_array(keys, categorize=False)[index], flags(text.is_null())[index]


@dataclass(frozen=True)
class Grouping:
    """Rows that agree in `columns` are one group. A row without a value, or with a placeholder, is a group alone."""

    columns: tuple[str, ...]
    placeholders: tuple[int, ...] = ()  # keys that too many rows have for them to be one entity's

    def shared_keys(self, table: pa.Table) -> tuple[Hashes, NDArray[np.bool_]]:
        """Each row's key, and whether the row is alone in spite of it."""
        if not set(self.columns) <= set(table.column_names):  # as held-out rows may lack them
            return np.zeros(len(table), np.uint64), np.ones(len(table), bool)
        if len(self.columns) == 1:
            keys, missing = _value_hashes(as_array(table[self.columns[0]]))
        else:
            keys, missing = row_hashes(table, self.columns), np.zeros(len(table), bool)
        return keys, missing | np.isin(keys, np.array(self.placeholders, np.uint64))

    def keys(self, table: pa.Table, part: Part) -> Hashes:
        keys, alone = self.shared_keys(table)
        return np.where(alone, pd.util.hash_array(part.ids + (part.source << 44)), keys)


@dataclass(frozen=True)
class Deal:
    """The split of every group of a table. keys: sorted."""

    keys: Hashes
    splits: Splits

    @classmethod
    def stratified(cls, keys: Hashes, strata: NDArray[np.int64], wanted: Sequence[int], seed: int) -> "Deal":
        """From each row's key and stratum. A group counts for its rarest stratum, which so reaches every split."""
        rarest_first = np.argsort(np.bincount(strata)[strata], kind="stable")
        groups, first = np.unique(keys[rarest_first], return_index=True)
        strata = strata[rarest_first][first]
        counts = np.bincount(strata)
        # Strata of one or two groups take their turns one after another, or they would all train.
        earlier = np.where(counts < 3, np.cumsum(counts * (counts < 3)) - counts, 0)
        return cls(groups, stratified_assign(strata, split_pattern(wanted), earlier, seed))

    @classmethod
    def by_time(cls, keys: Hashes, times: NDArray[np.float64], wanted: Sequence[int]) -> "Deal":
        """Groups in the order of their mean time, with the last fifth of the rows for the test."""
        groups = pd.Series(times).groupby(keys).agg(["mean", "size"])
        order = np.argsort(groups["mean"].fillna(-np.inf).to_numpy(), kind="stable")
        sizes, splits = groups["size"].to_numpy()[order], np.full(len(groups), TRAIN, np.int8)
        fifths_left = np.ceil(5 * (1 - (np.cumsum(sizes) - sizes / 2) / len(keys)))
        for fifth, split in enumerate((split for split in (TEST, VALID) if split in wanted), 1):
            splits[order[fifths_left == fifth]] = split
        return cls(groups.index.to_numpy(), splits)

    def __call__(self, keys: Hashes) -> Splits:
        return self.splits[np.searchsorted(self.keys, keys)]


def hashed_splits(keys: Hashes, wanted: Sequence[int], seed: int) -> Splits:
    """Each group's split from its key alone."""
    pattern = split_pattern(wanted)
    return pattern[pd.util.hash_array(keys + np.uint64(seed)) % np.uint64(len(pattern))]
