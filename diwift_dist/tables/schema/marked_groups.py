"""Tell a target's wild values from those of a rare group that the columns mark, such as plants among homes."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from diwift_dist.tables.rows import Cells

Flags = NDArray[np.bool_]

_MAX_CONDITIONS = 3  # that together mark a group
_MIN_WILD_SHARE = 0.25  # of a group's rows
_EVIDENCE = 3.0  # nats, beyond those that the search among conditions finds by chance
_CUTS = 8  # the most values of one column at which a condition is tried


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
