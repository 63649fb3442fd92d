"""What only a regressor has: predicted against actual, the spread of residuals, and its intervals' coverage."""

import numpy as np

from diwift_dist.estimates import proportion
from diwift_dist.evaluation.outcomes import Outcomes
from diwift_dist.evaluation.schema import Coverage
from diwift_dist.model import Model
from diwift_dist.tables.rows import Rows

SCATTER_POINTS = 800
NOMINAL_COVERAGE = 0.9
RESIDUAL_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def scatter(model: Model, rows: Rows) -> list[list[float]]:
    """A prediction and a target for each of the first rows."""
    outcomes, _ = Outcomes.of(model, rows.take(slice(SCATTER_POINTS)))
    return np.column_stack([outcomes.decisions, outcomes.truth]).tolist()


def residual_quantiles(outcomes: Outcomes) -> list[float]:
    return np.quantile(outcomes.residuals, RESIDUAL_QUANTILES, weights=outcomes.weights, method="inverted_cdf").tolist()


def coverage(model: Model, rows: Rows) -> Coverage | None:
    """None where the model had too few validation rows to give such intervals."""
    if model.intervals is None or model.intervals.coverages[-1] < NOMINAL_COVERAGE:
        return None
    (low, high), weights = model.predict_interval(rows.cells, NOMINAL_COVERAGE).T, rows.weights.astype(np.float64)
    share, interval = proportion((low <= rows.targets) & (rows.targets <= high), weights)
    width = float(np.average(high - low, weights=weights))
    return {"nominal": NOMINAL_COVERAGE, "value": share, "interval": interval, "mean_width": width, "rows": len(rows)}
