"""What the ingest does to one part of a table. Each of these is a job for an executor."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.tables.dataset import LogFacts
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.logged import LogCounts
from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.segments import Segments
from diwift_dist.tables.ingest.splits import SPLITS, TEST, TRAIN, UNUSED, Roles, Splits
from diwift_dist.tables.ingest.splitter import Splitter, splits_of
from diwift_dist.tables.ingest.targets import (
    Fault,
    NumberTarget,
    Target,
    TargetSample,
    has_weights,
    is_weightless,
    read_exposures,
    read_weights,
)
from diwift_dist.tables.ingest.text_scores import OutOfFold
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.kinds.inference import varies
from diwift_dist.tables.limits import SAMPLE_ROWS, sample_rows
from diwift_dist.tables.log_columns import LOG_COLUMNS, chances
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Rows
from diwift_dist.tables.schema.conventions import Evidence, gather_evidence
from diwift_dist.tables.schema.parsing import Values
from diwift_dist.tables.schema.target import count_spellings, group_spellings, refuse_many_classes
from diwift_dist.tables.text import as_array, is_text

Notations = Sequence[dict[str, Notation]]  # for each source, by column

_SKETCH_VALUES = 2048  # of each part


@dataclass(frozen=True)
class Survey:
    rows: NDArray[np.int64]  # [splits]: the usable rows in each given split
    weightless: int  # the rows of weight zero
    spellings: list[Counter[str]]  # in classification, the labels in each given split
    evidence: Evidence


def survey(roles: Roles, part: Part) -> Survey:
    """Count the rows and the labels, and collect the signs of how numbers and dates are written."""
    data, block = roles.data, part.stored.read()
    splits = splits_of(block, part, data)
    used, spellings = splits != UNUSED, []
    unparsed = {data.id_column, data.group_column, *data.categorical, *data.text, *LOG_COLUMNS}
    if data.task == "classification":
        target = as_array(block.table[data.target])
        spellings = [count_spellings(target.filter(splits == split)) for split in range(len(SPLITS))]
        refuse_many_classes(group_spellings(sum(spellings, Counter())), roles.about_target)
        unparsed.add(data.target)
    parsed = [field.name for field in block.table.schema if is_text(field.type) and field.name not in unparsed]
    evidence = gather_evidence(block.table.select(parsed).filter(used), set(parsed)) if parsed else {}
    weightless = int(is_weightless(block, data.weight_column).sum())
    return Survey(np.bincount(splits[used], minlength=len(SPLITS)), weightless, spellings, evidence)


def sketch(roles: Roles, read: Callable[[Block, int, NDArray[np.bool_]], Values], part: Part) -> tuple[Values, Values]:
    """Evenly spaced ranks of a quantity over a part's training rows, and the number of rows that each stands for."""
    block = part.stored.read(roles.deciding)
    train = splits_of(block, part, roles.data) == TRAIN
    values = np.sort(read(block, part.source, train)[train])
    kept = values[:: max(1, len(values) // _SKETCH_VALUES)]
    return kept, np.full(len(kept), len(values) / max(len(kept), 1))


def out_of_range(roles: Roles, target: NumberTarget, notations: Notations, part: Part) -> tuple[Fault, Fault]:
    """A part's targets that the loss refuses, and its exposures that are not above zero."""
    name = roles.data.exposure_column
    block = part.stored.read(None if name else roles.deciding)
    used = splits_of(block, part, roles.data) != UNUSED
    refused = target.loss.refused(target.values(block, part.source, used))
    exposed = read_exposures(block, name, notations[part.source], used) > 0
    return Fault.of(block, target.name, used & refused), Fault.of(block, str(name), used & ~exposed)


def count_strata(roles: Roles, target: Target, part: Part) -> NDArray[np.int64]:
    """A part's training rows in each stratum, before any is held out."""
    block = part.stored.read(roles.deciding)
    train = splits_of(block, part, roles.data) == TRAIN
    return np.bincount(target.strata(target.values(block, part.source, train)[train]), minlength=target.n_strata)


@dataclass(frozen=True)
class Sample:
    """Some of a part's training rows, to fit the encoder on, and totals over the whole part."""

    table: pa.Table
    ids: NDArray[np.int64]
    values: NDArray  # of those rows' target
    targets: TargetSample  # a sample of its own, since a wide table's has few rows
    varying: set[str]  # the columns that are not constant, if the sample leaves rows out
    counts: NDArray[np.int64]  # [splits, strata]
    weighted: tuple[float, int]  # the total of the weight column, and the rows that it is over
    times: tuple[float, float]  # the latest outside the test split, and the earliest in it
    log: LogCounts


def sample(roles: Roles, splitter: Splitter, notations: Notations, train_rows: float, part: Part) -> Sample:
    """train_rows: about how many the whole table has."""
    block, target = part.stored.read(), splitter.target
    values, splits = splitter.assign(block, part)
    used, train = splits != UNUSED, splits == TRAIN
    counts = [np.bincount(target.strata(values[splits == split]), minlength=target.n_strata) for split in range(3)]
    rng, wanted = np.random.default_rng(part.seed(splitter.seed, "sample")), sample_rows(len(roles.features))
    if part.whole:
        chosen = np.sort(rng.permutation(np.flatnonzero(train))[:wanted])
    else:
        chosen = np.flatnonzero(train & (rng.random(part.rows) < wanted / train_rows))
    for_target = train & (rng.random(part.rows) < SAMPLE_ROWS / train_rows)
    varying = set()
    if len(chosen) < train.sum():
        columns = zip(block.table.column_names, block.table.columns, strict=True)
        varying = {name for name, column in columns if varies(as_array(column).filter(train))}
    weights = _weights(block, roles.data.weight_column, notations[part.source], used)
    return Sample(
        block.table.take(chosen),
        part.ids[chosen],
        values[chosen],
        TargetSample(
            values[for_target],
            np.ones(for_target.sum()) if weights is None else weights[for_target],
            read_exposures(block, roles.data.exposure_column, notations[part.source], used)[for_target],
        ),
        varying,
        np.array(counts),
        (0.0, 0) if weights is None else (float(weights[used].sum()), int(used.sum())),
        _time_bounds(splitter, block, part, splits),
        LogCounts.of(block, splits),
    )


def _weights(block: Block, name: str | None, notations: dict[str, Notation], used: NDArray[np.bool_]) -> Values | None:
    if name is None or not has_weights(block, name):
        return None
    return read_weights(block, name, notations.get(name, Notation()), used)


def _time_bounds(splitter: Splitter, block: Block, part: Part, splits: Splits) -> tuple[float, float]:
    if splitter.data.time_column is None or splitter.time_column is None or part.split != TRAIN:
        return -np.inf, np.inf
    used = splits != UNUSED
    times, is_test = splitter.time_column.times(block, part.source, used), splits == TEST
    return times[used & ~is_test].max(initial=-np.inf), times[is_test].min(initial=np.inf)


@dataclass(frozen=True)
class RowEncoder:
    """All that it takes to turn a part into encoded rows."""

    splitter: Splitter
    encoder: Encoder
    segments: Segments | None
    notations: Notations
    mean_weight: float
    log: LogFacts | None = None
    texts: tuple[OutOfFold, ...] = ()

    def __call__(self, part: Part) -> tuple[Rows, Splits]:
        """The part's usable rows, and the split of each."""
        block, notations = part.stored.read(), self.notations[part.source]
        values, splits = self.splitter.assign(block, part)
        used = splits != UNUSED
        encoded = self.encoder.encode(block.table, notations=notations)
        encoded.refuse_bad(used[:, None], block.place, python=not self.splitter.data.tables)
        segments = None
        if self.segments:
            name = self.segments.column.name
            segments = self.segments.codes(as_array(block.table[name]), notations.get(name, Notation()))
        weights = _weights(block, self.splitter.data.weight_column, notations, used)
        weights = np.ones(part.rows) if weights is None else np.where(used, weights, 0) / self.mean_weight
        groups, periods = self.splitter.groups(block, part), self.splitter.periods(block, part, used)
        rows = Rows(
            encoded.cells, values, weights.astype(np.float32), part.ids, segments, groups=groups, periods=periods
        )
        rows = replace(rows, explored=chances(block.table).astype(np.float32)) if self.log else rows
        for text in self.texts:
            text.rescore(self.encoder.columns[text.at], rows, splits == TRAIN, block.table)
        return self.splitter.target.labelled(rows if used.all() else rows.take(used), self.encoder), splits[used]
