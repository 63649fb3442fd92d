"""Make the predicted total of an amount or a count match the true one."""

import math
from dataclasses import replace

import numpy as np

from diwift_dist.arrays import Float64s
from diwift_dist.model import Model
from diwift_dist.network.context import rows_to_hold
from diwift_dist.tables.rows import RowSource, sample

_SHIFT_STANDARD_ERRORS = 3.0  # by which the validation rows' total must differ, for them to set the level alone


def with_true_total(model: Model, train: RowSource, held_out: RowSource, seed: int) -> Model:
    """Under a multiplicative loss, with its intercept moved. Gamma and Tweedie fits do not match totals by themselves.

    The training rows count too, since a few validation rows of rare, large amounts would set the level by chance.
    """
    loss = model.encoder.loss
    if not loss.multiplicative:
        return model

    def outcomes(source: RowSource) -> Float64s:
        """[3, rows]: labels, predictions, and weights that add up to the source's rows."""
        rows = sample(source, rows_to_hold(len(model.encoder.names)), seed)
        return np.stack(
            [rows.labels, model.predict_with_mask(rows.cells)[0][:, 0], rows.weights * len(source) / len(rows)]
        )

    valid = outcomes(held_out)
    pooled = np.concatenate([outcomes(train), valid], axis=1)
    factor = _factor(pooled)
    errors, pooled_errors = (weights * (labels - factor * predicted) for labels, predicted, weights in (valid, pooled))
    variance = max(errors @ errors, pooled_errors @ pooled_errors * valid[2].sum() / pooled[2].sum())
    if errors.sum() ** 2 > _SHIFT_STANDARD_ERRORS**2 * variance:
        factor = _factor(valid) or factor
    intercept = model.predictor.intercept + np.float32(math.log(factor or 1.0) / loss.link.unit)
    return replace(model, predictor=replace(model.predictor, intercept=intercept))


def _factor(outcomes: Float64s) -> float:
    labels, predictions, weights = outcomes
    return float(weights @ labels / (weights @ predictions))
