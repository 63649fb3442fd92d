"""Which rows train, validate and test."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.tables.text import distinct, keys_of, quoted

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
UNUSED = -1
Splits = NDArray[np.int8]

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "validate", "dev"), VALID),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}


def fifths(wanted: Sequence[int]) -> Splits:
    """The split of each of five rows in turn. A class of three rows reaches every wanted split."""
    return np.array(
        [TRAIN, VALID if VALID in wanted else TRAIN, TEST if TEST in wanted else TRAIN, TRAIN, TRAIN], np.int8
    )


def deal(labels: NDArray[np.int64], turns: Splits, dealt: NDArray[np.int64], seed: int) -> Splits:
    """A stratified split, dealt like cards. `dealt` counts each class's rows so far and is updated, so a table can be
    split piece by piece."""
    order = np.random.default_rng(seed).permutation(len(labels))
    splits = np.empty(len(labels), np.int8)
    for label in np.unique(labels):
        members = order[labels[order] == label]
        splits[members] = turns[(dealt[label] + np.arange(len(members))) % len(turns)]
        dealt[label] += len(members)
    return splits


def by_hash(array: pa.Array, turns: Splits, salt: str) -> Splits:
    """Each value's split depends on that value alone, whatever its type or case; UNUSED where it is missing.

    Saved models are judged on these splits, so the hash must never change.
    """
    text, index = distinct(array)
    splits = [
        UNUSED
        if key is None
        else turns[int.from_bytes(hashlib.sha256((salt + key).encode()).digest()[:8]) % len(turns)]
        for key in keys_of(text).to_pylist()
    ]
    return np.array(splits, np.int8)[index]


def by_name(array: pa.Array) -> Splits:
    """The splits that a column spells out; UNUSED for any other value."""
    text, index = distinct(array)
    return np.array([_SPLIT_NAMES.get(key, UNUSED) for key in keys_of(text).to_pylist()], np.int8)[index]


def check_counts(
    counts: NDArray[np.int64], classes: NDArray, what: str, needed: Sequence[int] = (TRAIN, VALID)
) -> list[str]:
    """Refuse a split that cannot be used, given the rows of each split and class. Returns notices."""
    notices = []
    for split in needed:
        present = counts[split] > 0
        if not present.any():
            raise InputError(
                f"{what}: the {SPLITS[split]} split has no rows with a label; it needs more rows or groups"
            )
        if present.all():
            continue
        totals = counts.sum(axis=0)[~present]
        cause = (
            f"{what}: the {SPLITS[split]} split has no row of class {quoted(classes[~present])} "
            f"({totals.sum():,} in the whole table)"
        )
        if split == TRAIN or present.sum() < 2:
            raise InputError(f"{cause}. Each class needs a row in each split: add rows, or merge or remove the class")
        notices.append(f"{cause}, so its figures leave that class out.")
    return notices
