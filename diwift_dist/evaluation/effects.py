"""How the prediction follows each column that the model reads: partial dependence, routing included."""

import numpy as np

from diwift_dist.disclosure import MIN_GROUP_ROWS
from diwift_dist.estimates import Floats
from diwift_dist.evaluation.schema import Effect
from diwift_dist.model import Model
from diwift_dist.review.outputs import reported_outputs
from diwift_dist.tables.encoder import ordinary
from diwift_dist.tables.formatting import cell_texts
from diwift_dist.tables.rows import Cells, Rows

GRID_POINTS = 13
LEVELS = 8
_PREDICTED_CELLS = 1_500_000
_FEWEST_ROWS, _MOST_ROWS = 12, 150


def effect_curves(model: Model, rows: Rows, output: int) -> list[Effect]:
    """The curve with the widest swing first. `rows` come in random order; `output` is the class to follow.

    Each curve sets one column to the same value in a sample of the rows that read it, and leaves the rest as they are.
    """
    masks = model.masks(rows.cells)
    read = np.flatnonzero(masks.sum(axis=0) >= MIN_GROUP_ROWS)
    count = int(np.clip(_PREDICTED_CELLS / GRID_POINTS / max(len(read), 1) / masks.shape[1], _FEWEST_ROWS, _MOST_ROWS))
    effects = [_effect(model, rows.take(np.flatnonzero(masks[:, at])), int(at), count, output) for at in read]
    drawn = [effect for effect in effects if effect["predictions"] or effect["when_missing"] is not None]
    return sorted(drawn, key=lambda effect: -np.ptp(effect["predictions"] or [0]))


def _effect(model: Model, readers: Rows, at: int, count: int, output: int) -> Effect:
    column, cells = model.encoder.columns[at], readers.cells[:, at]
    grid, gaps = _grid(cells[~np.isnan(ordinary(cells))], column.kind == "category"), bool(np.isnan(cells).any())
    special = column.special_cells[np.isin(column.special_cells, cells)]
    means = _mean_predictions(model, readers.take(slice(count)), at, np.r_[grid, special, [np.nan] * gaps], output)
    return {
        "column": column.name,
        "kind": column.kind,
        "rows": min(count, len(readers)),
        "values": np.asarray(column.decode(grid) if column.kind == "number" else column.values(grid)).tolist(),
        "texts": cell_texts(column, grid),
        "predictions": means[: len(grid)].tolist(),
        "when_missing": float(means[-1]) if gaps else None,
        "when_special": dict(zip(cell_texts(column, special), means[len(grid) :].tolist(), strict=False)),
    }


def _grid(cells: Cells, categorical: bool) -> Cells:
    """The commonest categories, or values that occur, from the 2nd to the 98th percentile."""
    values, counts = np.unique(cells, return_counts=True)
    if categorical:
        return values[np.argsort(-counts, kind="stable")[: min(LEVELS, np.count_nonzero(counts >= MIN_GROUP_ROWS))]]
    if len(values) <= GRID_POINTS:
        return values
    grid = np.unique(np.quantile(cells, np.linspace(0.02, 0.98, GRID_POINTS), method="nearest"))
    if len(grid) < GRID_POINTS // 2:  # one value fills most rows, and the rest deserve a look
        grid = np.union1d(grid, np.quantile(values, np.linspace(0.02, 0.9, GRID_POINTS - len(grid)), method="nearest"))
    return grid


def _mean_predictions(model: Model, rows: Rows, at: int, grid: Floats, output: int) -> Floats:
    if not len(grid):
        return grid
    cells = np.tile(rows.cells, (len(grid), 1))
    cells[:, at] = np.repeat(grid, len(rows))
    predictions = reported_outputs(model, cells, model.masks(cells))[:, output]
    return np.average(predictions.reshape(len(grid), len(rows)), axis=1, weights=rows.weights)
