"""An encoded, split table, and the views of it that a fit takes: bounded samples, rates for an exposure, and folds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from diwift_dist.config import Settings
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import BootstrapSource, DerivedSource, Rows, RowSource, sample, scan

_PROBE_ROWS = 10_000
_PROBE_CELLS = 1_000_000
_SCORED_CELLS = 2_000_000


class FileRows(TypedDict):
    """Which row ids an input file holds."""

    name: str
    first_row: int
    rows: int


class Fingerprint(TypedDict):
    """Of a file's or a folder's content."""

    sha256: str
    bytes: int


Fingerprints = dict[str, Fingerprint | list[Fingerprint]]  # "tables", and any of "valid", "test" and "names"


class LogFacts(TypedDict):
    """Of a table in which some cells were not fetched. The counts are over all its splits."""

    rows: int
    explored: int
    unfetched: dict[str, int]  # by column, the rows that lack it
    never_fetched: list[str]  # the columns that next to no training row has, and so no model may read


class DatasetFacts(TypedDict, total=False):
    """Where a dataset's rows came from."""

    target: str | None
    split: str  # "given", "time", "group", "id" or "stratified"
    split_reason: str  # which split was chosen and why, in a sentence
    grouped_by: list[str]  # the columns that keep rows together, where the ingest found them itself
    rows: dict[str, int]  # by split
    files: list[FileRows]
    log: LogFacts
    seen_until: float  # if split by time: the latest time outside the test split
    test_from: float  # and the earliest in it
    fingerprints: Fingerprints  # in a run folder
    ingest_key: str  # and the key of its stage there


@dataclass(frozen=True)
class Dataset:
    encoder: Encoder
    train: RowSource
    valid: RowSource
    test: RowSource | None
    key: str  # changes whenever the encoder or the rows do; stage keys build on it
    notices: tuple[str, ...] = ()
    segment_names: tuple[str, ...] = ()  # what the codes in `Rows.segments` stand for
    facts: DatasetFacts = field(default_factory=DatasetFacts)


def probe_rows(source: RowSource, columns: int, seed: int) -> Rows:
    """The held-out rows on which masks are compared."""
    return uniform_rows(source, min(_PROBE_ROWS, _PROBE_CELLS // columns), seed)


def scored_rows(source: RowSource, columns: int, seed: int) -> Rows:
    """Weighted rows on which accuracy is measured."""
    return sample(source, _SCORED_CELLS // columns, seed)


def out_of_bag_rows(bag: BootstrapSource, columns: int) -> Rows:
    """Rows that were never drawn, with their own weights."""
    pairs = zip(scan(bag.source), scan(bag), strict=True)
    return _at_least(_SCORED_CELLS // columns, (rows.take(drawn.weights == 0) for rows, drawn in pairs))


def uniform_rows(source: RowSource, count: int, seed: int) -> Rows:
    """Up to `count` rows. Unlike `sample`, it does not favour rare classes."""
    rows = _at_least(count, scan(source))
    return rows.take(np.random.default_rng(derive_seed(seed, "probe")).permutation(len(rows))[:count])


def _at_least(count: int, shards: Iterator[Rows]) -> Rows:
    """As many shards as it takes to reach `count` rows."""
    parts: list[Rows] = []
    for rows in shards:
        parts.append(rows)
        if sum(map(len, parts)) >= count:
            break
    return Rows.concatenate(parts)


def as_rates(rows: Rows, encoder: Encoder) -> Rows:
    """Each row as one mean exposure, weighted by its own. Rows with no exposure, or that are rates, stay as they are.

    For the Tweedie family that is the same likelihood as an offset, so no stage of a fit needs to know of exposures.
    With its cell at one, nothing can be learned from the column, and a prediction stays in exact proportion to it.
    """
    if (at := encoder.exposure) is None or rows.exposures is not None:
        return rows
    assert rows.targets is not None
    cells, exposures = rows.cells.copy(), rows.cells[:, at].copy()
    cells[:, at] = 1
    return replace(
        rows, cells=cells, weights=rows.weights * exposures, targets=rows.targets / exposures, exposures=exposures
    )


@dataclass(frozen=True)
class _Rates(DerivedSource):
    encoder: Encoder

    def shard(self, index: int) -> Rows:
        return as_rates(self.source.shard(index), self.encoder)


def per_exposure(data: Dataset, settings: Settings) -> tuple[Dataset, Settings]:
    """The table as rates, and the settings with the exposure among the columns that every row reads."""
    if (at := data.encoder.exposure) is None:
        return data, settings
    train, valid = _Rates(data.train, data.encoder), _Rates(data.valid, data.encoder)
    test = None if data.test is None else _Rates(data.test, data.encoder)
    always = tuple(dict.fromkeys((*settings.selection.always, data.encoder.names[at])))
    return replace(data, train=train, valid=valid, test=test), settings.updated({"selection.always": always})


@dataclass(frozen=True)
class Fold:
    """A model trains on `train`, and is judged on `held_out`."""

    train: Rows
    held_out: Rows


def fold_numbers(
    strata: NDArray, count: int, seed: int, groups: NDArray | None = None, periods: NDArray | None = None
) -> NDArray[np.intp]:
    """[rows]: each row's fold. Each fold holds its share of every stratum or, given periods, one span of time.

    The rows of a group, or else of a period, share a fold, if there are enough groups or periods to go round.
    """
    together = (one for one in (groups, periods) if one is not None and len(np.unique(one)) >= count)
    _, first, unit = np.unique(next(together, np.arange(len(strata))), return_index=True, return_inverse=True)
    ties = np.random.default_rng(seed).random(len(first))
    if periods is None:
        return np.argsort(np.lexsort((ties, strata[first])))[unit] % count
    times = np.bincount(unit, periods) / np.bincount(unit)
    return np.argsort(np.lexsort((ties, times)))[unit] * count // len(first)


def folds_of(rows: Rows, count: int, seed: int, always_training: Rows | None = None) -> list[Fold]:
    """Each of `rows` is held out once. There are fewer folds than asked for only where there are fewer rows."""
    numbers = fold_numbers(rows.strata, count, seed, rows.groups, rows.periods)
    others = [] if always_training is None else [always_training]
    return [
        Fold(Rows.concatenate([*others, rows.take(numbers != number)]), rows.take(numbers == number))
        for number in np.unique(numbers)
    ]
