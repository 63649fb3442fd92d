"""Signs that a dataset's test figures will be too good to be true."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.rows import Cells, Rows, RowSource
from diwift_dist.tables.text import quoted

_ROWS = 20_000
_FEWEST_ROWS = 30
_BINS = 64
_GIVEAWAY_ACCURACY = 0.97
_NOTABLE_REPEATS = 0.01
_COLUMNS_SWAPPED = 5

Hashes = NDArray[np.uint64]


def audit(data: Dataset, executor: Executor | None = None) -> list[str]:
    """Notices for the user. Test labels are never looked at, and nothing here changes the model."""
    train, valid = _some_rows(data.train), _some_rows(data.valid)
    notices = _giveaways(data.encoder.columns, train, valid) + _unseen(data.encoder.columns, valid)
    if data.test is not None:
        notices += _repeats(data.train, _some_rows(data.test).cells, executor or SerialExecutor())
    return notices


def _some_rows(source: RowSource) -> Rows:
    rows = source.shard(0)
    return rows.take(slice(None, None, -(-len(rows) // _ROWS)))


def _giveaways(columns: tuple[Column, ...], train: Rows, valid: Rows) -> list[str]:
    if len(valid) < _FEWEST_ROWS or len(np.unique(valid.labels)) < 2:
        return []
    accuracy = {column.name: _accuracy_alone(column, index, train, valid) for index, column in enumerate(columns)}
    names = [name for name in accuracy if accuracy[name] >= _GIVEAWAY_ACCURACY]
    if not names:
        return []
    return [
        f"{quoted(names)} alone nearly gives the label away (balanced accuracy {max(accuracy.values()):.1%} on "
        "validation rows). If it is not known when the decision is made, leave it out with --drop."
    ]


def _accuracy_alone(column: Column, index: int, train: Rows, valid: Rows) -> float:
    """Balanced accuracy of a look-up table from one column's bin to the class."""
    known = np.sort(train.cells[:, index])
    known = known[~np.isnan(known)]
    step = 1 if column.kind == "category" else max(5, len(known) // _BINS)
    edges = np.r_[np.unique(known[::step]), np.inf]

    def bins(rows: Rows) -> NDArray[np.intp]:
        return np.searchsorted(edges, rows.cells[:, index], "right")  # a missing cell sorts last

    classes = int(max(train.labels.max(), valid.labels.max())) + 1
    counts = np.bincount(bins(train) * classes + train.labels, minlength=(len(edges) + 1) * classes).reshape(
        -1, classes
    )
    right = (counts / np.maximum(counts.sum(axis=0), 1)).argmax(axis=1)[bins(valid)] == valid.labels
    totals = np.bincount(valid.labels)
    return float(np.mean(np.bincount(valid.labels, right)[totals > 0] / totals[totals > 0]))


def _unseen(columns: tuple[Column, ...], valid: Rows) -> list[str]:
    counts = {
        column.name: count
        for index, column in enumerate(columns)
        if column.kind == "category" and (count := int((valid.cells[:, index] == 0).sum()))
    }
    if not counts:
        return []
    return [
        f"In {len(valid):,} validation rows, {sum(counts.values()):,} cells of {quoted(counts)} hold a category "
        "that is rare or absent in the training rows; these share one code."
    ]


def _repeats(train: RowSource, test: Cells, executor: Executor) -> list[str]:
    """Chance is how often a test row still matches once one of its most varied columns is swapped with another row's.

    That keeps the ties between the other columns, which make repeats common in a table of categories.
    """
    if len(test) < _FEWEST_ROWS:
        return []
    variety = (np.diff(np.sort(test, axis=0), axis=0) > 0).sum(axis=0)
    variants, rng = [_hashes(test)], np.random.default_rng(0)
    for column in np.argsort(-variety, kind="stable")[:_COLUMNS_SWAPPED]:
        if 2 * variety[column] >= variety.max():
            swapped = test.copy()
            swapped[:, column] = rng.permutation(test[:, column])
            variants.append(_hashes(swapped))
    found = executor.map(partial(_found_in_shard, train, np.stack(variants)), range(train.shard_count))
    repeats, *chances = np.any(found, axis=0).sum(axis=1)
    chance = max(chances)
    if repeats < max(2 * chance + 5, _NOTABLE_REPEATS * len(test)):
        return []
    return [
        f"{repeats / len(test):.1%} of test rows repeat a training row, where chance would give "
        f"{chance / len(test):.1%}, so the test figures may be too high. Remove the copies, or keep related rows in "
        "one split with --group-column."
    ]


def _found_in_shard(source: RowSource, hashes: Hashes, index: int) -> NDArray[np.bool_]:
    known = np.sort(_hashes(source.shard(index).cells))
    return known[np.searchsorted(known[:-1], hashes)] == hashes


def _hashes(cells: Cells) -> Hashes:
    bits = (np.nan_to_num(cells, nan=np.inf) + np.float32(0)).view(np.uint32)  # one NaN and one zero
    return bits @ np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64)
