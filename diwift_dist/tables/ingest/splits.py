"""Which rows train, validate and test."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.tables.text import distinct, keys_of

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
UNUSED = -1
Splits = NDArray[np.int8]

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "validate", "dev"), VALID),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}


def split_pattern(wanted: Sequence[int]) -> Splits:
    """The split of each of five rows in turn. A stratum of three rows reaches every wanted split."""
    return np.array(
        [TRAIN, VALID if VALID in wanted else TRAIN, TEST if TEST in wanted else TRAIN, TRAIN, TRAIN], np.int8
    )


def stratified_assign(strata: NDArray[np.int64], pattern: Splits, earlier: NDArray[np.int64], seed: int) -> Splits:
    """Each stratum's rows, shuffled, take the pattern's splits in turn.

    earlier: [strata]. The rows assigned before these, so that a table can be split part by part.
    """
    order = np.random.default_rng(seed).permutation(len(strata))
    splits = np.empty(len(strata), np.int8)
    for stratum in np.unique(strata):
        members = order[strata[order] == stratum]
        splits[members] = pattern[(earlier[stratum] + np.arange(len(members))) % len(pattern)]
    return splits


def by_hash(array: pa.Array, pattern: Splits, salt: str) -> Splits:
    """Each value's split depends on that value alone, whatever its type or case; UNUSED where it is missing.

    Saved models are judged on these splits, so the hash must never change.
    """
    text, index = distinct(array)
    splits = [
        UNUSED
        if key is None
        else pattern[int.from_bytes(hashlib.sha256((salt + key).encode()).digest()[:8]) % len(pattern)]
        for key in keys_of(text).to_pylist()
    ]
    return np.array(splits, np.int8)[index]


def by_name(array: pa.Array) -> Splits:
    """The splits that a column spells out; UNUSED for any other value."""
    text, index = distinct(array)
    return np.array([_SPLIT_NAMES.get(key, UNUSED) for key in keys_of(text).to_pylist()], np.int8)[index]
