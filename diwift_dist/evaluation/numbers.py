"""The figures for a numeric target: bands of predictions, residuals, and the coverage of intervals."""

import numpy as np

from diwift_dist.disclosure import even_bands
from diwift_dist.estimates import proportion
from diwift_dist.evaluation.metrics import Outcomes
from diwift_dist.evaluation.schema import (
    Coverage,
    Details,
    Evaluation,
    LossFacts,
    PredictionBand,
)
from diwift_dist.model import Model
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Rows

PREDICTION_BANDS = 40
NOMINAL_COVERAGE = 0.9
RESIDUAL_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def add_number_figures(evaluation: Evaluation, details: Details, model: Model, ours: Outcomes, examples: Rows) -> None:
    details["bands"] = prediction_bands(ours)
    if covered := coverage(model, examples):
        evaluation["coverage"] = covered


def loss_facts(encoder: Encoder) -> LossFacts:
    loss, exposure = encoder.loss, None if encoder.exposure is None else encoder.names[encoder.exposure]
    return {"title": loss.title, "metric": loss.primary_metric, "factors": loss.multiplicative, "exposure": exposure}


def prediction_bands(outcomes: Outcomes) -> list[PredictionBand]:
    """Groups of rows with like predictions, from the lowest up."""
    return [_band(outcomes.take(members)) for members in even_bands(outcomes.decisions, PREDICTION_BANDS)]


def _band(own: Outcomes) -> PredictionBand:
    predicted, actual = own.mean(own.decisions).value, own.mean(own.truth).value
    spread = own.mean(np.square(own.residuals - (actual - predicted))).value ** 0.5
    return {"rows": own.rows, "predicted": predicted, "actual": actual, "spread": spread}


def residual_quantiles(outcomes: Outcomes) -> list[float]:
    return np.quantile(outcomes.residuals, RESIDUAL_QUANTILES, weights=outcomes.weights, method="inverted_cdf").tolist()


def coverage(model: Model, rows: Rows) -> Coverage | None:
    """None where the model had too few validation rows to give such intervals."""
    if model.intervals is None or model.intervals.coverages[-1] < NOMINAL_COVERAGE:
        return None
    (low, high), weights = model.predict_interval(rows.cells, NOMINAL_COVERAGE).T, rows.weights.astype(np.float64)
    share, interval = proportion((low <= rows.targets) & (rows.targets <= high), weights, rows.clusters)
    width = float(np.average(high - low, weights=weights))
    return {"nominal": NOMINAL_COVERAGE, "value": share, "interval": interval, "mean_width": width, "rows": len(rows)}
