"""What moves a model's predictions: each column's effect curve, and typical cases with their shares."""

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.disclosure import MIN_GROUP_ROWS, even_bands
from diwift_dist.evaluation.schema import Effect, TypicalCase
from diwift_dist.model import Model
from diwift_dist.review.cliffs import reported_outputs
from diwift_dist.review.rules import routes_taken
from diwift_dist.tables.encoder import ordinary
from diwift_dist.tables.rows import Cells, Rows
from diwift_dist.tasks import Regression

GRID_POINTS = 13
LEVELS = 8
_PREDICTED_CELLS = 1_500_000
_FEWEST_ROWS, _MOST_ROWS = 12, 150
LISTED_CASES = 60
LISTED_CELLS = 4000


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
    grid, gaps = _grid(cells[~np.isnan(ordinary(cells))], column.categorical), bool(np.isnan(cells).any())
    special = column.special_cells[np.isin(column.special_cells, cells)]
    means = _mean_predictions(model, readers.take(slice(count)), at, np.r_[grid, special, [np.nan] * gaps], output)
    return {
        "column": column.name,
        "kind": column.kind,
        "rows": min(count, len(readers)),
        "values": np.asarray(column.decode(grid) if column.quantity else column.values(grid)).tolist(),
        "texts": column.texts(grid),
        "predictions": means[: len(grid)].tolist(),
        "when_missing": float(means[-1]) if gaps else None,
        "when_special": dict(zip(column.texts(special), means[len(grid) :].tolist(), strict=False)),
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


def _mean_predictions(model: Model, rows: Rows, at: int, grid: Float64s, output: int) -> Float64s:
    if not len(grid):
        return grid
    cells = np.tile(rows.cells, (len(grid), 1))
    cells[:, at] = np.repeat(grid, len(rows))
    predictions = reported_outputs(model, cells, model.masks(cells))[:, output]
    return np.average(predictions.reshape(len(grid), len(rows)), axis=1, weights=rows.weights)


def typical_cases(model: Model, examples: Rows, positive: int) -> list[TypicalCase]:
    """For each route, a case from each band of its rows' predictions. The highest prediction comes first."""
    outputs, masks = model.predict_with_mask(examples.cells)
    most = np.clip(LISTED_CELLS / max(masks.sum(axis=1).mean(), 1), 10, LISTED_CASES)
    taken, scores = routes_taken(model, examples.cells), outputs[:, -1]
    groups = [
        places[band]
        for places in (np.flatnonzero(taken == route) for route in np.unique(taken))
        for band in even_bands(scores[places], max(round(most * len(places) / len(examples)), 1))
    ]
    if not groups:
        return []
    cases = _explained(model, _typical_cells(model, examples.cells, groups), [len(each) for each in groups], positive)
    return sorted(
        cases, key=lambda case: case["prediction"] if case["probability"] is None else case["probability"], reverse=True
    )


def _typical_cells(model: Model, cells: Cells, groups: list[NDArray[np.int64]]) -> Cells:
    """[groups, columns]: the median or the commonest category, and missing where most are.

    A value that few rows have would point to them, so a category becomes code 0, and a number the middle half's mean.
    """
    typical = np.full((len(groups), cells.shape[1]), np.nan, np.float32)
    for at in np.flatnonzero(model.selector.needed):
        for case, members in enumerate(groups):
            known = np.sort(cells[members, at][~np.isnan(cells[members, at])])
            if 2 * len(known) < len(members):
                continue
            is_category = model.encoder.columns[at].categorical
            value = np.bincount(known.astype(np.int64)).argmax() if is_category else known[len(known) // 2]
            if np.count_nonzero(cells[:, at] == value) < MIN_GROUP_ROWS:
                value = 0 if is_category else known[len(known) // 4 : len(known) - len(known) // 4].mean()
            typical[case, at] = value
    return typical


def _explained(model: Model, cells: Cells, sizes: list[int], positive: int) -> list[TypicalCase]:
    names, explanation = model.encoder.names, model.explain(cells)
    read = np.flatnonzero(explanation.masks.any(axis=0)).tolist()
    texts = {at: model.encoder.columns[at].texts(cells[:, at]) for at in read}
    predictions, shares = explanation.predictions, explanation.shares * model.task.sign(positive)
    if isinstance(model.task, Regression):
        answers, chances = model.answers(predictions).tolist(), [None] * len(cells)
    else:
        classes = np.array([str(label) for label in model.encoder.classes.tolist()])
        answers = classes[model.decide(predictions, cells)].tolist()
        chances = predictions[np.arange(len(cells)), model.task.followed(predictions, positive)].tolist()
    return [
        {
            "rows": size,
            "prediction": answers[row],
            "probability": chances[row],
            "cells": [
                {"column": names[column], "value": texts[column][row], "share": float(shares[row, column])}
                for column in np.argsort(-np.abs(shares[row]), kind="stable")
                if explanation.masks[row, column]
            ],
        }
        for row, size in enumerate(sizes)
    ]
