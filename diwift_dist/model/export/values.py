"""What every export shares: the encoder's work as plain comparisons and lookups, and what cannot be exported."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.tree import CellSplit, LevelSplit, ScorecardSplit, Split, ThresholdSplit, Tree
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.kinds import CategoryColumn

LARGEST_VALUE = float(np.finfo(np.float64).max)


class UnknownPart(InputError):
    def __init__(self, part: object) -> None:
        super().__init__(f"This model has a part that cannot be exported: {part}")


def routing_tree(model: Model) -> Tree:
    if model.objective == "paper":
        raise InputError('A model with objective="paper" selects with a network, and cannot be exported')
    if not isinstance(model.selector, Tree):
        raise InputError('A model with a network as its selector cannot be exported; train with selection.body="tree"')
    return model.selector


def as_scorecard(split: Split) -> ScorecardSplit:
    """A split on one cell is a scorecard with one condition."""
    if isinstance(split, ThresholdSplit | LevelSplit):
        return ScorecardSplit((split,), (1,), 0)
    if isinstance(split, ScorecardSplit):
        return split
    raise UnknownPart(type(split).__name__)


def boundary(column: Column, threshold: float) -> float:
    """The largest double whose ordinary cell does not exceed the threshold, so that comparing with it splits alike.

    It is found by bisection over the doubles in their order, since no formula undoes the rounding to float32.
    """

    def double(rank: int) -> float:
        return float(np.copysign(np.int64(abs(rank)).view(np.float64), rank))

    def goes_left(value: float) -> bool:
        return bool(np.float32(column.standardised(np.array([value]))[0]) <= np.float32(threshold))

    if not goes_left(-LARGEST_VALUE):
        return -LARGEST_VALUE
    high = int(np.float64(np.inf).view(np.int64))
    low = 1 - high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if goes_left(double(middle)) else (low, middle)
    return double(low)


def missing_numbers(column: Column) -> list[float]:
    """The codes, such as -999, that were declared to mean a missing number."""
    numbers = []
    for code in column.notation.missing:
        with suppress(ValueError):
            numbers.append(float(code))
    return [number for number in numbers if np.isfinite(number)]


def spellings(column: Column) -> dict[str, float]:
    """The code of each usual way to write a category's values; NaN for a missing one. Any other text has code 0."""
    candidates = list(dict.fromkeys(_variants(column)))
    assert isinstance(column, CategoryColumn)
    codes = column.index.codes(pa.array(candidates, pa.string())).tolist()
    return {text: code for text, code in zip(candidates, codes, strict=True) if code != 0}


def _variants(column: Column) -> Iterator[str]:
    assert isinstance(column, CategoryColumn)
    for text in (*column.levels, *column.notation.missing, *column.index.loose):
        yield from (text, text.lower(), text.upper(), text.capitalize(), text.title())
        if text.lstrip("-").isdigit():  # whole numbers turn into floats as soon as their column has a gap
            yield f"{text}.0"
    yield from ("NaN", "NaT")


def codes_going_right(condition: CellSplit, column: Column) -> list[int]:
    """Of a category's own codes, from 0."""
    codes = np.arange(len(column.levels) + 1, dtype=np.float32)
    cells = np.broadcast_to(codes[:, None], (len(codes), condition.column + 1))
    return np.flatnonzero(condition.goes_right(cells)).tolist()
