"""The decision threshold, from costs or from an alert budget."""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.config.decision import DecisionSettings
from diwift_dist.errors import InputError
from diwift_dist.estimates import Floats, mean
from diwift_dist.evaluation.positive_class import positive_index, required_positive
from diwift_dist.evaluation.ranking import Ranking
from diwift_dist.evaluation.scoring import score_split
from diwift_dist.executor import SerialExecutor
from diwift_dist.model import Model
from diwift_dist.tables.rows import RowSource

logger = logging.getLogger(__name__)


def check_decision(classes: NDArray, settings: DecisionSettings) -> None:
    """Refuse, before any training, settings that these classes cannot meet."""
    if len(classes) != 2 and (settings.sets_threshold or settings.positive is not None):
        found = f"the label has {len(classes)}" if len(classes) else "this is regression"
        raise InputError(f"Costs of errors, an alert budget and a positive class need two classes; {found}.")
    if settings.alert_budget is not None:
        required_positive(classes, settings, "The alerts of a budget depend")
    elif (settings.false_positive_cost or 1.0) != (settings.false_negative_cost or 1.0):
        required_positive(classes, settings, "The costs of errors depend")
    positive_index(classes, settings)


def with_threshold(model: Model, valid: RowSource, settings: DecisionSettings) -> Model:
    """The model with the threshold that the settings ask for; unchanged if they ask for none, or if it has its own."""
    classes = model.encoder.classes
    check_decision(classes, settings)
    if not settings.sets_threshold or model.threshold is not None:
        return model
    positive = positive_index(classes, settings)
    kept = score_split([model], valid, SerialExecutor()).scores[0].kept
    # A saved threshold is always on the second class. Negating, unlike 1 - p, keeps every score distinct.
    sign = 1 if positive else -1
    is_positive, scores = kept.truth == positive, sign * kept.probabilities[:, 1]
    ranking = Ranking(is_positive, scores, kept.weights)
    thresholds = _thresholds(sign * ranking.scores, positive)
    if settings.alert_budget is not None:
        alerts = ranking.true_positives + ranking.false_positives
        levels = np.searchsorted(alerts, settings.alert_budget * alerts[-1] * (1 + 1e-12), side="right")
        if levels == 0:
            logger.warning("No threshold raises any alert within the budget: too many rows share the highest score.")
        return replace(model, threshold=float(thresholds[levels]))

    false_alert, miss = settings.false_positive_cost or 1.0, settings.false_negative_cost or 1.0
    costs = np.append(0, false_alert * ranking.false_positives - miss * ranking.true_positives)
    observed = float(thresholds[costs.argmin()])
    calibrated = (false_alert if positive else miss) / (false_alert + miss)

    def row_costs(threshold: float) -> Floats:
        alerted = (sign * scores >= threshold) == positive
        return false_alert * (alerted & ~is_positive) + miss * (~alerted & is_positive)

    # For calibrated probabilities the costs alone fix the best threshold. The cheapest one on the validation rows
    # has been fitted to their noise, so it must win clearly.
    saving = mean(row_costs(calibrated) - row_costs(observed), kept.weights)
    return replace(model, threshold=observed if saving.value > 3 * saving.standard_error else calibrated)


def _thresholds(levels: Floats, positive: int) -> Floats:
    """Threshold k alerts on the first k levels, which are probabilities of the second class in order of alarm."""
    ascending = np.sort(levels)
    below, above = ascending[:-1], ascending[1:]
    between = np.maximum((below + above) / 2, np.nextafter(below, 2))
    thresholds = np.concatenate([ascending[:1], between, np.nextafter(ascending[-1:], 2)])
    return thresholds[::-1] if positive else thresholds
