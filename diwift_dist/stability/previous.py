"""An earlier run: loading it, staying close to it while that costs no accuracy, and what changed since."""

import logging
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TypedDict

import numpy as np
import pandas as pd

from diwift_dist.config import Settings
from diwift_dist.estimates import STANDARD_ERRORS
from diwift_dist.evaluation.metrics import model_estimates, model_score
from diwift_dist.executor import Executor
from diwift_dist.fit.fit import Fitted, fit_model
from diwift_dist.fit.stage import ValidationScore
from diwift_dist.model import Model
from diwift_dist.model.format import load_model
from diwift_dist.runs.stages import Stages
from diwift_dist.stability import summary
from diwift_dist.stability.measure import column_sets
from diwift_dist.stability.prior import SelectorPrior, masks_of, tolerates
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset, probe_rows, scored_rows
from diwift_dist.tables.rows import RowSource

logger = logging.getLogger(__name__)

# By which the plain fit must beat the consensus. It is high because the validation rows helped to choose that fit, and
# the consensus has passed a test on more rows already.
CONSENSUS_STANDARD_ERRORS = 3.0


class ColumnChange(TypedDict):
    """The share of rows that read a column, under each model."""

    column: str
    before: float
    after: float


class Changes(summary.Agreement):
    """How a model's masks differ from the previous model's."""

    rows_changed: int
    columns_came: list[str]
    columns_went: list[str]
    columns: list[ColumnChange]


def load_previous(settings: Settings) -> Model | None:
    folder = settings.stability.previous
    return None if folder is None else load_model(Location.of(folder))


def compare_models(previous: Model, model: Model, rows: RowSource, seed: int) -> Changes:
    """How the explanations of held-out rows, coded by `model`'s encoder, differ between the two models."""
    names = list(dict.fromkeys([*model.encoder.names, *previous.encoder.names]))
    cells = probe_rows(rows, len(names), seed).cells
    frames = (
        pd.DataFrame(masks_of(previous, model.encoder, cells), columns=previous.encoder.names),
        pd.DataFrame(model.masks(cells), columns=model.encoder.names),
    )
    masks = np.stack([frame.reindex(columns=names, fill_value=False).to_numpy(bool) for frame in frames])
    before, after = column_sets(masks)
    return {
        **summary.agreement(masks, names, {*previous.routing_columns, *model.routing_columns}),
        "rows_changed": int((masks[0] != masks[1]).any(1).sum()),
        "columns_came": list(compress(names, after & ~before)),
        "columns_went": list(compress(names, before & ~after)),
        "columns": [
            {"column": name, "before": float(old), "after": float(new)}
            for name, old, new in zip(names, *masks.mean(1), strict=True)
            if old or new
        ],
    }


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
    without: tuple[int, ...] = (),
) -> tuple[Fitted, PriorCost | None]:
    """The fit, and what the penalty cost it on validation rows. A consensus that costs too much there only guides."""
    fit = partial(fit_model, data, settings, executor, stages, warm_start=warm_start, without=without)
    free = fit()
    if prior is None:
        return free, None
    fitted = fit(prior=prior)
    held = _prior_holds(fitted, free, data, settings)
    if prior.binding and not held:
        fitted, held = fit(prior=replace(prior, binding=False)), True
    if not held:
        logger.info("The earlier selection does not suit these rows, so the stability penalty is dropped")
        fitted = free
    return fitted, {"held": held, "valid": fitted.facts["valid"], "valid_without_penalty": free.facts["valid"]}


def _prior_holds(steady: Fitted, free: Fitted, data: Dataset, settings: Settings) -> bool:
    """A prior would hide a real change, so it is given up where the previous tree is clearly worse than a new one.

    If that tree or the consensus was chosen, the finished models decide, since the surrogate is harsh on a tree that it
    did not grow.
    """
    if steady.facts.get("candidate") not in ("previous", "consensus"):
        return steady.facts.get("prior_held", True)
    rows = scored_rows(data.valid, len(data.encoder.names), settings.seed)
    if steady.model.objective == "profit":
        cost, without_prior = (model_score(fit.model, rows, fit.facts["null_loss"]) for fit in (steady, free))
        return tolerates(settings.stability.alpha, cost - without_prior)
    with_prior, without = (model_estimates(fit.model, rows)["d2"] for fit in (steady, free))
    margin = CONSENSUS_STANDARD_ERRORS if steady.facts["candidate"] == "consensus" else STANDARD_ERRORS
    return with_prior is None or without is None or tolerates(settings.stability.alpha, without - with_prior, 1, margin)
