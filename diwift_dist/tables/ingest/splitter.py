"""Split a table that is read part by part, keeping together the rows that belong together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.ingest.parts import Part, refuse_cells
from diwift_dist.tables.ingest.splits import (
    TEST,
    TRAIN,
    UNUSED,
    VALID,
    Splits,
    by_hash,
    by_name,
    split_pattern,
    stratified_assign,
)
from diwift_dist.tables.ingest.targets import Target, has_target, is_weightless
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.kinds import KINDS, ColumnKind
from diwift_dist.tables.kinds.inference import kind_of
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import Values
from diwift_dist.tables.text import as_array, distinct, flags, is_number, keys_of, quoted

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


_PERIODS = 50  # so that a fifth of the rows has ten


def given_splits(block: Block, split: int, data: DataSettings) -> Splits:
    """What the source and the split column say; UNUSED for a row without a target or of weight zero."""
    used = has_target(block, data) & ~is_weightless(block, data.weight_column)
    if split != TRAIN or data.split_column is None:
        return np.where(used, split, UNUSED).astype(np.int8)
    splits = by_name(as_array(block.table[data.split_column]))
    refuse_cells(block, data.split_column, used & (splits == UNUSED), "is not train, valid or test")
    return np.where(used, splits, UNUSED).astype(np.int8)


def splits_of(block: Block, part: Part, data: DataSettings) -> Splits:
    """The given splits of a part's rows, with UNUSED for its copies too."""
    splits = given_splits(block, part.split, data)
    return splits if part.copies is None else np.where(part.copies, UNUSED, splits).astype(np.int8)


@dataclass(frozen=True)
class TimeColumn:
    """How to read the time column."""

    name: str
    kind: ColumnKind
    notations: tuple[Notation, ...]  # for each source
    required: bool = True  # or else a row without a time trains

    @classmethod
    def of(cls, name: str, first: Block, notations: tuple[Notation, ...]) -> "TimeColumn":
        kind = kind_of(as_array(first.table[name]), notations[0])
        if not KINDS[kind].ordered:
            example = quoted(distinct(as_array(first.table[name]))[0].drop_null()[:3].to_pylist())
            raise InputError(
                f"The time column {name!r} must hold dates or numbers, but it holds {example or 'nothing'}"
            )
        return cls(name, kind, notations)

    def read(self, array: pa.Array, source: int) -> Values:
        """NaN where a cell is not a time."""
        times, bad = KINDS[self.kind].parse(array, self.notations[source])
        return np.where(bad | np.isinf(times), np.nan, times)

    def times(self, block: Block, source: int, rows: NDArray[np.bool_]) -> Values:
        if not self.required:
            return self.read(as_array(block.table[self.name]), source)
        times, bad = KINDS[self.kind].parse(as_array(block.table[self.name]), self.notations[source])
        refuse_cells(block, self.name, rows & (bad | np.isinf(times)), kind=self.kind)
        refuse_cells(block, self.name, rows & np.isnan(times), "is missing, and a split by time needs every row's time")
        return times


def time_cuts(times: Values, weights: Values, wanted: list[int]) -> dict[int, float]:
    """The time from which each wanted split starts. Each gets a fifth of the rows, and equal times stay together."""
    moments, index = np.unique(times, return_inverse=True)
    if len(moments) <= len(wanted):
        raise InputError(f"The time column has {len(moments)} different values, too few to split the rows by")
    rows = np.bincount(index, weights)
    earlier = (np.cumsum(rows) - rows) / rows.sum()
    cuts, end = {}, len(moments)
    for rank, split in enumerate(sorted(wanted, reverse=True), 1):
        room = len(wanted) - rank + 1  # each earlier split keeps at least one moment
        end = room + int(np.abs(earlier[room:end] - (1 - rank / 5)).argmin())
        cuts[split] = float(moments[end])
    return cuts


