"""Split a table that is read block by block."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.ingest.splits import TEST, TRAIN, UNUSED, VALID, Splits, by_hash, by_name, deal, fifths
from diwift_dist.tables.ingest.spool import Spooled
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.inference import kind_of
from diwift_dist.tables.schema.parsing import Values, parse_dates, parse_numbers, why_unreadable
from diwift_dist.tables.schema.target import label_codes
from diwift_dist.tables.text import as_array, as_text, distinct, flags, quoted

_TIMES_KEPT = 2048  # of each block


def labelled(block: Block, data: DataSettings) -> NDArray[np.bool_]:
    text, index = distinct(as_array(block.table[data.target]))
    return flags(text.is_valid())[index]


def given_splits(block: Block, split: int, data: DataSettings) -> Splits:
    """What the file and the split column say; UNUSED for a row without a label."""
    used = labelled(block, data)
    if split != TRAIN or data.split_column is None:
        return np.where(used, split, UNUSED).astype(np.int8)
    splits = by_name(as_array(block.table[data.split_column]))
    _refuse(block, data.split_column, used & (splits == UNUSED), "is not train, valid or test")
    return np.where(used, splits, UNUSED).astype(np.int8)


def _refuse(block: Block, name: str, faulty: NDArray[np.bool_], cause: str | None = None, kind: str = "number") -> None:
    if faulty.any():
        row = int(faulty.argmax())
        value = as_text(as_array(block.table[name][row : row + 1]))[0].as_py() or ""
        raise InputError(
            f"{block.place(row)}, column {name!r}: {quoted([value])} {cause or why_unreadable(value, kind)}"
        )


@dataclass(frozen=True)
class Clock:
    """How to read the time column."""

    name: str
    kind: str
    notations: tuple[Notation, ...]  # for each input file

    @classmethod
    def of(cls, name: str, first: Block, notations: tuple[Notation, ...]) -> "Clock":
        kind = kind_of(as_array(first.table[name]))
        if kind == "category":
            example = quoted(distinct(as_array(first.table[name]))[0].drop_null()[:3].to_pylist())
            raise InputError(
                f"The time column {name!r} must hold dates or numbers, but it holds {example or 'nothing'}"
            )
        return cls(name, kind, notations)

    def times(self, block: Block, source: int, rows: NDArray[np.bool_]) -> Values:
        parse = parse_dates if self.kind == "date" else parse_numbers
        times, bad = parse(as_array(block.table[self.name]), self.notations[source])
        _refuse(block, self.name, rows & (bad | np.isinf(times)), kind=self.kind)
        _refuse(block, self.name, rows & np.isnan(times), "is missing, and a split by time needs every row's time")
        return times[rows]


def sketch_times(clock: Clock, data: DataSettings, spooled: Spooled) -> tuple[Values, float]:
    """Evenly spaced ranks of a block's times, and the number of rows that each stands for."""
    block = spooled.read()
    times = np.sort(clock.times(block, spooled.source, given_splits(block, TRAIN, data) == TRAIN))
    kept = times[:: max(1, len(times) // _TIMES_KEPT)]
    return kept, len(times) / max(len(kept), 1)


def time_cuts(sketches: list[tuple[Values, float]], wanted: list[int]) -> dict[int, float]:
    """The time from which each wanted split starts. Each gets a fifth of the rows, and equal times stay together."""
    times = np.concatenate([times for times, _ in sketches])
    weights = np.concatenate([np.full(len(times), weight) for times, weight in sketches])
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
    classes: NDArray
    wanted: list[int]  # the splits that were not given, to be taken from the training rows
    dealt: NDArray[np.int64]  # for each block, the training rows of each class before it
    clock: Clock | None
    cuts: dict[int, float]

    @property
    def method(self) -> str:
        if not self.wanted:
            return "given"
        return (
            "time"
            if self.clock
            else "group"
            if self.data.group_column
            else "id"
            if self.data.id_column
            else "stratified"
        )

    def assign(self, block: Block, spooled: Spooled) -> tuple[NDArray[np.int64], Splits]:
        """Each row's label and split."""
        data, turns = self.data, fifths(self.wanted)
        labels = label_codes(as_array(block.table[data.target]), self.classes)
        splits = given_splits(block, spooled.split, data)
        free = splits == TRAIN
        if not self.wanted or not free.any():
            return labels, splits
        if self.clock:
            times = self.clock.times(block, spooled.source, free)
            later = [times >= self.cuts.get(split, np.inf) for split in (TEST, VALID)]
            splits[free] = np.select(later, [TEST, VALID], TRAIN)
        elif data.group_column:
            groups = by_hash(as_array(block.table[data.group_column]), turns, "" if data.id_column else f"{self.seed}/")
            splits[free] = np.where(groups == UNUSED, TRAIN, groups)[free]
        elif data.id_column:
            hashed = by_hash(as_array(block.table[data.id_column]), turns, "")
            _refuse(
                block, data.id_column, free & (hashed == UNUSED), "is missing, and a split by id needs every row's id"
            )
            splits[free] = hashed[free]
        else:
            dealt = self.dealt[spooled.index].copy()
            splits[free] = deal(labels[free], turns, dealt, derive_seed(self.seed, "split", spooled.index))
        return labels, splits
