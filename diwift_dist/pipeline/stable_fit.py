"""A fit that stays close to a prior, for as long as that costs no accuracy."""

import logging
from typing import TypedDict

from diwift_dist.config import Settings
from diwift_dist.evaluation.metrics import model_estimates
from diwift_dist.executor import Executor
from diwift_dist.model import Model
from diwift_dist.pipeline.fit import Fitted, fit_model
from diwift_dist.pipeline.results import ValidationScore
from diwift_dist.selection.prior import SelectorPrior, tolerates
from diwift_dist.stability.samples import scored_rows
from diwift_dist.stages import Stages
from diwift_dist.tables.dataset import Dataset

logger = logging.getLogger(__name__)


class PriorCost(TypedDict):
    """Whether the prior held, and the validation scores with and without it."""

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

    A prior would hide a real change, so it is given up where the previous model's tree is clearly worse than a new one.
    If that tree was chosen, the finished models decide, since the surrogate is harsh on a tree that it did not grow.
    """
    free = fit_model(data, settings, executor, stages, warm_start=warm_start)
    if prior is None:
        return free, None
    fitted = fit_model(data, settings, executor, stages, prior=prior, warm_start=warm_start)
    held = fitted.facts.get("prior_held", True)
    if fitted.facts.get("candidate") == "previous":
        held = _close_enough(fitted.model, free.model, data, settings)
    if not held:
        logger.info("The earlier selection no longer suits these rows, so the stability penalty is dropped")
        fitted = free
    return fitted, {"held": held, "valid": fitted.facts["valid"], "valid_without_penalty": free.facts["valid"]}


def _close_enough(steady: Model, free: Model, data: Dataset, settings: Settings) -> bool:
    rows = scored_rows(data.valid, len(data.encoder.names), settings.seed)
    with_prior, without = (model_estimates(model, rows)["d2"] for model in (steady, free))
    return with_prior is None or without is None or tolerates(settings.stability.alpha, without - with_prior)
