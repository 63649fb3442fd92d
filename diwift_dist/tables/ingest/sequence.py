"""The ingest's steps in order, for files and frames alike: target, splits, encoder. No step holds the whole table."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.executor import Executor
from diwift_dist.tables.dataset import DatasetFacts
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest import passes
from diwift_dist.tables.ingest.logged import Fetched, log_facts
from diwift_dist.tables.ingest.parts import Part, Table
from diwift_dist.tables.ingest.passes import Notations, RowEncoder, Sample, Survey
from diwift_dist.tables.ingest.repeats import Glance, compared_columns, fold_copies, has_copies
from diwift_dist.tables.ingest.segments import Segments
from diwift_dist.tables.ingest.shortlist import Shortlist
from diwift_dist.tables.ingest.split_choice import Choice, choose_split
from diwift_dist.tables.ingest.splits import SPLITS, TEST, TRAIN, Roles, loss_of
from diwift_dist.tables.ingest.splitter import Splitter, TimeColumn
from diwift_dist.tables.ingest.targets import ClassTarget, NumberTarget, Target, TargetSample, refuse_faults
from diwift_dist.tables.ingest.text_scores import fit_texts
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.kinds.column import Hints
from diwift_dist.tables.kinds.inference import infer_schema
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import Evidence, merge_evidence, training_notations
from diwift_dist.tables.schema.parsing import Values
from diwift_dist.tables.schema.target import check_classes, group_spellings, label_codes, merged_notices
from diwift_dist.tables.text import stack
from diwift_dist.tasks.scaling import quantile_edges


@dataclass(frozen=True)
class Prepared:
    """What is known of a table before its rows are encoded."""

    encode: RowEncoder
    parts: Sequence[Part]  # with their copies marked
    counts: NDArray[np.int64]  # [splits, strata]
    notices: list[str]
    facts: DatasetFacts

    @property
    def segment_names(self) -> list[str]:
        return self.encode.segments.names if self.encode.segments else []


def prepare(table: Table, seed: int, executor: Executor) -> Prepared:
    """The result does not depend on the executor."""
    roles, notices = table.roles, list[str]()
    features = frozenset(roles.features)
    parts: Sequence[Part] = [replace(part, stored=Fetched(part.stored, features)) for part in table.parts]
    surveys = executor.map(partial(passes.survey, roles), parts)
    notations = _notations(table, surveys)
    target = _target(table, surveys, notations, executor, notices)
    notices += _left_out(table, surveys)

    glance = Glance.of(roles, parts, executor)
    if folded := _folded(roles, target, parts, glance, executor, notices):
        parts, glance = folded, Glance.of(roles, folded, executor)
        surveys = executor.map(partial(passes.survey, roles), parts)
    given = np.sum([survey.rows for survey in surveys], axis=0)
    sources = {part.split for part in parts}
    wanted = [split for split in table.held_out if split not in sources and not given[split]]
    choice = choose_split(roles, Splitter(roles.data, seed, target, wanted), parts, glance, notations, executor)
    roles, splitter = choice.roles, _splitter(roles, parts, choice.splitter, surveys, notations, executor)
    train_rows = max(1.0, given[TRAIN] * (1 - len(wanted) / 5))
    samples = executor.map(partial(passes.sample, roles, splitter, notations, train_rows), parts)
    counts = np.sum([sample.counts for sample in samples], axis=0)
    needed = sorted({*sources, *table.held_out})
    notices += [choice.reason] * choice.unasked
    try:
        notices += target.check(counts, needed, roles.about_target)
        _refuse_empty_splits(counts, needed, roles)
    except InputError as error:
        raise InputError(f"{error}. {choice.reason}" if choice.unasked else str(error)) from None

    encode = _row_encoder(roles, splitter, samples, notations, notices)
    encoder, texts = fit_texts(encode.encoder, encode, parts, int(counts[TRAIN].sum()), seed, executor, notices)
    encode = replace(encode, encoder=encoder, texts=texts)
    facts = _facts(replace(choice, splitter=splitter), samples, counts)
    if encode.log:
        facts["log"] = encode.log
    return Prepared(encode, parts, counts, notices, facts)


def _folded(
    roles: Roles, target: Target, parts: Sequence[Part], glance: Glance, executor: Executor, notices: list[str]
) -> list[Part] | None:
    """The parts with their copies marked, if they have many."""
    names = compared_columns(roles, glance)
    if not has_copies(glance, names, by_class=isinstance(target, ClassTarget)):
        return None
    if folded := fold_copies(roles, target, names, parts, executor):
        copies = sum(int(part.copies.sum()) for part in folded if part.copies is not None)
        notices.append(
            f"Left out {copies:,} copies of other rows, as a join or oversampling makes them, so each row counts once "
            "and predictions are for the table without them. To make some rows count more, give weights."
        )
    return folded


def _notations(table: Table, surveys: list[Survey]) -> Notations:
    """Each file shows its own. Frames share theirs, as they come from one program."""
    found: list[list[Evidence]] = [[] for _ in table.delimiters]
    for part, survey in zip(table.parts, surveys, strict=True):
        if part.whole:  # a column of numbers may come as text when it is scored, and then reads as the others do
            for evidence in found:
                evidence += [survey.evidence, {name: set() for name in table.roles.features}]
        else:
            found[part.source].append(survey.evidence)
    return [
        training_notations(merge_evidence(evidence), delimiter, table.roles.data)
        for delimiter, evidence in zip(table.delimiters, found, strict=True)
    ]


def _of_column(notations: Notations, name: str) -> tuple[Notation, ...]:
    return tuple(source.get(name, Notation()) for source in notations)


def _target(
    table: Table, surveys: list[Survey], notations: Notations, executor: Executor, notices: list[str]
) -> Target:
    name, what = str(table.roles.data.target), table.roles.about_target
    if table.roles.data.task == "regression":
        rows = sum(survey.rows.sum() for survey in surveys)
        if rows < 2:
            raise InputError(f"{what} has a value in only 1 sample" if rows else f"{what} is empty in every row")
        target = NumberTarget(name, _of_column(notations, name), loss_of(table.roles.data))
        if target.loss.multiplicative:
            _refuse_out_of_range(table, target, notations, executor)
        values, sizes = _sketch(table.roles, table.parts, target.values, executor)
        return replace(target, edges=quantile_edges(values, sizes), never_negative=not (values < 0).any())
    by_split = [sum((survey.spellings[split] for survey in surveys), Counter[str]()) for split in range(len(SPLITS))]
    spellings = sum(by_split, Counter[str]())
    # A class is spelled as in the training rows.
    ranks = {spelling: count + by_split[TRAIN][spelling] * spellings.total() for spelling, count in spellings.items()}
    groups = group_spellings(ranks)
    check_classes(groups, what)
    notices += merged_notices(groups)
    return ClassTarget(name, table.classes(groups))


def _refuse_out_of_range(table: Table, target: NumberTarget, notations: Notations, executor: Executor) -> None:
    roles, loss = table.roles, target.loss
    found = executor.map(partial(passes.out_of_range, roles, target, notations), table.parts)
    targets, exposures = zip(*found, strict=True)
    refuse_faults(targets, f"{roles.about_target} must be {loss.allowed_targets} under the loss {loss.name}")
    refuse_faults(exposures, f"The exposure {roles.data.exposure_column!r} must be above 0")


def _sketch(
    roles: Roles, parts: Sequence[Part], read: Callable[[Block, int, NDArray[np.bool_]], Values], executor: Executor
) -> tuple[Values, Values]:
    """A quantity's distribution over the rows that are given for training: values, and the rows each stands for."""
    parts = [part for part in parts if part.split == TRAIN]
    values, rows = zip(*executor.map(partial(passes.sketch, roles, read), parts), strict=True)
    return np.concatenate(values), np.concatenate(rows)


