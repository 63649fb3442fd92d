"""Fit a model again without each of the vendors that it calls most, for when one is down."""

from itertools import compress

import numpy as np

from diwift_dist.config import Settings
from diwift_dist.costs.limits import Limits
from diwift_dist.executor import Executor
from diwift_dist.fit.fit import fit_model
from diwift_dist.fit.record import ready_to_save
from diwift_dist.model import Model
from diwift_dist.model.calls import as_paid
from diwift_dist.model.fallbacks import Fallback, with_measures
from diwift_dist.model.saved import NO_RECORD
from diwift_dist.model.tree import Tree
from diwift_dist.runs.stages import Stages
from diwift_dist.tables.dataset import Dataset, scored_rows


def vendors_to_cover(model: Model, data: Dataset, settings: Settings) -> list[int]:
    """The groups that get a fallback, by how many rows call them. One that needs no call cannot be down."""
    if not len(model.cost_model.group_cost):
        return []
    costs, cells = model.cost_model, scored_rows(data.valid, len(data.encoder.names), settings.seed).cells
    calls = costs.groups_read(model.masks(cells)).sum(0)
    coverable = (calls > 0) & ~costs.groups_read(costs.at_hand | model.indispensable) & ~costs.members.all(1)
    ranked = np.argsort(-calls, kind="stable")
    return ranked[coverable[ranked]][: settings.selection.fallbacks].tolist()


def fit_fallbacks(
    model: Model,
    groups: list[int],
    data: Dataset,
    settings: Settings,
    executor: Executor,
    stages: Stages,
    warm_start: Model | None,
) -> tuple[Fallback, ...]:
    """Each shares the model's pretraining and screen."""
    selection, names, found = settings.selection, data.encoder.names, []
    for group in groups:
        down = model.cost_model.members[group]
        always = np.isin(names, selection.always) & ~down
        if selection.cost_cap is not None:
            assert isinstance(model.selector, Tree)
            routes = as_paid(model.selector, model.cost_model).reads
            always |= routes[(routes & down).any(1)].any(0) & ~down & ~model.cost_model.at_hand
            if not Limits.of(selection, model.cost_model).allow_fixed(always):
                continue
        without = settings.updated({"selection.always": list(compress(names, always))})
        fitted = fit_model(data, without, executor, stages, warm_start=warm_start, without=down).refitted(
            executor, stages
        )
        one = ready_to_save(fitted, data, without, executor)
        found.append(Fallback(group, one.selector, one.predictor, one.threshold, with_measures(NO_RECORD, one.review)))
    return tuple(found)
