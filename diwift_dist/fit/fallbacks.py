"""Fit a model again without each of the vendors that it would miss, for when one is down."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from diwift_dist.config import Settings
from diwift_dist.costs.limits import Limits
from diwift_dist.errors import InputError
from diwift_dist.evaluation.metrics import model_estimates
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.fit.record import measure_routes, ready_to_save
from diwift_dist.model import Model
from diwift_dist.model.calls import as_paid
from diwift_dist.model.fallbacks import Fallback, Fallbacks, with_measures
from diwift_dist.model.saved import NO_RECORD
from diwift_dist.model.tree import Tree
from diwift_dist.predict.outages import outage_of
from diwift_dist.runs.stages import Stages
from diwift_dist.stability.previous import fit_with_prior
from diwift_dist.stability.prior import SelectorPrior
from diwift_dist.tables.dataset import Dataset, scored_rows
from diwift_dist.tables.rows import Masks
from diwift_dist.tables.scorable import ever_fetched, measured_on

NOT_MISSED = 0.01  # of D², and under the profit objective of errors and fees too; what a vendor's loss may cost


@dataclass(frozen=True)
class FallbackJob:
    """One fit without a group of the cost table, whose columns are among those that it does `without`."""

    data: Dataset
    settings: Settings
    stages: Stages
    group: int
    without: tuple[int, ...]
    prior: SelectorPrior | None
    warm_start: Model | None


def missed_vendors(model: Model, data: Dataset, seed: int) -> dict[int, tuple[int, ...]]:
    """Those of `model.outages` that it may cost something to cut out of the routes, from the greatest loss downwards.

    A fit without any other could gain little, since it would hardly beat the model that has every vendor.
    """
    model = replace(model, fallbacks=Fallbacks())
    if not (outages := model.outages):
        return {}
    if isinstance(model.selector, Tree):
        model = replace(model, review=replace(NO_RECORD, route_rows=measure_routes(model, data.valid)[0]))
    rows = scored_rows(measured_on(data.valid, model.masks), len(data.encoder.names), seed)
    usual = model_estimates(model, rows)

    def loss(group: int) -> float:
        """With one standard error added."""
        cut = model_estimates(model.without([outages[group]]), rows)
        if not (usual["d2"] and cut["d2"]):
            return np.inf
        losses = [(usual["d2"] - cut["d2"], 1.0)]
        if (before := usual.get("total_cost")) and (after := cut["total_cost"]):
            losses.append((after - before, before.value or 1.0))
        return max((one.value + one.standard_error) / unit for one, unit in losses)

    losses = {group: loss(group) for group in outages}
    return {group: outages[group] for group in sorted(losses, key=lambda at: -losses[at]) if losses[group] > NOT_MISSED}


def fallback_jobs(
    model: Model, data: Dataset, settings: Settings, stages: Stages, previous: Model | None, warm_start: Model | None
) -> list[FallbackJob]:
    """`model` has not trained on the validation rows."""
    selection, costs, names, jobs = settings.selection, model.cost_model, data.encoder.names, []
    for group in missed_vendors(model, data, settings.seed) if selection.fallbacks else ():
        down, bought = costs.members[group], _bought_with(model, group)
        # A vendor that a row has called already is not called again for the priced cells that it left out.
        usable = ~down & ~(costs.with_groups(bought) & costs.priced_in_group & ~bought).any(0)
        always, cap = np.isin(names, selection.always) & usable, selection.cost_cap
        if cap is not None:  # it reads, or else leaves room for, all that a row can have bought already
            spent = always | (bought.any(0) & ~down & ~costs.at_hand)
            if not Limits.of(selection, costs).allow_fixed(spent):
                continue
            always = spent & usable
            cap = max(cap - float(costs.cost(spent) - costs.cost(always)), float(costs.cost(always)))
        if (usable & ever_fetched(data)).any():
            own = settings.updated({"selection": {"always": list(compress(names, always)), "cost_cap": cap}})
            prior = _prior(previous, costs.group_names[group], data) if settings.stability.alpha else None
            without = tuple(np.flatnonzero(~usable).tolist())
            jobs.append(FallbackJob(replace(data, test=None), own, stages, group, without, prior, warm_start))
    return jobs[: selection.fallbacks]


def _bought_with(model: Model, group: int) -> Masks:
    """[routes, columns]: what each route that calls this vendor pays for. A selector that is no tree has one."""
    costs, selector = model.cost_model, model.selector
    routes = as_paid(selector, costs).reads if isinstance(selector, Tree) else selector.needed[None]
    return routes[routes @ costs.members[group]]


def _prior(previous: Model | None, vendor: str, data: Dataset) -> SelectorPrior | None:
    """Towards the previous model's own fallback for this vendor. Its usual routes would count against a substitute."""
    if previous and previous.fallbacks:
        with suppress(InputError):  # it has no such vendor
            outage = outage_of(previous, vendor)
            if previous.fallbacks.choose([previous.group_of(columns) for columns in outage]):
                return SelectorPrior(data.encoder, previous=previous.without(outage))
    return None


def fit_fallbacks(jobs: list[FallbackJob], executor: Executor) -> tuple[Fallback, ...]:
    return tuple(executor.map(_fit, jobs, uses_device=True))


def _fit(job: FallbackJob) -> Fallback:
    executor = SerialExecutor()
    fitted, _ = fit_with_prior(job.data, job.settings, executor, job.stages, job.prior, job.warm_start, job.without)
    fitted = fitted.refitted(executor, job.stages)
    fitted = replace(fitted, model=replace(fitted.model, fallbacks=Fallbacks()))
    one = ready_to_save(fitted, job.data, job.settings, executor)
    assert one.fallbacks is not None
    review = with_measures(NO_RECORD, one.review)
    return Fallback(job.group, one.selector, one.predictor, one.threshold, review, one.fallbacks.calibrations)