def _left_out(table: Table, surveys: list[Survey]) -> list[str]:
    weightless = sum(survey.weightless for survey in surveys)
    unused = sum(part.rows for part in table.parts) - sum(int(survey.rows.sum()) for survey in surveys)
    lacking = "with no target" if table.roles.data.task == "regression" else "with no label"
    counts = {lacking: unused - weightless, "of weight zero": weightless}
    return [f"Left out {rows:,} row{'s' * (rows > 1)} {why}." for why, rows in counts.items() if rows]


def _splitter(
    roles: Roles,
    parts: Sequence[Part],
    splitter: Splitter,
    surveys: list[Survey],
    notations: Notations,
    executor: Executor,
) -> Splitter:
    """The splitter, with what its method must know of the whole table."""
    target = splitter.target
    if splitter.wanted and (name := splitter.data.time_column):
        column = TimeColumn.of(name, parts[0].stored.read([name]), _of_column(notations, name))
        return splitter.by_time(column, *_sketch(roles, parts, column.times, executor))
    if splitter.method != "stratified":
        return splitter
    if isinstance(target, ClassTarget):  # the survey has counted them
        rows = np.zeros((len(surveys), target.n_strata), np.int64)
        for counts, survey in zip(rows, surveys, strict=True):
            if spellings := survey.spellings[TRAIN]:
                np.add.at(counts, label_codes(pa.array(list(spellings)), target.classes), list(spellings.values()))
    else:
        rows = np.array(executor.map(partial(passes.count_strata, roles, target), parts))
    return replace(splitter, earlier=np.cumsum(rows, axis=0) - rows)


