"""A fit that stays close to a prior, for as long as that costs no accuracy."""

import logging
from dataclasses import replace
from typing import TypedDict

from diwift_dist.config import Settings
from diwift_dist.evaluation.model_score import REFERENCE_PRICE, model_score
from diwift_dist.executor import Executor
from diwift_dist.model import Model
from diwift_dist.pipeline.fit import Fitted, fit_model
from diwift_dist.pipeline.results import ValidationScore
from diwift_dist.selection.prior import SelectorPrior
from diwift_dist.stability.samples import scored_rows
from diwift_dist.stages import Stages
from diwift_dist.tables.dataset import Dataset

logger = logging.getLogger(__name__)

_STANDARD_ERRORS = 2.0
_OPTIMISM = 12.0  # nats over all validation rows: selecting sees them too, which flatters the freer fit


class PriorCost(TypedDict):
    """Whether the prior held at its full strength, and the validation scores with and without it."""

    held: bool
    valid: ValidationScore
    valid_without_penalty: ValidationScore


def fit_with_prior(
    data: Dataset,
    settings: Settings,
    executor: Executor,
    stages: Stages,
    prior: SelectorPrior | None,
    warm_start: Model | None,
) -> tuple[Fitted, PriorCost | None]:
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
    free_score = model_score(free.model, rows, null_loss)
    fitted = fit_model(data, settings, executor, stages, prior=prior, warm_start=warm_start)
    cost = model_score(fitted.model, rows, null_loss) - free_score
    noise = _STANDARD_ERRORS * cost.standard_error + _OPTIMISM / len(data.valid) / null_loss
    held = cost.value - noise <= settings.stability.alpha * REFERENCE_PRICE
    if not held:
        logger.info("The earlier selection no longer suits these rows, so it only tilts the prices")
        fitted = fit_model(data, settings, executor, stages, prior=replace(prior, strength=0.0), warm_start=warm_start)
    return fitted, {"held": bool(held), "valid": fitted.facts["valid"], "valid_without_penalty": free.facts["valid"]}