@dataclass(frozen=True)
class Splitter:
    data: DataSettings
    seed: int
    target: Target
    wanted: list[int]  # the splits that were not given, to be taken from the training rows
    earlier: NDArray[np.int64] | None = None  # if stratified, [parts, strata]: the training rows before each part
    time_column: TimeColumn | None = None
    cuts: dict[int, float] = field(default_factory=dict)  # the time at which each wanted split starts
    period_starts: Values | None = None
    grouping: Grouping | None = None
    deal: Deal | None = None  # without one, groups are split by their hash

    def by_time(self, column: TimeColumn, times: Values, weights: Values) -> "Splitter":
        """From some times, and the rows that each stands for."""
        starts = np.quantile(times, np.arange(1, _PERIODS) / _PERIODS, weights=weights, method="inverted_cdf")
        return replace(self, time_column=column, cuts=time_cuts(times, weights, self.wanted), period_starts=starts)

    @property
    def method(self) -> str:
        data = self.data
        methods = {
            "given": not self.wanted,
            "time": data.time_column or self.cuts,
            "group": self.grouping,
            "id": data.id_column,
        }
        return next((method for method, chosen in methods.items() if chosen), "stratified")

    def assign(self, block: Block, part: Part) -> tuple[NDArray, Splits]:
        """Each row's target value and split."""
        data, pattern = self.data, split_pattern(self.wanted)
        splits = splits_of(block, part, data)
        values = self.target.values(block, part.source, splits != UNUSED)
        free = splits == TRAIN
        if not self.wanted or not free.any():
            return values, splits
        if self.grouping and self.deal:
            splits[free] = self.deal(self.grouping.keys(block.table, part)[free])
        elif self.time_column:
            times = self.time_column.times(block, part.source, free)[free]
            later = [times >= self.cuts.get(split, np.inf) for split in (TEST, VALID)]
            splits[free] = np.select(later, [TEST, VALID], TRAIN)
        elif data.group_column:
            salt = "" if data.id_column else f"{self.seed}/"
            groups = by_hash(as_array(block.table[data.group_column]), pattern, salt)
            splits[free] = np.where(groups == UNUSED, TRAIN, groups)[free]
        elif self.grouping:
            keys, alone = self.grouping.shared_keys(block.table)
            if data.id_column:  # a row that is alone goes by its own id
                own = by_hash(as_array(block.table[data.id_column]), pattern, "")
                splits[free] = np.where(alone, np.maximum(own, TRAIN), hashed_splits(keys, self.wanted, 0))[free]
            else:
                seed = derive_seed(self.seed, "groups")
                splits[free] = hashed_splits(self.grouping.keys(block.table, part), self.wanted, seed)[free]
        elif data.id_column:
            hashed = by_hash(as_array(block.table[data.id_column]), pattern, "")
            refuse_cells(
                block, data.id_column, free & (hashed == UNUSED), "is missing, and a split by id needs every row's id"
            )
            splits[free] = hashed[free]
        else:
            assert self.earlier is not None
            strata = self.target.strata(values[free])
            splits[free] = stratified_assign(strata, pattern, self.earlier[part.index], part.seed(self.seed, "split"))
        return values, splits

    def groups(self, block: Block, part: Part) -> NDArray[np.int64] | None:
        """As in `Rows.groups`."""
        return None if self.grouping is None else self.grouping.keys(block.table, part).view(np.int64)

    def periods(self, block: Block, part: Part, used: NDArray[np.bool_]) -> NDArray[np.int32] | None:
        """As in `Rows.periods`. Held-out rows that the user gave have no time, and come last."""
        if self.time_column is None or self.period_starts is None:
            return None
        if part.split != TRAIN:
            return np.full(part.rows, _PERIODS, np.int32)
        times = self.time_column.times(block, part.source, used & (splits_of(block, part, self.data) == TRAIN))
        return np.searchsorted(self.period_starts, np.nan_to_num(times, nan=-np.inf), "right").astype(np.int32)
