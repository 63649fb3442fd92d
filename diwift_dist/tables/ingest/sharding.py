"""The order of the ingest's passes. No process holds more than a few blocks of the table."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.storage import Location
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest import passes
from diwift_dist.tables.ingest.audit import audit
from diwift_dist.tables.ingest.manifest import FORMAT_VERSION, MANIFEST, dataset_of
from diwift_dist.tables.ingest.plan import Plan
from diwift_dist.tables.ingest.segments import Segments
from diwift_dist.tables.ingest.splits import SPLITS, TEST, TRAIN, VALID, check_counts
from diwift_dist.tables.ingest.splitter import Clock, Splitter, sketch_times, time_cuts
from diwift_dist.tables.ingest.spool import Spooled
from diwift_dist.tables.limits import block_rows, sample_rows
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema import target as labelling
from diwift_dist.tables.schema.conventions import merge_evidence, training_notations
from diwift_dist.tables.schema.inference import Hints, infer_schema
from diwift_dist.tables.text import as_array, is_text, stack

logger = logging.getLogger(__name__)

_BLOCKS_WORTH_SPREADING = 3

Notations = list[dict[str, Notation]]


def write_dataset(plan: Plan, seed: int, folder: Location, executor: Executor) -> None:
    scratch = folder / "scratch"
    try:
        _write(plan, seed, folder, scratch, executor)
    finally:
        with suppress(OSError):
            scratch.remove()


def _write(plan: Plan, seed: int, folder: Location, scratch: Location, executor: Executor) -> None:
    blocks = _spool(plan, scratch)
    if len(blocks) <= _BLOCKS_WORTH_SPREADING:
        executor = SerialExecutor()
    notices = list(dict.fromkeys(notice for source in plan.inputs for notice in source.file.notices))

    surveys = executor.map(partial(passes.survey, plan.data, plan.about_target), blocks)
    notations = _notations(plan, blocks, surveys)
    classes = _classes(plan, blocks, surveys, notices)
    splitter = _splitter(plan, seed, classes, blocks, surveys, notations, executor)

    given = sum(survey.labels[TRAIN].total() for survey in surveys)
    share = sample_rows(len(plan.features)) / max(1.0, given * (1 - len(splitter.wanted) / 5))
    samples = executor.map(partial(passes.sample, splitter, share), blocks)
    counts = np.sum([sample.counts for sample in samples], axis=0)
    notices += check_counts(counts, classes, plan.about_target, (TRAIN, VALID, TEST))
    encoder, segments = _fit(plan, classes, samples, notations[0], notices)
    facts = _facts(plan, splitter, blocks, samples, counts)
    del samples

    bucket_rows = 0.98 * passes.SHARDS_A_BUCKET * block_rows(len(encoder.columns))  # bucket sizes vary a little
    buckets = np.repeat(range(len(SPLITS)), np.ceil(counts.sum(axis=1) / bucket_rows).astype(int)).tolist()
    scattered = [scratch / f"encoded-{block.index}.arrow" for block in blocks]
    shuffle = passes.Shuffle(splitter, encoder, segments, notations, buckets, scattered, folder)
    executor.map(shuffle.encode, blocks)
    shards: dict[str, list[dict[str, Any]]] = {split: [] for split in SPLITS}
    for split, written in zip(buckets, executor.map(shuffle.write, range(len(buckets))), strict=True):
        shards[SPLITS[split]] += map(asdict, written)

    manifest = {
        "format_version": FORMAT_VERSION,
        "encoder": encoder.to_json(),
        "shards": shards,
        "notices": notices,
        "segment_names": segments.names if segments else [],
        "facts": facts,
    }
    notices += audit(dataset_of(folder, manifest), executor)
    (folder / MANIFEST).write_json(manifest)


def _spool(plan: Plan, scratch: Location) -> list[Spooled]:
    blocks: list[Spooled] = []
    rows = 0
    for source, block in plan.blocks():
        index, split = len(blocks), plan.inputs[source].split
        blocks.append(
            Spooled(scratch / f"raw-{index}.arrow", block.origin, index, source, split, rows, len(block.lines))
        )
        blocks[-1].write(block)
        rows += len(block.lines)
        if len(blocks) % 32 == 0:
            logger.info("Read %s rows", f"{rows:,}")
    for split, path in ((TRAIN, plan.data.tables[0]), (VALID, plan.data.valid), (TEST, plan.data.test)):
        if path and not any(block.split == split for block in blocks):
            raise InputError(f"{path} has no rows")
    return blocks


def _notations(plan: Plan, blocks: list[Spooled], surveys: list[passes.Survey]) -> Notations:
    found: list[list[Any]] = [[] for _ in plan.inputs]
    for block, survey in zip(blocks, surveys, strict=True):
        found[block.source].append(survey.evidence)
    return [
        training_notations(merge_evidence(evidence), source.file.delimiter, plan.data)
        for source, evidence in zip(plan.inputs, found, strict=True)
    ]


def _classes(plan: Plan, blocks: list[Spooled], surveys: list[passes.Survey], notices: list[str]) -> NDArray:
    by_split = [sum((survey.labels[split] for survey in surveys), Counter[str]()) for split in range(len(SPLITS))]
    spellings = sum(by_split, Counter[str]())
    # A class is spelled as in the training rows.
    ranks = {spelling: count + by_split[TRAIN][spelling] * spellings.total() for spelling, count in spellings.items()}
    groups = labelling.group_spellings(ranks)
    labelling.check_classes(groups, plan.about_target)
    notices += labelling.merged_notices(groups)
    if unlabelled := sum(block.rows for block in blocks) - spellings.total():
        notices.append(f"Left out {unlabelled:,} row{'s' * (unlabelled > 1)} with no label.")
    keep_text = plan.first.typed and is_text(as_array(blocks[0].read().table[plan.data.target]).type)
    return labelling.classes_from_text(groups, keep_text and plan.data.target not in plan.first.partition)


def _splitter(
    plan: Plan,
    seed: int,
    classes: NDArray,
    blocks: list[Spooled],
    surveys: list[passes.Survey],
    notations: Notations,
    executor: Executor,
) -> Splitter:
    data = plan.data
    given = {VALID: data.valid, TEST: data.test}
    wanted = [split for split in given if not given[split] and not any(survey.labels[split] for survey in surveys)]
    rows = np.zeros((len(blocks), len(classes)), np.int64)
    for index, survey in enumerate(surveys):
        if spellings := survey.labels[TRAIN]:
            np.add.at(rows[index], labelling.label_codes(pa.array(list(spellings)), classes), list(spellings.values()))
    clock, cuts = None, {}
    if data.time_column and wanted:
        name = data.time_column
        clock = Clock.of(name, blocks[0].read(), tuple(each.get(name, Notation()) for each in notations))
        main = [block for block in blocks if block.split == TRAIN]
        cuts = time_cuts(executor.map(partial(sketch_times, clock, data), main), wanted)
    return Splitter(data, seed, classes, wanted, np.cumsum(rows, axis=0) - rows, clock, cuts)


def _fit(
    plan: Plan, classes: NDArray, samples: list[passes.Sample], notations: dict[str, Notation], notices: list[str]
) -> tuple[Encoder, Segments | None]:
    tables = [sample.table for sample in samples if len(sample.table)]
    positions = np.concatenate([sample.positions for sample in samples])
    varying = set().union(*(sample.varying for sample in samples))
    encoder = fit_encoder(plan, tables, positions, Hints(varying=varying, notations=notations), notices)
    segments = None
    if name := plan.data.segment_column:
        segments = Segments.fit(name, stack([table[name] for table in tables]), notations.get(name, Notation()))
    return replace(encoder, classes=classes), segments


def fit_encoder(plan: Plan, tables: list[pa.Table], positions: NDArray, hints: Hints, notices: list[str]) -> Encoder:
    """An encoder, still without classes, from rows of the plan's files."""
    columns = {name: stack([table[name] for table in tables]) for name in plan.features}
    try:
        schema = infer_schema(
            columns,
            positions,
            replace(hints, categorical=plan.data.categorical, numeric=plan.data.numeric, typed=plan.first.typed),
        )
    except InputError as error:
        raise InputError(f"{plan.data.tables[0]}: {error}") from None
    notices += schema.notices
    header = tuple(plan.first.names) if plan.first.headerless else ()
    return Encoder(schema.columns, np.array([]), plan.set_aside | schema.set_aside, header, plan.data.target)


def _facts(
    plan: Plan, splitter: Splitter, blocks: list[Spooled], samples: list[passes.Sample], counts: NDArray[np.int64]
) -> dict[str, Any]:
    rows = np.bincount([block.source for block in blocks], [block.rows for block in blocks], len(plan.inputs))
    facts: dict[str, Any] = {
        "target": plan.data.target,
        "split": splitter.method,
        "rows": dict(zip(SPLITS, counts.sum(axis=1).tolist(), strict=True)),
        "files": [
            {"name": source.file.location.name, "first_row": int(first), "rows": int(count)}
            for source, first, count in zip(plan.inputs, np.cumsum(rows) - rows, rows, strict=True)
        ],
    }
    if splitter.clock and TEST in splitter.wanted and not plan.data.valid:
        facts["seen_until"] = float(max(sample.times[0] for sample in samples))
        facts["test_from"] = float(min(sample.times[1] for sample in samples))
    return facts
