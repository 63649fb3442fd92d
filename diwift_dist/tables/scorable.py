"""The rows of a log on which a model can be measured, weighted to stand for all of its rows.

A row that lacks a cell which the model reads cannot be scored. Leaving such rows out would bias every figure, since
the old routing chose them. So their weight goes to the explored rows that would have lacked a cell too, each in
inverse proportion to its chance. Without explored rows they are only left out.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.tables.dataset import Dataset, uniform_rows
from diwift_dist.tables.rows import Cells, Masks, MemorySource, Rows, RowSource, is_unfetched

FEWEST_ROWS = 30  # that can stand for a split
FEW_LACKING = 0.1  # the share of rows that may be left out with none to stand in for them

_HELD_CELLS = 50_000_000
_ROUTING_ROWS, _ROUTING_LEAVES, _ROUTING_LEAF_ROWS = 5000, 64, 10  # of the tree that retraces the old routing
_ROUTING_CELLS = 500_000


def lacks(cells: Cells, masks: Masks) -> Masks:
    """[rows]: whether a cell in the masks was not fetched."""
    return np.logical_or.reduce(is_unfetched(cells) & masks, axis=1)


def would_lack(rows: Rows, lacking: Masks) -> NDArray[np.float64]:
    """[rows, kinds]: how likely each row was to be marked in `lacking`, of the same shape, had it not been explored.

    A log does not say which route an explored row took, so a tree learns the routing from the other rows. It sees
    another row's value in place of a cell that was not fetched, or else that gap would be all it learned.
    """
    from sklearn.tree import DecisionTreeRegressor

    assert rows.explored is not None
    rng, cells, gaps = np.random.default_rng(0), rows.cells.copy(), is_unfetched(rows.cells)
    count = min(_ROUTING_ROWS, max(_ROUTING_CELLS // cells.shape[1], 1000))
    routed = rng.permutation(np.flatnonzero(rows.explored == 0))[:count]
    if not len(routed):
        return np.ones(lacking.shape)
    for at in np.flatnonzero(gaps.any(axis=0)):
        cells[gaps[:, at], at] = 0 if gaps[:, at].all() else rng.choice(cells[~gaps[:, at], at], gaps[:, at].sum())
    tree = DecisionTreeRegressor(max_leaf_nodes=_ROUTING_LEAVES, min_samples_leaf=_ROUTING_LEAF_ROWS, random_state=0)
    return tree.fit(cells[routed], lacking[routed].astype(float)).predict(cells).reshape(lacking.shape)


def scorable(rows: Rows, masks: Masks) -> Rows:
    """The rows that have every cell in `masks`, which is [rows, columns] or [columns]. There may be none."""
    return without_rows(rows, lacks(rows.cells, masks))


def without_rows(rows: Rows, lacking: Masks) -> Rows:
    """The others, among which the explored ones stand in for the marked rows."""
    if not lacking.any():
        return rows
    weights = rows.weights.astype(np.float64)
    if rows.explored is not None and (stand_ins := (rows.explored > 0) & ~lacking).any():
        shares = stand_ins * weights * would_lack(rows, lacking[:, None])[:, 0] * (1 / rows.explored.clip(min=1e-9) - 1)
        if shares.any():  # twice what they stand for in theory is as far as so few rows are stretched
            weights = weights + shares * min(weights[lacking].sum() / shares.sum(), 2.0)
    kept = replace(rows, weights=weights.astype(np.float32)).take(~lacking)
    return replace(kept, weights=kept.weights / kept.weights.mean()) if kept.weights.any() else kept


def scorable_source(source: RowSource, masks: Callable[[Cells], Masks]) -> RowSource | None:
    """The same of a source, or of as much as fits in memory. None if too few rows are left."""
    first = source.shard(0)
    if first.explored is None:
        return source
    rows = uniform_rows(source, _HELD_CELLS // first.cells.shape[1], seed=0)
    rows = rows.take(rows.weights > 0)
    kept = scorable(rows, masks(rows.cells))
    return MemorySource(kept, len(source.stratum_counts)) if len(kept) >= min(FEWEST_ROWS, len(rows)) else None


def measured_on(source: RowSource, masks: Callable[[Cells], Masks]) -> RowSource:
    """The scorable rows or, where those are too few, all the rows with the cells that they lack hidden."""
    return scorable_source(source, masks) or source


def is_log(data: Dataset) -> bool:
    return "log" in data.facts


def ever_fetched(data: Dataset) -> Masks:
    """[columns]: those that some training row has."""
    return ~np.isin(data.encoder.names, data.facts["log"]["never_fetched"] if is_log(data) else [])


def whole_rows(source: RowSource, columns: Masks) -> RowSource | None:
    """The rows that have all these columns. None if they are too few, or if only the old routing chose them."""
    found = scorable_source(source, lambda cells: columns)
    if found is None or found is source:
        return found
    return found if stands_for_all(found.shard(0), lacks(source.shard(0).cells, columns).mean()) else None


def stands_for_all(kept: Rows, lacking_share: float) -> bool:
    """Whether scorable rows are a fair sample: few were left out, or enough explored rows stand in for those."""
    explored = 0 if kept.explored is None else np.count_nonzero(kept.explored)
    return bool(lacking_share <= FEW_LACKING or explored >= FEWEST_ROWS)


def whole_dataset(data: Dataset) -> Dataset | None:
    """Each split's whole rows; None if one has too few."""
    if not is_log(data):
        return data
    columns = np.ones(len(data.encoder.names), bool)
    train, valid = whole_rows(data.train, columns), whole_rows(data.valid, columns)
    test = data.test and whole_rows(data.test, columns)
    if train is None or valid is None or (data.test and test is None):
        return None
    facts = data.facts.copy()
    del facts["log"]
    return replace(data, train=train, valid=valid, test=test, key=f"{data.key}/whole", facts=facts)


def require_whole(data: Dataset, method: str) -> Dataset:
    """The same, for a method that looks at every cell."""
    if (whole := whole_dataset(data)) is None:
        raise InputError(
            f"{method} needs rows with every cell, and this log has fewer than {FEWEST_ROWS} such explored rows in one "
            "of its splits. Collect more with explore, or use a whole table"
        )
    return whole