def _refuse_empty_splits(counts: NDArray[np.int64], needed: Sequence[int], roles: Roles) -> None:
    for split in needed:
        if not counts[split].any():
            raise InputError(
                f"{roles.about_target}: the {SPLITS[split]} split has no rows with a label; "
                "it needs more rows or groups"
            )


def _row_encoder(
    roles: Roles, splitter: Splitter, samples: list[Sample], notations: Notations, notices: list[str]
) -> RowEncoder:
    tables = [sample.table for sample in samples if len(sample.table)]
    ids = np.concatenate([sample.ids for sample in samples])
    varying = set().union(*(sample.varying for sample in samples))
    train_rows = sum(int(sample.counts[TRAIN].sum()) for sample in samples)
    shortlist = Shortlist(tables, np.concatenate([sample.values for sample in samples]), train_rows)
    all_rows = sum(int(sample.counts.sum()) for sample in samples)
    log = log_facts(roles, [sample.log for sample in samples], all_rows, train_rows, notices)
    # A column that was seldom fetched stays in the schema, or no later model could explore it.
    hints = Hints(varying=varying | set(log["unfetched"] if log else ()), notations=notations[0])
    encoder = fit_encoder(shortlist.before_inference(roles), tables, ids, hints, notices)
    targets = TargetSample.concatenate([sample.targets for sample in samples])
    encoder = splitter.target.fit(encoder, targets, shortlist, roles.about_target, notices)
    encoder = shortlist.after_inference(roles, encoder, notices)
    segments = None
    if name := roles.data.segment_column:
        segments = Segments.fit(name, stack([table[name] for table in tables]), notations[0].get(name, Notation()))
    total, rows = np.sum([sample.weighted for sample in samples], axis=0)
    return RowEncoder(splitter, encoder, segments, notations, total / rows if rows else 1.0, log)


def fit_encoder(roles: Roles, tables: list[pa.Table], ids: NDArray, hints: Hints, notices: list[str]) -> Encoder:
    """An encoder of the columns, still without its classes or its target's scale, from some training rows."""
    data = roles.data
    columns = {name: stack([table[name] for table in tables]) for name in roles.features}
    for name in set(data.directed).intersection(hints.varying, columns):
        if columns[name].null_count == len(columns[name]):  # never fetched, and only numbers have a direction
            columns[name] = pa.nulls(len(columns[name]), pa.float64())
    hints = replace(hints, data=data, coded=roles.coded, find_ids=roles.find_ids, typed=roles.typed)
    try:
        schema = infer_schema(columns, ids, hints)
    except InputError as error:
        raise InputError(f"{roles.table}: {error}") from None
    notices += schema.notices
    return Encoder(schema.columns, np.array([]), roles.set_aside | schema.set_aside, roles.header, data.target)


def _facts(choice: Choice, samples: list[Sample], counts: NDArray[np.int64]) -> DatasetFacts:
    splitter = choice.splitter
    facts = DatasetFacts(
        target=splitter.data.target,
        split=splitter.method,
        split_reason=choice.reason,
        rows=dict(zip(SPLITS, counts.sum(axis=1).tolist(), strict=True)),
    )
    if choice.unasked and splitter.grouping:
        facts["grouped_by"] = list(splitter.grouping.columns)
    if splitter.data.time_column and TEST in splitter.wanted and not splitter.data.valid:
        facts["seen_until"] = float(max(sample.times[0] for sample in samples))
        facts["test_from"] = float(min(sample.times[1] for sample in samples))
    return facts
