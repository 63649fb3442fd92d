"""Choose the split under which held-out rows are as new to the model as the rows that it will be used on."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diwift_dist.executor import Executor
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.passes import Notations
from diwift_dist.tables.ingest.repeats import (
    Entities,
    Glance,
    compared_columns,
    find_entities,
    has_copies,
    without_placeholders,
)
from diwift_dist.tables.ingest.splits import KEEPS_TOGETHER, TRAIN, Roles, words_of
from diwift_dist.tables.ingest.splitter import Deal, Grouping, Hashes, Splitter, TimeColumn, splits_of
from diwift_dist.tables.kinds import KINDS, NumberColumn
from diwift_dist.tables.kinds.date import date_format
from diwift_dist.tables.kinds.inference import kind_of
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import declared
from diwift_dist.tables.schema.parsing import Values
from diwift_dist.tables.schema.times import TIME_NAME

_BIRTH = re.compile(r"birth|\b(born|dob|bday|bdate)\b|geburt|geboorte|naissance|nacimiento|nascimento|nascita")
_COUNTED_TIME = re.compile(r"^(year|quarter|month|week|day|period|date|timestamp)( (no|nr|num|number|index|id))?$")
_IN_ORDER = 0.9  # the rank correlation of a row's time with its place
_FEWEST_MOMENTS = 5
_LEAST_FILLED = 0.8
_LIFETIME_DAYS = 30 * 365  # dates that spread so far, under a name that says nothing, may well be of birth
FEWEST_ROWS = 50
"""A smaller table shows too little to be judged by."""
_MOST_ROWS_DEALT = 1_000_000  # the driver holds a key of each; a larger table's groups are split by their hash
_COMPARED_PARTS = 32
_SHORT_LIVED = 0.6  # the share of the time's variance that lies between entities, if they come and go
_MARKS_PERIODS = "the rows are in its order, and what it says of past periods would flatter the held-out rows"


@dataclass(frozen=True)
class TimeOrder:
    column: TimeColumn
    times: Values  # of the glance's rows


def find_time_order(roles: Roles, glance: Glance, notations: Notations) -> TimeOrder | None:
    """The date that the rows follow most closely, rising or falling."""
    found = []
    for name in glance.columns:
        if column := _as_time(name, roles, glance, notations):
            times = np.full(len(glance), np.nan)
            for source in np.unique(glance.sources).tolist():
                rows = glance.sources == source
                times[rows] = column.read(glance.columns[name].filter(rows), source)
            if _could_split(column, times) and (order := _order(times, glance)) >= _IN_ORDER:
                found.append((order, TimeOrder(column, times)))
    return max(found, key=lambda each: each[0])[1] if found else None


def _as_time(name: str, roles: Roles, glance: Glance, notations: Notations) -> TimeColumn | None:
    data, array, words = roles.data, glance.columns[name], words_of(name)
    if _BIRTH.search(words) or name in data.numeric or glance.codes[name].max() + 1 < _FEWEST_MOMENTS:
        return None
    written = [declared(source.get(name, Notation()), name, data) for source in notations]
    # Only the order matters, so any century and zone will do.
    written = [replace(each, years=each.years or (1969, 2068), zone=each.zone or "UTC") for each in written]
    kind = "date" if name in data.dates else kind_of(array[:: -(-len(array) // 2000)], written[0])
    if kind == "number" and not written[0].format:
        values = NumberColumn.parse(array, written[0])[0]
        known = np.unique(values[np.isfinite(values)])
        if not (known % 1).any() and (pattern := date_format(name, known)) is not None:
            kind, written = "date", [replace(each, format=pattern or None) for each in written]
    if kind == "date" or (kind == "number" and _COUNTED_TIME.search(words)):
        return TimeColumn(name, kind, tuple(written), required=False)
    return None


def _could_split(column: TimeColumn, times: Values) -> bool:
    known = times[~np.isnan(times)]
    if len(known) < _LEAST_FILLED * len(times):
        return False
    counts = np.unique(known, return_counts=True)[1]
    if len(counts) < _FEWEST_MOMENTS or counts.max() > 0.4 * len(known):
        return False
    lifelong = KINDS[column.kind].temporal and np.ptp(np.quantile(known, [0.05, 0.95])) > _LIFETIME_DAYS
    return not lifelong or bool(TIME_NAME.search(column.name))


def _order(times: Values, glance: Glance) -> float:
    """Files may be listed in any order, so it is enough that each is in order, or holds a period of its own."""
    rows = pd.DataFrame({"time": times, "place": glance.ids, "source": glance.sources}).dropna()
    whole = _follows(rows)
    if rows["source"].nunique() == 1:
        return whole
    files = rows.groupby("source")
    within = sum(_follows(file) * len(file) for _, file in files if len(file) >= 20) / len(rows)
    between = _follows(rows.assign(place=files["time"].transform("mean"))) if files.size().mean() >= 20 else 0.0
    return max(whole, within, between)


def _follows(rows: pd.DataFrame) -> float:
    return float(np.nan_to_num(abs(rows[["time", "place"]].corr("spearman").to_numpy()[0, 1])))


@dataclass(frozen=True)
class Choice:
    """roles: without the columns that the split takes from the model. reason: a sentence for the user."""

    roles: Roles
    splitter: Splitter
    reason: str
    unasked: bool = False  # whether the table's own rows called for it


def choose_split(
    roles: Roles, splitter: Splitter, parts: Sequence[Part], glance: Glance, notations: Notations, executor: Executor
) -> Choice:
    """What the user names comes first, then entities, then time, then equal rows."""
    data = roles.data
    if data.group_column:
        splitter = replace(splitter, grouping=Grouping((data.group_column,)))
        if parts[0].whole and splitter.wanted:
            splitter = _dealt(splitter, parts, executor)
    plain = Choice(roles, splitter, _as_told(splitter))
    if data.group_column or data.time_column or len(glance) < FEWEST_ROWS:
        return plain
    entities = None if data.random_split else find_entities(roles, glance)
    if not splitter.wanted:  # the rows are split already; groups still widen intervals, and stay whole in folds
        if entities and entities.id_column in roles.features and _known(entities.grouping, splitter, parts, executor):
            return plain  # the id is then a category like any other, whose label rates the model may use
        return replace(plain, splitter=replace(splitter, grouping=entities.grouping if entities else None))
    order = None if data.random_split or data.id_column else find_time_order(roles, glance, notations)
    undo = " For a random split, " + ("add --random-split." if data.tables else "pass random_split=True.")
    if entities:
        choice = _by_entity(plain, entities, order, parts, glance, executor)
        return replace(choice, reason=choice.reason + undo)
    if order:
        known = order.times[~np.isnan(order.times)]
        reason = f"Split by time, because the rows are in the order of {order.column.name!r}: the latest are held out."
        return Choice(roles, splitter.by_time(order.column, known, np.ones(len(known))), reason + undo, True)
    names = compared_columns(roles, glance)
    if not data.id_column and has_copies(glance, names, by_class=data.task == "classification"):
        seen = tuple(name for name in names if name in glance.columns)
        splitter = _dealt(replace(splitter, grouping=without_placeholders(glance, seen, 0.01)), parts, executor)
        reason = "Split at random with equal rows kept together, because more are equal than chance explains."
        return Choice(roles, splitter, reason, True)
    return plain


def _as_told(splitter: Splitter) -> str:
    data = splitter.data
    why = "as asked" if data.random_split else "because no repeating id and no order in time was found"
    return {
        "given": "Split as given.",
        "time": f"Split by time, as asked: the latest rows by {data.time_column!r} are held out.",
        "group": f"Split by group, as asked: rows with one value of {data.group_column!r} stay together.",
        "id": f"Split by a hash of {data.id_column!r}, as asked.",
        "stratified": f"Split at random, {why}.",
    }[splitter.method]


def _by_entity(
    plain: Choice,
    entities: Entities,
    order: TimeOrder | None,
    parts: Sequence[Part],
    glance: Glance,
    executor: Executor,
) -> Choice:
    """With an order in time too, the latest entities are held out, unless most of them span the whole period."""
    roles, splitter = plain.roles, replace(plain.splitter, grouping=entities.grouping)
    reason = f"Split by group, because {entities.described} look like one entity's"
    if (name := entities.id_column) is not None:
        reason = f"Split by group, because {name!r} is an id that repeats"
        if name not in (*roles.data.categorical, *roles.data.numeric):
            roles = roles.without(name, KEEPS_TOGETHER)
    reason += ": each entity's rows stay together"
    if order and _short_lived(glance.keys(entities.grouping.columns), order.times) and _can_deal(parts):
        splitter = replace(splitter, time_column=order.column)
        reason += f", and the latest by {order.column.name!r} are held out"
    elif order and len(roles.features) > 1:
        roles = roles.without(order.column.name, _MARKS_PERIODS)
        reason += f". Most span the whole period of {order.column.name!r}, so the figures are not for later periods"
    return Choice(roles, _dealt(splitter, parts, executor), reason + ".", True)


def _known(grouping: Grouping, splitter: Splitter, parts: Sequence[Part], executor: Executor) -> bool:
    """Whether most of the rows that the user held out are of entities that training has too."""
    some = parts[:: -math.ceil(len(parts) / _COMPARED_PARTS)]
    found = executor.map(partial(_keys_by_split, grouping, splitter), some)
    trained, held_out = (np.concatenate(arrays) for arrays in zip(*found, strict=True))
    return 2 * int(np.isin(held_out, trained).sum()) > len(held_out)


def _keys_by_split(grouping: Grouping, splitter: Splitter, part: Part) -> tuple[Hashes, Hashes]:
    """Those of the training rows, and of the others."""
    block = part.stored.read()
    keys, training = grouping.keys(block.table, part), splits_of(block, part, splitter.data) == TRAIN
    return keys[training], keys[~training]


def _short_lived(keys: Hashes, times: Values) -> bool:
    ranks = pd.Series(times).rank()
    return bool(ranks.groupby(keys).var().mean() < (1 - _SHORT_LIVED) * ranks.var())


def _can_deal(parts: Sequence[Part]) -> bool:
    return parts[0].whole or sum(part.rows for part in parts if part.split == TRAIN) <= _MOST_ROWS_DEALT


def _dealt(splitter: Splitter, parts: Sequence[Part], executor: Executor) -> Splitter:
    """With each group's split settled. Under an id column it must not depend on the other rows, so it is hashed."""
    if splitter.data.id_column or not _can_deal(parts):
        return splitter
    found = executor.map(partial(_free_rows, splitter), [part for part in parts if part.split == TRAIN])
    keys, strata, times = (np.concatenate(arrays) for arrays in zip(*found, strict=True))
    if splitter.time_column:
        return replace(splitter, deal=Deal.by_time(keys, times, splitter.wanted))
    return replace(splitter, deal=Deal.stratified(keys, strata, splitter.wanted, derive_seed(splitter.seed, "groups")))


def _free_rows(splitter: Splitter, part: Part) -> tuple[Hashes, NDArray[np.int64], Values]:
    """The key, stratum and time of each row that may be held out."""
    assert splitter.grouping is not None
    block, target = part.stored.read(), splitter.target
    free = splits_of(block, part, splitter.data) == TRAIN
    times = splitter.time_column.times(block, part.source, free)[free] if splitter.time_column else np.empty(0)
    strata = target.strata(target.values(block, part.source, free)[free])
    return splitter.grouping.keys(block.table, part)[free], strata, times
