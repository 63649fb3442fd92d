"""A fit that stays close to a prior, for as long as that costs no accuracy."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from diwift_dist.config import Settings
from diwift_dist.evaluation.metrics import Estimate, mean
from diwift_dist.executor import Executor
from diwift_dist.model import Model
from diwift_dist.pipeline.fit import Fitted, fit_model
from diwift_dist.selection.prior import SelectorPrior
from diwift_dist.stability.samples import scored_rows
from diwift_dist.stages import Stages
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import Rows

logger = logging.getLogger(__name__)

REFERENCE_PRICE = 0.005  # of a column when fits are compared, whatever price they trained with
_STANDARD_ERRORS = 2.0
_OPTIMISM = 12.0  # nats over all validation rows: selecting sees them too, which flatters the freer fit


def fit_with_prior(
    data: Dataset,
    settings: Settings,
    executor: Executor,
    stages: Stages,
    prior: SelectorPrior | None,
    warm_start: Model | None,
) -> tuple[Fitted, dict[str, Any] | None]:
    """The fit, and what the penalty cost it on validation rows.

    Prices alone leave noise to decide the many cells that are worth little, so the selector is also pulled towards
    the prior. A pull that strong would hide a real change. It is therefore dropped, leaving the prices, when it
    clearly costs more than alpha columns' worth of score.
    """
    free = fit_model(data, settings, executor, stages, warm_start=warm_start)
    if prior is None:
        return free, None
    rows = scored_rows(data.valid, len(data.encoder.names), settings.seed)
    null_loss = free.facts["null_loss"]
    free_score = _score(free.model, rows, null_loss)
    fitted = fit_model(data, settings, executor, stages, prior=prior, warm_start=warm_start)
    cost = _score(fitted.model, rows, null_loss) - free_score
    noise = _STANDARD_ERRORS * cost.standard_error + _OPTIMISM / len(data.valid) / null_loss
    held = cost.value - noise <= settings.stability.alpha * REFERENCE_PRICE
    if not held:
        logger.info("The earlier selection no longer suits these rows, so it only tilts the prices")
        fitted = fit_model(data, settings, executor, stages, prior=replace(prior, strength=0.0), warm_start=warm_start)
    return fitted, {"held": bool(held), "valid": fitted.facts["valid"], "valid_without_penalty": free.facts["valid"]}


def _score(model: Model, rows: Rows, null_loss: float) -> Estimate:
    probabilities, masks = model.score(rows.cells)
    scores = model.encoder.task.row_losses(rows.labels, probabilities) / null_loss + REFERENCE_PRICE * masks.sum(1)
    return mean(scores, rows.weights.astype(np.float64))
