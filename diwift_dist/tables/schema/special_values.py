"""Find the codes in a column of numbers: a few repeated values that stand clearly apart from the rest."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from diwift_dist.tables.schema.parsing import FEW_VALUES, Values

Counts = NDArray[np.intp]

_MOST_CODES = 10  # at one end of a column
_REPEATED, _OFTEN = 3, 10  # rows
_CLEAR = 3  # a factor between two gaps, or between two counts
_NEIGHBOURS = 5
_SCORES = (250, 999)  # a credit score's range, beside which 0 means that there is none
_CUSTOMARY = re.compile(r"-?(9+[78]?|77+|88+)(\.9+)?")  # such as 98, -999, 8888 and 99.9


def evident_codes(values: Values) -> tuple[float, ...]:
    """Ascending. Such as 999 beside 0 to 80, or -9, -8 and -7 in a column that is otherwise never negative."""
    known, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    low, high, last = 0, len(known), None
    while (low, high) != last:  # a code at one end widens the range against which the other end is judged
        last = low, high
        high -= _far_out(known[low:high][::-1], counts[low:high][::-1])
        low += _far_out(known[low:high], counts[low:high])
    low += _below_zero(known[low:high], counts[low:high])
    return (*known[:low].tolist(), *known[high:].tolist())


def distorting_codes(values: Values, known: Values) -> tuple[float, ...]:
    """The evident codes of a column whose scale and range one such as -999 or 9999999 would spoil.

    A nearer one may be a cap, which has its place in the order. known: the distinct values, sorted.
    """
    ends = [end for end in (*known[:1], *known[-1:]) if abs(end) >= 97 and _customary(end)]
    codes = evident_codes(values) if ends else ()
    if not (ends := [end for end in ends if end in codes]):
        return ()
    low, high = np.setdiff1d(known, codes)[[0, -1]]
    far = any(max(low - end, end - high) > _CLEAR * (high - low) or end < 0 <= low for end in ends)
    return codes if far else ()


def listed(codes: Iterable[float]) -> str:
    return ", ".join(f"{code:z.15g}" for code in codes)


def is_far_nines(end: float, rest: Values, rows: int) -> bool:
    """Whether a column's lowest or highest value is one such as -999, far from the rest. rest: from it inwards."""
    nines = re.fullmatch("-?99(9*[789])?", listed([end])) and (abs(end) > 99 or rows >= _REPEATED)
    return bool(nines and (abs(end - rest[0]) > abs(rest[-1] - rest[0]) / 2 or end < 0 <= rest[0]))


def _step(known: Values) -> float:
    """The usual gap between the first few values."""
    return float(np.median(np.abs(np.diff(known[: _NEIGHBOURS + 1]))))


def _customary(value: float) -> bool:
    return bool(_CUSTOMARY.fullmatch(f"{value:z.7g}" if value % 1 else f"{value:z.0f}"))


def _far_out(known: Values, counts: Counts) -> int:
    """How many of the first values are codes beyond a wide gap. known: distinct, from one end inwards."""
    if len(known) > FEW_VALUES and is_far_nines(known[0], known[1:], counts[0]):
        return 1
    for size in range(1, min(_MOST_CODES, len(known) - 2) + 1):
        codes, rest, rows = known[:size], known[size:], counts[:size].sum()
        gap, spread = abs(codes[-1] - rest[0]), abs(rest[-1] - rest[0])
        if rows < _REPEATED * size or gap < _CLEAR * _step(rest):
            continue
        if _customary(codes[0]) and all(_customary(code) or abs(code - codes[0]) < _MOST_CODES for code in codes):
            prices = np.mean(rest % 10 == 9) >= 0.5  # such as 199, 299 and 999
            apart = not prices and (gap > spread / 10 if rows >= _OFTEN else gap > spread / 2 and abs(codes[0]) > 9)
        elif size == 1 and codes[0] == 0 and _SCORES[0] <= rest[0] < rest[-1] <= _SCORES[1]:
            apart = len(rest) > FEW_VALUES and not (rest % 1).any()
        else:
            apart = gap > _CLEAR * spread and rows >= _OFTEN * size and len(rest) > FEW_VALUES
        if apart:
            return size
    return 0


def _below_zero(known: Values, counts: Counts) -> int:
    """How many of the lowest values are codes, where only a few whole numbers are negative. known: ascending."""
    size = int((known < 0).sum())
    rest = known[size:]
    if not 0 < size <= _MOST_CODES or len(rest) < 2 or (known[:size] % 1).any():
        return 0
    # The negative values from `run` on continue the spacing of the others, as temperatures or ratings do.
    gaps = np.diff(known[: size + 1]) / _step(rest)
    run = int(np.flatnonzero((gaps >= _CLEAR) | (gaps <= 1 / _CLEAR)).max(initial=-1)) + 1
    if counts[:run].sum() < _REPEATED * run:
        return 0
    if run == size or len(rest) <= _CLEAR or counts[run:size].mean() < _REPEATED:
        return run
    if known[run] == -1 and rest[0] < 2:
        tail = counts[run] < counts[size] < counts[size + 1] and counts[run] < counts.sum() / 100
        return run if tail else size
    return size if counts[run:size].min() > _CLEAR * counts[size : size + _NEIGHBOURS].mean() else run
