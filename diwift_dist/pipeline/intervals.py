"""Prediction intervals for a regression fit: rows are set aside before it, and calibrate the intervals after it."""

from dataclasses import replace

import numpy as np

from diwift_dist import hyperparameters as hp
from diwift_dist.model import Model
from diwift_dist.model.intervals import Floats, Intervals, Spread
from diwift_dist.stability.parts import PartSource
from diwift_dist.stability.samples import uniform_rows
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import Masks, RowSource
from diwift_dist.tasks import Regression

_SEED = 0  # the split follows the run's seed already, and every fit on one table must leave out the same rows


def set_aside(data: Dataset) -> tuple[Dataset, RowSource | None]:
    """The table that fits may see, and the validation rows that they may not. Classes and tiny tables keep them all."""
    if not isinstance(data.encoder.task, Regression) or len(data.valid) < hp.INTERVAL_MIN_VALID_ROWS:
        return data, None
    parts = max(hp.INTERVAL_PARTS, round(len(data.valid) / hp.INTERVAL_ROWS))
    aside = PartSource(data.valid, 0, parts, _SEED)
    return replace(data, valid=replace(aside, complement=True), key=f"{data.key}/intervals-{parts}"), aside


def with_intervals(model: Model, valid: RowSource, aside: RowSource) -> Model:
    """The spread is fitted on `valid`, and the rows in `aside` calibrate it."""
    spread = Spread.fit(*_errors(model, valid))
    return replace(model, intervals=Intervals.calibrate(spread, *_errors(model, aside)))


def _errors(model: Model, source: RowSource) -> tuple[Floats, Masks, Floats, Floats]:
    """Predictions, masks, absolute errors in the target's units, and weights."""
    rows = uniform_rows(source, 2 * hp.INTERVAL_ROWS, _SEED)
    rows = rows.take(rows.weights > 0)
    assert rows.targets is not None
    predictions, masks = model.predict_with_mask(rows.cells)
    answers = model.answers(predictions)
    return answers, masks, np.abs(rows.targets - answers), rows.weights.astype(np.float64)
