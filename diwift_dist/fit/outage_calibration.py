"""Calibrations for a model whose routes have had vendors cut out of them.

A calibrated answer from fewer cells is the mean of the usual answer, given those cells. So the usual answers serve as
labels. They are far less noisy than the true ones, and it does no harm that the predictor has trained on the rows.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.optimize import minimize

from diwift_dist.arrays import Float64s
from diwift_dist.model import Model
from diwift_dist.model.fallbacks import Calibration, cut_out
from diwift_dist.tables.dataset import Dataset, as_rates
from diwift_dist.tables.rows import Masks, Rows, sample
from diwift_dist.tables.scorable import measured_on, whole_rows
from diwift_dist.tasks import Loss

ROWS = 2000
MEASURED = 12  # the vendors, and the columns, most read; each is calibrated alone, and with all that matter more
COMBINED = 5  # those that matter most; every set of them is calibrated
_SCALES = (0.05, 3.0)


def with_outage_calibrations(model: Model, data: Dataset, seed: int) -> Model:
    """A vendor is a line of the bill. The model must have its record, by which routes are cut."""
    if model.fallbacks is None or model.costs is None:
        return model
    lines = model.costs.lines & model.selector.needed & ~model.costs.at_hand
    if not len(lines := lines[lines.any(1) & ~(lines & model.indispensable).any(1)]):
        return model
    source = whole_rows(data.valid, model.selector.needed) or measured_on(data.valid, model.masks)
    rows = as_rates(sample(source, ROWS, seed), model.encoder)
    masks = model.masks(rows.cells)
    usual, found = model.raw_predict(rows.cells, masks), dict[tuple[int, ...], tuple[float, Calibration]]()

    def loss_without(down: Masks) -> float:
        if (columns := tuple(np.flatnonzero(down).tolist())) not in found:
            left = cut_out(model.selector, down, model.review.route_rows).masks(rows.cells)
            loss, scale, intercept = _fitted(model.task.loss, model.raw_predict(rows.cells, left), usual, rows)
            found[columns] = loss, Calibration(list(columns), scale, intercept.tolist())
        return found[columns][0]

    columns = np.flatnonzero(lines.any(0))[:, None] == np.arange(lines.shape[1])
    for units in (lines, columns):
        most_read = units[np.argsort(-(masks @ units.T).sum(0), kind="stable")[:MEASURED]]
        ranked = sorted(most_read, key=loss_without, reverse=True)
        sets = [ranked[:count] for count in range(2, len(ranked) + 1)]
        sets += [list(each) for count in range(2, COMBINED) for each in combinations(ranked[:COMBINED], count)]
        for each in (*sets, units):
            loss_without(np.logical_or.reduce(each))

    def rank(own: Calibration) -> tuple[float, int]:
        """A set comes before all its subsets, whatever the noise in their losses."""
        subsets = (loss for columns, (loss, _) in found.items() if set(columns) <= set(own.columns))
        return max(subsets), len(own.columns)

    calibrations = sorted((one for _, one in found.values()), key=rank, reverse=True)
    return replace(model, fallbacks=replace(model.fallbacks, calibrations=tuple(calibrations)))


def _fitted(loss: Loss, outputs: Float64s, usual: Float64s, rows: Rows) -> tuple[float, float, Float64s]:
    """The mean loss that is left, the scale and the intercept. outputs, usual: [rows, n_outputs]."""
    weights = rows.weights / rows.weights.sum(dtype=np.float64)
    if not loss.curved:  # a quantile is no mean, so it takes the labels; the usual answer's own shift is overfitting
        own, before = (loss.best_shift(rows.labels - each[:, 0], rows.weights) for each in (outputs, usual))
        return float(weights @ loss.value(outputs + own - before, rows.labels)), 1.0, np.array([own - before])
    targets, centre = loss.inverse_link(usual), weights @ outputs
    centred = outputs - centre

    def objective(parameters: Float64s) -> tuple[float, Float64s]:
        moved = parameters[0] * centred + parameters[1:]
        gradient = weights[:, None] * loss.soft_gradient(moved, targets)
        return weights @ loss.soft_value(moved, targets), np.r_[(gradient * centred).sum(), gradient.sum(0)]

    bounds = [_SCALES, *[(None, None)] * len(centre)]
    best = minimize(objective, np.r_[1, centre], jac=True, method="L-BFGS-B", bounds=bounds)
    return float(best.fun), float(best.x[0]), best.x[1:] - best.x[0] * centre
