"""What each column held in training: the values that are in range, and the counts that a batch is set against."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s, next_float32
from diwift_dist.config.run import ReviewSettings
from diwift_dist.executor import Executor
from diwift_dist.model import Model
from diwift_dist.model.saved import SuspectKind, UsualCells
from diwift_dist.predict.suspect_input import MISSING_CODES, tally_column
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import LARGEST_CELL, Column, is_special
from diwift_dist.tables.rows import Cells, Masks, RowSource, is_unfetched

_MOST_CELLS, _MOST_ROWS = 20_000_000, 500_000  # in the sample of one split
_BEYOND_RANGE = 0.001  # the share of new rows that may be out of range by chance
_MOST_WIDENING = 30.0
_NEARER_ZERO = 3.0  # a value is in range down to this fraction of training's smallest
_OTHER_UNITS = 10.0
_CODE_BY_CHANCE, _CODE_NEIGHBOURS = 1e-4, 25  # a share of rows; and the whole numbers either side that estimate it
_FEW_VALUES = 20
_DAYS_AHEAD, _RANGES_AHEAD = 25 * 365, 10

_UP, _DOWN = np.float32(np.inf), np.float32(-np.inf)


class _Sample(NamedTuple):
    """[rows, needed columns], in the order of the input."""

    cells: Cells
    masks: Masks


def profile_columns(
    model: Model, data: Dataset, review: ReviewSettings, executor: Executor
) -> tuple[dict[str, tuple[float, ...]], dict[str, UsualCells]]:
    """`ReviewRecord.plausible` and `ReviewRecord.usual`, from the training and validation rows."""
    columns = [model.encoder.columns[at] for at in np.flatnonzero(model.selector.needed)]
    if not columns:
        return {}, {}
    train, valid = (_sample(model, source, executor) for source in (data.train, data.valid))
    cells, masks = np.concatenate([train.cells, valid.cells]), np.concatenate([train.masks, valid.masks])
    numbers = np.array([column.ordered for column in columns])
    depth = math.ceil(masks[:, numbers].sum() / len(cells) ** 2 / _BEYOND_RANGE)
    unseen = np.zeros_like(masks)
    for at in np.flatnonzero(~numbers).tolist():
        unseen[:, at] = np.r_[_stand_for_unseen(train.cells[:, at]), valid.cells[:, at] == 0]
    lacking, masks = masks & is_unfetched(cells), masks & ~is_unfetched(cells)
    marks: dict[SuspectKind, Masks] = {"missing": np.isnan(cells) & masks, "unseen": unseen & masks}
    expected = {kind: _as_if_fetched(marked, masks, lacking) for kind, marked in marks.items()}
    ordinary = _ordinary(expected, len(train.cells), review.suspect_share)

    plausible, usual = {}, {}
    for at, column in enumerate(columns):
        known = np.sort(cells[~np.isnan(cells[:, at]) & ~is_special(cells[:, at]), at])
        one = UsualCells(ordinary[at], few_values=not numbers[at] or len(np.unique(known)) <= _FEW_VALUES)
        ordered = column.temporal or _follows_order(train.cells[:, at], numbers[at])
        if numbers[at] and len(known):
            low, high = _range(known.astype(np.float64), review.range_margin, depth)
            gaps = sorted(_gaps(column, known, depth)) if column.quantity else []
            plausible[column.name] = _without(low, high, gaps)
            ahead = _DAYS_AHEAD / column.scale if column.temporal else _RANGES_AHEAD * float(np.ptp(known))
            one = replace(one, sizes=_sizes(column, known), ahead=(high, high + ahead) if ordered else None)
        counts = _counts(column, one, cells[masks[:, at], at], int(marks["unseen"][:, at].sum()), ordered)
        usual[column.name] = replace(one, counts=counts)
    return plausible, usual


def _sample(model: Model, source: RowSource, executor: Executor) -> _Sample:
    """Each shard is a random sample, so the first few will do."""
    rows = min(_MOST_ROWS, _MOST_CELLS // int(model.selector.needed.sum()))
    shards = min(source.shard_count, math.ceil(source.shard_count * rows / max(len(source), 1)))
    parts = executor.map(partial(_needed_cells, model, source, rows), range(shards))
    cells, masks, ids = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(ids, kind="stable")
    return _Sample(cells[order], masks[order])


def _needed_cells(model: Model, source: RowSource, most: int, index: int) -> tuple[Cells, Masks, NDArray[np.int64]]:
    rows, needed = source.shard(index), model.selector.needed
    rows = rows.take(slice(None, None, max(len(rows) // most, 1)))
    return rows.cells[:, needed], model.masks(rows.cells)[:, needed], rows.ids


def _as_if_fetched(marked: Masks, fetched: Masks, lacking: Masks) -> Masks:
    """With the cells that a log lacks marked as often as those of their column that it has."""
    if not lacking.any():
        return marked
    rates = marked.sum(axis=0) / fetched.sum(axis=0).clip(min=1)
    return marked | (lacking & (np.random.default_rng(0).random(marked.shape, np.float32) < rates))


def _stand_for_unseen(codes: Cells) -> Masks:
    """The training cells whose category would have had no level without them: it takes two rows to make one."""
    _, index, counts = np.unique(codes, return_inverse=True, return_counts=True)
    return (codes == 0) | ((counts[index] <= 2) & ~np.isnan(codes))


def _ordinary(marks: dict[SuspectKind, Masks], training_rows: int, share: float) -> list[tuple[SuspectKind, ...]]:
    """For each column, the kinds that are too common to flag. The rarest are flagged, up to `share` of the rows."""
    rows, columns = marks["missing"].shape
    ordinary: list[tuple[SuspectKind, ...]] = [()] * columns
    flagged = np.zeros(rows, bool)
    candidates = [(int(marked[:, at].sum()), at, kind) for kind, marked in marks.items() for at in range(columns)]
    for _, at, kind in sorted(candidate for candidate in candidates if candidate[0]):
        more = flagged | marks[kind][:, at]
        if all(part.sum() <= share * len(part) for part in np.split(more, [training_rows])):
            flagged = more
        else:
            ordinary[at] += (kind,)
    return ordinary


def _follows_order(cells: Cells, number: bool) -> bool:
    """Whether neighbouring rows of the input are alike, as in a counter or a month. A batch then shows only a part."""
    known = cells[~np.isnan(cells)]
    _, index, counts = np.unique(known, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return False
    if not number:
        return bool((index[1:] != index[:-1]).mean() < 0.05 * (1 - ((counts / len(known)) ** 2).sum()))
    ranks = (counts.cumsum() - counts / 2)[index]
    return bool((np.diff(ranks) ** 2).mean() < 0.1 * ranks.var())


def _range(known: Float64s, margin: float, depth: int) -> tuple[float, float]:
    """The training range with its margin. With few rows, a heavy tail reaches further.

    A tail grows by the ratio between the last value's distance from the median and that of the `depth`-th last.
    That leaves about 1 / (rows * depth) of a power law beyond it.
    """
    middle, reach, inner = known[len(known) // 2], margin * (known[-1] - known[0]), _inner(len(known), depth)

    def distance(last: float, earlier: float) -> float:
        return max(last + reach, last * last / max(earlier, last / _MOST_WIDENING) if last else 0)

    below, above = middle - known[[0, inner]], known[[-1, -1 - inner]] - middle
    return float(middle - distance(*below)), float(middle + distance(*above))


def _inner(count: int, depth: int) -> int:
    return max(min(depth - 1, count // 4), 0)


def _gaps(column: Column, known: Cells, depth: int) -> Iterator[tuple[np.float32, np.float32]]:
    """Closed spans that training never had: the other sign, sizes far below its smallest, and codes for missing."""
    zero = np.float32(column.cell_of(0))
    offsets = known.astype(np.float64) - zero
    for side, away, back in ((1, _UP, _DOWN), (-1, _DOWN, _UP)):
        sizes, end = np.sort(side * offsets[side * offsets > 0]), away
        if len(sizes):
            least = sizes[0] / max(_NEARER_ZERO, sizes[_inner(len(sizes), depth)] / sizes[0])
            end = next_float32(np.float32(zero + side * least), back)
        start = next_float32(zero, away)
        if side * start <= side * end:
            yield min(start, end), max(start, end)
    for code in (0, *MISSING_CODES):
        cell = np.float32(column.cell_of(code))
        near = (np.abs(known - cell) <= _CODE_NEIGHBOURS / column.scale).mean() / (2 * _CODE_NEIGHBOURS)
        if cell not in known and (near < _CODE_BY_CHANCE or (code == 0 and not known[0] < zero < known[-1])):
            yield cell, cell


def _without(low: float, high: float, gaps: list[tuple[np.float32, np.float32]]) -> tuple[float, ...]:
    """The ends of the spans that ascending `gaps` leave of a range."""
    ends, start, last = [], np.float32(max(low, -LARGEST_CELL)), np.float32(high)
    for first, final in [*gaps, (_UP, _UP)]:
        if start <= (end := min(next_float32(first, _DOWN), last)):
            ends += [float(start), float(end)]
        start = max(start, next_float32(final, _UP))
    return tuple(ends)


def _sizes(column: Column, known: Cells) -> tuple[float, float] | None:
    sizes = np.abs(known.astype(np.float64) - column.cell_of(0))
    if not column.quantity or not sizes.any():
        return None
    low, middle, high = np.quantile(sizes[sizes > 0], [0.1, 0.5, 0.9]).tolist()
    return min(low, middle / _OTHER_UNITS), max(high, middle * _OTHER_UNITS)


def _counts(column: Column, usual: UsualCells, read: Cells, unseen: int, ordered: bool) -> dict[str, tuple[int, int]]:
    """The signs that apply to the column, in its read cells."""
    counts = tally_column(column, usual, read, np.isnan(read) & ("missing" not in usual.ordinary)).by_sign()
    commonest = np.unique(read[~np.isnan(read)], return_counts=True)[1].max(initial=0)
    counts |= {"unseen": (unseen, counts["unseen"][1]), "constant": (int(commonest), counts["constant"][1])}
    if ordered or column.exposure:  # one day's rows share their date, and a batch of quotes its term
        del counts["constant"]
        counts = {sign: pair for sign, pair in counts.items() if sign not in ("zero", "code") or not pair[0]}
    return {sign: pair for sign, pair in counts.items() if pair[1]}
