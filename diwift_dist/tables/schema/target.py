"""What a target column holds: classes and their spellings, or groups of rows with far-out numbers."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.tables.limits import MAX_CLASSES
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells
from diwift_dist.tables.schema.parsing import parse_numbers
from diwift_dist.tables.text import as_array, distinct, keys_of, other_spellings, quoted

NO_LABEL = -1
UNKNOWN_LABEL = -2
USE_REGRESSION = "To predict it as a number, add --task regression (in Python, use DIWIFTRegressor)"
ANY_READING = Notation("decimal", "decimal", "day")
"""Enough to tell numbers from text, and zero from the rest, before a column's notation is settled."""
_MOST_GRADES = 20  # a value that is not whole counts twice
Flags = NDArray[np.bool_]

_MAX_CONDITIONS = 3  # that together mark a group
_MIN_WILD_SHARE = 0.25  # of a group's rows
_EVIDENCE = 3.0  # nats, beyond those that the search among conditions finds by chance
_CUTS = 8  # the most values of one column at which a condition is tried


def _label_keys(text: pa.Array) -> pa.Array:
    """As for any category, and a closing full stop is ignored too."""
    return keys_of(pc.replace_substring_regex(text, r"([^.])\.$", r"\1"))


def count_spellings(array: pa.Array) -> Counter[str]:
    text, index = distinct(array)
    counts: Counter[str] = Counter()
    for spelling, count in zip(text.to_pylist(), np.bincount(index, minlength=len(text)).tolist(), strict=True):
        if spelling is not None:
            counts[spelling] += count
    return counts


def group_spellings(counts: Mapping[str, int]) -> list[list[str]]:
    """The spellings of each class, the commonest first."""
    spellings = sorted(counts, key=lambda spelling: (-counts[spelling], spelling))
    groups: dict[str, list[str]] = {}
    for spelling, key in zip(spellings, _label_keys(pa.array(spellings, pa.string())).to_pylist(), strict=True):
        groups.setdefault(key, []).append(spelling)
    return list(groups.values())


def merged_notices(groups: list[list[str]]) -> list[str]:
    return [f"The labels {quoted(group)} are read as one class." for group in groups if len(group) > 1]


def refuse_many_classes(groups: list[list[str]], what: str) -> None:
    if len(groups) > MAX_CLASSES:
        examples = quoted((group[0] for group in groups[:3]), 3)
        advice = USE_REGRESSION if looks_like_a_quantity(groups) else "The target must be a class label"
        raise InputError(
            f"{what} has more than {MAX_CLASSES} different values ({examples}, ...), so it looks continuous or like "
            f"an id. {advice}"
        )


def looks_like_a_quantity(groups: list[list[str]]) -> bool:
    """Whether the classes are numbers, and too many to be codes or grades."""
    numbers = parse_numbers(pa.array([group[0] for group in groups], pa.string()), ANY_READING)[0]
    fractions = np.count_nonzero(numbers > np.floor(numbers))
    return bool(np.isfinite(numbers).mean() > 0.9 and len(groups) + fractions > _MOST_GRADES)


def check_classes(groups: list[list[str]], what: str) -> None:
    refuse_many_classes(groups, what)
    if not groups:
        raise InputError(f"{what} is empty in every row")
    if len(groups) == 1:
        raise InputError(f"{what} holds only one class, {groups[0][0]!r}; a classifier needs at least two")


def classes_from_text(groups: list[list[str]], keep_text: bool) -> NDArray:
    """Whole numbers and truth values get their own type, unless the file itself says that they are text."""
    names = [group[0] for group in groups]
    if not keep_text:
        keys = _label_keys(pa.array(names)).to_pylist()
        if all(re.fullmatch(r"-?(0|[1-9]\d{0,17})([.,]00?)?\.?", name) for name in names):
            return np.sort(np.array([int(key) for key in keys]))
        if set(keys) == {"false", "true"}:
            return np.array([False, True])
    return np.array(sorted(names), object)


def classes_from_values(labels: NDArray, groups: list[list[str]]) -> NDArray:
    """For each class, one of the user's own values."""
    text, index = distinct(as_array(labels))
    first = np.unique(index, return_index=True)[1]
    rows = dict(zip(text.to_pylist()[::-1], first[::-1], strict=True))
    classes = labels[[rows[group[0]] for group in groups]]
    try:
        return np.sort(classes)
    except TypeError:
        raise InputError(f"The labels mix text and other types: {quoted(classes)}") from None


def label_codes(array: pa.Array, classes: NDArray) -> NDArray[np.int64]:
    """Each row's index in `classes`, NO_LABEL or UNKNOWN_LABEL."""
    text, index = distinct(array)
    known, order = distinct(as_array(classes))
    names = known.take(order).to_pylist()
    codes = pc.index_in(_label_keys(text), _label_keys(pa.array(names, pa.string())))
    if codes.null_count > text.null_count:
        places = {spelling: at for at, name in enumerate(names) for spelling in (name, *other_spellings(name))}
        found = ((places.get(each) for each in (cell, *other_spellings(cell or ""))) for cell in text.to_pylist())
        others = [next((at for at in each if at is not None), None) for each in found]
        codes = pc.coalesce(codes, pa.array(others, codes.type))
    codes = codes.fill_null(UNKNOWN_LABEL)
    return pc.if_else(text.is_valid(), codes, NO_LABEL).to_numpy().astype(np.int64)[index]


def marked_groups(cells: Cells, wild: Flags) -> Iterator[Flags]:
    """The wild rows of each group in which they are common. It takes two, since any one row can be singled out."""
    wild = wild.copy()
    while wild.sum() > 1 and (group := _group(cells, wild)) is not None:
        yield group
        wild &= ~group


def _group(cells: Cells, wild: Flags) -> Flags | None:
    """Narrows the rows by one condition at a time, each time by that under which the wild ones are likeliest."""
    rows, search = np.arange(len(cells)), 0.0

    def evidence(members: NDArray[np.intp]) -> float:
        found = int(wild[members].sum())
        return found * math.log(found / len(members) / wild.mean()) if found > 1 else 0.0

    for _ in range(_MAX_CONDITIONS):
        options = (rows[met] for column in cells[rows].T for met in _conditions(column, wild[rows]))
        rows = max(options, key=evidence)
        search += math.log(3 * cells.shape[1] * min(wild.sum(), _CUTS))
        if wild[rows].mean() >= _MIN_WILD_SHARE and evidence(rows) > search + _EVIDENCE:
            return wild & np.isin(np.arange(len(wild)), rows)
        if not evidence(rows):
            break
    return None


def _conditions(column: NDArray[np.float32], wild: Flags) -> Iterator[Flags]:
    yield from (np.isnan(column), ~np.isnan(column))
    values = np.sort(column[wild & ~np.isnan(column)])
    for value in np.unique(values[np.linspace(0, len(values) - 1, min(len(values), _CUTS)).astype(int)]):
        yield from (column == value, column >= value, column <= value)
