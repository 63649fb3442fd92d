"""From users' files to a dataset in shuffled Parquet shards, and a preview in seconds of how they will be read."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Fingerprints
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.fingerprint import Stamp, Watch, fingerprint_table
from diwift_dist.tables.ingest.plan import Plan, make_plan
from diwift_dist.tables.ingest.sequence import fit_encoder
from diwift_dist.tables.ingest.shards import open_dataset
from diwift_dist.tables.ingest.shortlist import WIDE_COLUMNS
from diwift_dist.tables.ingest.splits import DROPPED, IS_TARGET, SPLITS, TRAIN, UNUSED
from diwift_dist.tables.ingest.splitter import given_splits
from diwift_dist.tables.ingest.targets import NumberTarget, read_weights
from diwift_dist.tables.ingest.write import write_dataset
from diwift_dist.tables.io.reader import names_file
from diwift_dist.tables.io.sql import Sources
from diwift_dist.tables.kinds.column import Hints
from diwift_dist.tables.log_columns import without_unfetched
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells
from diwift_dist.tables.schema import target as labelling
from diwift_dist.tables.schema.conventions import Evidence, gather_evidence, training_notations
from diwift_dist.tables.text import as_array

_SMALL_BYTES = 32 << 20
_SMALL_CELLS = 8_000_000
_BLOCKS_TO_FIND_CLASSES = 32


@dataclass(frozen=True)
class Preview:
    plan: Plan
    encoder: Encoder
    cells: Cells  # of some training rows
    notices: list[str]
    counts: dict[str, list[int]]  # each split's rows by stratum, if the whole table was read
    targets: NDArray[np.float64] | None = None  # in regression, of the rows in `cells`
    split_reason: str = "The split is chosen when the whole table is read."


def preview(plan: Plan, seed: int = 0) -> Preview:
    """A small table is ingested in earnest, into a temporary folder. A large one is judged by its first block."""
    with _quiet():
        if plan.data.target is None or not _is_small(plan):
            return _from_first_block(plan)
        with tempfile.TemporaryDirectory(prefix="diwift-") as folder:
            write_dataset(plan, seed, Location.of(folder), SerialExecutor())
            dataset = open_dataset(Location.of(folder))
            sources = zip(SPLITS, (dataset.train, dataset.valid, dataset.test), strict=True)
            counts = {split: source.stratum_counts.tolist() for split, source in sources if source is not None}
            rows = dataset.train.shard(0)
            reason = dataset.facts["split_reason"]
            notices = [notice for notice in dataset.notices if notice != reason]
            return Preview(plan, dataset.encoder, rows.cells, notices, counts, rows.targets, reason)


def _is_small(plan: Plan) -> bool:
    """By its cells too, since a small compressed file can hold any number."""
    if sum(Stamp.of(source.file.location).size for source in plan.inputs) > _SMALL_BYTES:
        return False
    rows = (len(block.lines) for source in plan.inputs for block in source.file.blocks({"": 0}))
    return all(total * max(len(plan.first.names), 8) <= _SMALL_CELLS for total in accumulate(rows))


@contextmanager
def _quiet() -> Iterator[None]:
    """The real read says the same things again."""
    logger = logging.getLogger("diwift_dist.tables")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _from_first_block(plan: Plan) -> Preview:
    data = plan.data
    blocks = ((source, block) for source in plan.inputs for block in source.file.blocks(source.columns))
    source, block = next(blocks, (plan.inputs[0], None))
    if block is None:
        raise InputError(f"{data.tables[0]} has no rows")
    used, targets = np.ones(len(block.lines), bool), None
    if data.target is not None:
        used = given_splits(block, source.split, data) != UNUSED
        if data.task == "regression":
            evidence = gather_evidence(block.table.filter(used), {*plan.roles.features, data.target})
            notation = _any_notations(evidence, plan).get(data.target, Notation())
            targets = NumberTarget(data.target, (notation,)).values(block, 0, used)[used]
        else:
            _check_labels(plan)
    if data.weight_column is not None:
        read_weights(block, data.weight_column, labelling.ANY_READING, used)
    rows = np.flatnonzero(used) if used.any() else np.arange(len(used))
    table, notices = without_unfetched(block.table.take(rows), plan.roles.features), list(plan.first.notices)
    found = gather_evidence(table, set(plan.roles.features) - {*data.text})
    encoder = fit_encoder(plan.roles, [table], rows, Hints(notations=_any_notations(found, plan)), notices)
    encoded = encoder.encode(block.table, notations={})
    counted = np.array([column.exposure for column in encoder.columns])  # the ingest says how many are refused
    encoded.refuse_bad(used[:, None] & ~counted, block.place)
    return Preview(plan, encoder, encoded.cells[rows], notices, {}, targets)


def _any_notations(found: Evidence, plan: Plan) -> dict[str, Notation]:
    """Later rows may yet settle a spelling with two readings, so none is refused here."""
    return {
        name: replace(
            notation,
            point=notation.point or "decimal",
            comma=notation.comma or "decimal",
            first=notation.first or "day",
        )
        for name, notation in training_notations(found, plan.first.delimiter, plan.data).items()
    }


def _check_labels(plan: Plan) -> None:
    """Reads on only until it has met two classes, or leaves the question to the ingest."""
    target = str(plan.data.target)
    spellings: Counter[str] = Counter()
    groups: list[list[str]] = []
    sources = (source for source in plan.inputs if source.split == TRAIN)
    blocks = (block for source in sources for block in source.file.blocks({target: source.columns[target]}))
    for count, block in enumerate(blocks):
        if count == _BLOCKS_TO_FIND_CLASSES:
            return
        spellings += labelling.count_spellings(as_array(block.table[target]))
        if len(groups := labelling.group_spellings(spellings)) > 1:
            break
    labelling.check_classes(groups, plan.roles.about_target)


__all__ = ["check_input", "fingerprint", "ingest", "open_dataset", "shaping_settings", "watch"]


def fingerprint(data: DataSettings, executor: Executor | None = None) -> Fingerprints:
    """The content of every input file, by the part that it plays."""
    return {
        "tables": [fingerprint_table(path, executor) for path in Sources.of(data).tables],
        **{part: fingerprint_table(path, executor) for part, path in _other_inputs(data).items()},
    }


def watch(data: DataSettings) -> Watch:
    return Watch([*Sources.of(data).tables, *_other_inputs(data).values()])


def _other_inputs(data: DataSettings) -> dict[str, str | Location]:
    sources = Sources.of(data)
    others = {"valid": sources.valid, "test": sources.test, "names": names_file(data)}
    return {part: path for part, path in others.items() if path}


def shaping_settings(data: DataSettings) -> DataSettings:
    """The settings as far as they shape the dataset, to which an audit column is a dropped one."""
    roles = _plan(data).roles
    dropped = tuple(name for name, why in roles.set_aside.items() if why == DROPPED)
    protected = data.protected if len(roles.features) > WIDE_COLUMNS else ()
    return roles.data.model_copy(update={"drop": dropped, "audit_columns": (), "protected": protected})


def check_input(data: DataSettings, seed: int = 0) -> tuple[list[str], dict[str, str]]:
    """Raise what `ingest` would, as far as that can be told quickly.

    Returns the columns that a model may read, and for each of the others why it may not.
    """
    found = preview(_plan(data), seed)
    # A column that is constant in a large table's first rows may vary later.
    names = found.encoder.names if found.counts else found.plan.roles.features
    return names, {name: why for name, why in found.encoder.set_aside.items() if name not in names} | {
        str(found.plan.data.target): IS_TARGET
    }


def ingest(data: DataSettings, seed: int, folder: Location, executor: Executor) -> None:
    """Write the shards and, last, the manifest. The result does not depend on the executor."""
    write_dataset(_plan(data), seed, folder, executor)


def _plan(data: DataSettings) -> Plan:
    plan = make_plan(data)
    if data.target is None:
        raise InputError("Name the column to predict with --target")
    return plan
