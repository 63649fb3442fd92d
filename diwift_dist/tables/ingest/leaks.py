"""Signs of a leak that only the user can mend: a column that gives the target away, or a badly made split."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.ingest.splits import TEST, VALID
from diwift_dist.tables.ingest.splitter import Splitter
from diwift_dist.tables.rows import Cells, Rows, RowSource, is_unfetched
from diwift_dist.tables.text import quoted

_ROWS = 20_000
_FEWEST_ROWS = 30
_BINS = 64
_GIVEAWAY_SCORE = 0.97
_MARKED_SHARE = 0.25  # of an outcome's rows
_FEWEST_MARKED = 12  # rows that are marked, and rows of other outcomes that would be at the same rate
_STRAYS = 0.02  # marked rows of other outcomes, as a share of either number
_IF_A_LEAK = "If it is not known when the decision is made, leave it out (--drop, or from X)."
_NOTABLE_REPEATS = 0.01
_COLUMNS_SWAPPED = 5

Hashes = NDArray[np.uint64]


def audit(data: Dataset, splitter: Splitter, executor: Executor | None = None) -> list[str]:
    """Notices for the user. Test labels are never looked at, and nothing here changes the model."""
    train, valid = _some_rows(data.train), _some_rows(data.valid)
    columns = data.encoder.columns
    notices = (_giveaways(columns, train, valid) or _partial_giveaways(columns, train)) + _unseen(columns, valid)
    if (VALID if data.test is None else TEST) in splitter.wanted and splitter.method != "id":
        return notices  # the ingest made this split, and has seen to copies
    held_out, which = (valid, "validation") if data.test is None else (_some_rows(data.test), "test")
    return notices + _repeats(data.train, held_out.cells, which, executor or SerialExecutor())


def _some_rows(source: RowSource) -> Rows:
    rows = source.shard(0)
    return rows.take(slice(None, None, -(-len(rows) // _ROWS)))


def _giveaways(columns: tuple[Column, ...], train: Rows, valid: Rows) -> list[str]:
    """Columns from which a look-up table alone nearly gives the target."""
    if len(valid) < _FEWEST_ROWS or len(np.unique(valid.labels)) < 2:
        return []
    if train.bins is None:
        measure, what, score = "balanced accuracy", "label", partial(_accuracy, train.labels, valid.labels)
    else:  # ranks, so that a skewed target's few largest values do not decide
        ordered = np.sort(train.labels)
        ranks = (_place(ordered, rows.labels) for rows in (train, valid))
        measure, what, score = "R² of its rank", "target", partial(_r2, *ranks)
    scores = {
        column.name: score(_edges(column, train.cells[:, at]), train.cells[:, at], valid.cells[:, at])
        for at, column in enumerate(columns)
    }
    if not (names := [name for name in scores if scores[name] >= _GIVEAWAY_SCORE]):
        return []
    return [
        f"{quoted(names)} alone nearly gives the {what} away ({measure} {max(scores.values()):.1%} on "
        f"validation rows). {_IF_A_LEAK}"
    ]


def _partial_giveaways(columns: tuple[Column, ...], rows: Rows) -> list[str]:
    """Columns that are filled, or emptied, for much of one outcome and hardly any other, as a recovered amount is."""
    every_outcome = (rows.labels if rows.bins is None else rows.labels != _commonest(rows.labels)).astype(np.int64)
    found = dict[str, str]()
    for at, column in enumerate(columns):
        fetched = ~is_unfetched(rows.cells[:, at])
        cells, outcomes = rows.cells[fetched, at], every_outcome[fetched]
        totals, missing = np.bincount(outcomes), np.isnan(cells)
        others = len(cells) - totals
        marks = {"filled": ~missing, "missing": missing} if missing.any() else {}
        if not missing.all():
            marks["other than its usual value"] = ~missing & (cells != _commonest(cells[~missing]))
        for how, marked in marks.items():
            counts = np.bincount(outcomes[marked], minlength=len(totals))
            share, strays = counts[top := counts.argmax()] / max(totals[top], 1), counts.sum() - counts.max()
            pure = strays <= _STRAYS * min(counts[top], others[top] * share)
            if share >= _MARKED_SHARE and pure and min(counts[top], others[top] * share) >= _FEWEST_MARKED:
                found.setdefault(column.name, f"is {how} in {share:.0%} of the training rows of one outcome")
    if not found:
        return []
    first, *more = found
    also = f" So it is with {quoted(more)}." if more else ""
    return [f"{first!r} {found[first]}, and in hardly any other, so it may be a leak.{also} {_IF_A_LEAK}"]


def _commonest(values: NDArray) -> float:
    different, counts = np.unique(values, return_counts=True)
    return different[counts.argmax()]


def _edges(column: Column, cells: NDArray) -> NDArray:
    """The first value of each of a column's bins. A missing cell sorts after the last."""
    known = np.sort(cells[~np.isnan(cells)])
    step = 1 if column.categorical else max(5, len(known) // _BINS)
    return np.append(np.unique(known[::step]), np.inf)


def _place(ordered: NDArray, values: NDArray) -> NDArray[np.intp]:
    """Twice each value's rank among the ordered ones. A tie differs from its neighbours on both sides."""
    return np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")


def _accuracy(labels: NDArray, valid_labels: NDArray, edges: NDArray, cells: NDArray, valid_cells: NDArray) -> float:
    """Balanced accuracy of the likeliest class in each bin."""
    bins, valid_bins = (np.searchsorted(edges, values, "right") for values in (cells, valid_cells))
    classes = int(max(labels.max(), valid_labels.max())) + 1
    counts = np.bincount(bins * classes + labels, minlength=(len(edges) + 1) * classes).reshape(-1, classes)
    right = (counts / np.maximum(counts.sum(axis=0), 1)).argmax(axis=1)[valid_bins] == valid_labels
    totals = np.bincount(valid_labels)
    return float(np.mean(np.bincount(valid_labels, right)[totals > 0] / totals[totals > 0]))


def _r2(targets: NDArray, valid_targets: NDArray, edges: NDArray, cells: NDArray, valid_cells: NDArray) -> float:
    """R² of the mean in each bin. An edge is a bin of its own, so a zero-inflated column's zeros stand apart."""
    bins, size = _place(edges, cells), 2 * len(edges) + 1
    rows = np.bincount(bins, minlength=size)
    means = np.where(rows > 0, np.bincount(bins, targets, size) / np.maximum(rows, 1), targets.mean())
    variance = valid_targets.var()
    return (
        float(1 - np.mean(np.square(means[_place(edges, valid_cells)] - valid_targets)) / variance) if variance else 0.0
    )


def _unseen(columns: tuple[Column, ...], valid: Rows) -> list[str]:
    counts = {
        column.name: count
        for index, column in enumerate(columns)
        if column.categorical and (count := int((valid.cells[:, index] == 0).sum()))
    }
    if not counts:
        return []
    return [
        f"In {len(valid):,} validation rows, {sum(counts.values()):,} cells of {quoted(counts)} hold a category "
        "that is rare or absent in the training rows; these share one code."
    ]


def _repeats(train: RowSource, test: Cells, which: str, executor: Executor) -> list[str]:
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
        f"{repeats / len(test):.1%} of {which} rows repeat a training row, where chance would give "
        f"{chance / len(test):.1%}, so their figures may be too high. Keep equal rows in one split."
    ]


def _found_in_shard(source: RowSource, hashes: Hashes, index: int) -> NDArray[np.bool_]:
    known = np.sort(_hashes(source.shard(index).cells))
    return known[np.searchsorted(known[:-1], hashes)] == hashes


def _hashes(cells: Cells) -> Hashes:
    bits = (np.nan_to_num(cells, nan=np.inf) + np.float32(0)).view(np.uint32)  # one NaN and one zero
    return bits @ np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64)
