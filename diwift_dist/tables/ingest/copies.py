"""Copies of rows, as a join or oversampling leaves them, told from rows that are equal by chance.

A copy is no new evidence, so one row of each is kept, with the weight of one row. That also undoes oversampling,
which would otherwise raise every probability of the oversampled class.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diwift_dist.executor import Executor
from diwift_dist.tables.ingest.glance import Glance, codes_of, group_sizes
from diwift_dist.tables.ingest.grouping import Hashes, row_hashes
from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.splits import ID_NAME, TRAIN, UNUSED, Roles, Splits
from diwift_dist.tables.ingest.splitter import splits_of
from diwift_dist.tables.ingest.targets import ClassTarget, Target
from diwift_dist.tables.kinds import KINDS
from diwift_dist.tables.kinds.inference import kind_of
from diwift_dist.tables.notation import Notation

MOST_ROWS_FOLDED = 5_000_000  # the driver holds a hash of each

_COPIED_SHARE = 0.25  # of a class's different rows. Fewer repeats are taken to recur among new rows too
_NOTABLE_SHARE = 0.01
_FEWEST_REPEATED = 8
_FEWEST_DIFFERENT = 20
_COLUMNS_VARIED = 8
_USUAL_COPIES = 4  # times the mean. A row with more was common before it was copied


def compared_columns(roles: Roles, glance: Glance) -> list[str]:
    """The features in which a copy equals its original, which are all but the row ids."""
    may_be_ids = set(roles.features) - {*roles.data.text} if roles.find_ids else set()
    return [name for name in roles.features if not (name in may_be_ids and _is_row_id(name, glance))]


def _is_row_id(name: str, glance: Glance) -> bool:
    if name not in glance.columns or glance.codes[name].max(initial=0) + 1 < len(glance):
        return False
    kind = kind_of(glance.columns[name])
    if kind != "number" or ID_NAME.search(name):
        return kind != "date"
    values = KINDS[kind].parse(glance.columns[name], Notation())[0]
    return bool((values == np.trunc(values)).all() and np.ptp(values) < 2 * len(glance) / glance.share)


def has_copies(glance: Glance, names: Sequence[str], by_class: bool) -> bool:
    """Whether far more rows repeat than chance explains, in the table or in one class.

    Chance is judged by near misses. Where rows are equal by chance, many more differ in just one column; a row's near
    misses, times the odds of its own value in that column, is the number of equals that it may expect.
    """
    names = [name for name in names if name in glance.columns]
    keys = glance.keys(names)
    different, sizes = ~pd.Series(keys).duplicated().to_numpy(), group_sizes(keys)
    if different.sum() < _FEWEST_DIFFERENT or (different & (sizes > 1)).sum() < _FEWEST_REPEATED:
        return False
    shares = {name: group_sizes(glance.codes[name]) / len(glance) for name in names}
    chances = []
    for name in sorted(names, key=lambda name: shares[name].mean())[:_COLUMNS_VARIED]:
        near_misses = group_sizes(keys - glance.keys([name])) - sizes
        others = shares[name] - sizes / len(glance)  # a row's own copies do not make its value common
        chances.append(-np.expm1(-near_misses * others / np.maximum(1 - shares[name], 1e-9)))
    if len(names) == 1 or sum(share.mean() < 0.9 for share in shares.values()) < 2:
        return False  # one column's values cannot show what chance is
    labels = codes_of(glance.labels) if by_class else np.zeros(len(glance), np.int64)
    for label in np.unique(labels):
        rows = different & (labels == label)
        repeated, chance = (sizes[rows] > 1).sum(), max(each[rows].sum() for each in chances)
        if repeated >= max(2 * chance + _FEWEST_REPEATED, _NOTABLE_SHARE * glance.share * rows.sum()):
            return True
    return False


def fold_copies(
    roles: Roles, target: Target, names: Sequence[str], parts: Sequence[Part], executor: Executor
) -> list[Part] | None:
    """The parts with their copies marked; None where too few rows have any."""
    if sum(part.rows for part in parts) > MOST_ROWS_FOLDED:
        return None
    found = executor.map(partial(_hashed, roles, target, names), parts)
    hashes, classes, splits = (np.concatenate(arrays) for arrays in zip(*found, strict=True))
    used = np.flatnonzero(splits != UNUSED)
    if (splits[used] != TRAIN).any():  # any copy may be the one that stays, so that given splits keep their shares
        used = np.random.default_rng(0).permutation(used)
    rows = pd.DataFrame({"hash": hashes[used], "class": classes[used], "trains": splits[used] == TRAIN})
    of_row = rows.groupby("hash", sort=False)
    rows["turn"], rows["copies"], rows["training"] = (
        of_row.cumcount(),
        of_row["hash"].transform("size"),
        of_row["trains"].transform("sum"),
    )
    different = rows[rows["turn"] == 0]
    repeated = (different["training"] > 1)[different["training"] > 0].groupby(different["class"]).agg(["mean", "sum"])
    if not ((repeated["mean"] >= _COPIED_SHARE) & (repeated["sum"] >= _FEWEST_REPEATED)).any():
        return None
    means = different.groupby("class")["copies"].agg(lambda copies: copies.clip(upper=copies.quantile(0.95)).mean())
    originals = rows["copies"] / rows["class"].map(means)
    is_copy = np.zeros(len(hashes), bool)
    is_copy[used] = rows["turn"] >= originals.round().where(originals > _USUAL_COPIES, 1)
    marks = np.split(is_copy, np.cumsum([part.rows for part in parts])[:-1])
    return [replace(part, copies=copies) for part, copies in zip(parts, marks, strict=True)]


def _hashed(roles: Roles, target: Target, names: Sequence[str], part: Part) -> tuple[Hashes, NDArray[np.int8], Splits]:
    """Each row's hash, class and given split. Rows that differ in target, weight, time or group are not copies."""
    data, block = roles.data, part.stored.read()
    splits = splits_of(block, part, data)
    values = target.values(block, part.source, splits != UNUSED)
    present = set(block.table.column_names)
    also = (data.weight_column, data.time_column, data.group_column)
    hashes = row_hashes(block.table, [*names, *(name for name in also if name and name in present)])
    classes = values if isinstance(target, ClassTarget) else np.zeros(part.rows)
    return hashes + pd.util.hash_array(values), classes.astype(np.int8), splits
