"""A fit with everything that may come before it: tuning, bootstraps and a previous run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import with_cost_rows
from diwift_dist.errors import InputError
from diwift_dist.executor import Executor
from diwift_dist.fit.fallbacks import fallback_jobs, fit_fallbacks
from diwift_dist.fit.fit import Fitted
from diwift_dist.fit.intervals import fit_intervals, set_aside
from diwift_dist.fit.own_log import LogSummary, log_summary, log_warnings
from diwift_dist.fit.tuning import Sweeper, TuningSummary, search_space, tune
from diwift_dist.model import Model
from diwift_dist.model.fallbacks import Fallbacks
from diwift_dist.runs.carry_over import holds_out_the_same_rows
from diwift_dist.runs.stages import Stages
from diwift_dist.runs.tracking import StepRunner, run_directly
from diwift_dist.stability.bootstraps import BootstrapRun, describe_bootstraps, run_bootstraps
from diwift_dist.stability.consensus import bootstrap_prior
from diwift_dist.stability.previous import compare_models, fit_with_prior, load_previous
from diwift_dist.stability.prior import SelectorPrior
from diwift_dist.stability.summary import Agreement
from diwift_dist.tables.dataset import Dataset

logger = logging.getLogger(__name__)

_NOTES = {
    "bootstraps": "Agreement between bootstrap fits, which are trained without the stability penalty.",
    "previous": "Agreement with the previous model, given that model: it is not that of two independent fits.",
}


class TrainFacts(TypedDict, total=False):
    """Each where it ran. `stability` is a `BootstrapSummary` or an `Agreement`, with the keys that `_describe` adds."""

    tuning: TuningSummary
    stability: dict[str, object]
    log: LogSummary


@dataclass(frozen=True)
class Trained:
    fitted: Fitted
    settings: Settings  # after tuning
    facts: TrainFacts
    data: Dataset  # as the fits saw it: without the validation rows that were set aside for intervals


def check_training(settings: Settings) -> None:
    """Refuse what `train` would, before an engine starts."""
    if settings.tuning.trials:
        search_space(settings)
    load_previous(settings)


def train(
    data: Dataset,
    settings: Settings,
    executor: Executor,
    stages: Stages,
    *,
    sweeper: Sweeper | None = None,
    step: StepRunner = run_directly,
) -> Trained:
    """`step` runs "tuning", "bootstraps" and "fallbacks", each of which is many fits."""
    settings = with_cost_rows(settings)
    previous = usable_previous(data, settings)
    data, aside = set_aside(data)
    facts = TrainFacts()
    if summary := log_summary(data, settings.selection):
        facts["log"] = summary
        for warning in log_warnings(summary):
            logger.warning("%s", warning)
    if settings.tuning.trials:
        if sweeper is None:
            raise InputError("Tuning runs on Ray Tune: use `diwift run --tune` with --engine ray")
        settings, facts["tuning"] = step("tuning", partial(tune, data, settings, executor, stages, sweeper))
    runs: list[BootstrapRun] = []
    if settings.stability.bootstraps:
        runs = step("bootstraps", partial(run_bootstraps, data, settings, executor, stages))
    prior = make_prior(data, settings, runs, previous)
    # A network that trained on some of today's held-out rows would flatter every figure on them.
    warm_start = previous if holds_out_the_same_rows(settings) else None
    fitted, penalty = fit_with_prior(data, settings, executor, stages, prior, warm_start)
    if runs or previous:
        facts["stability"] = _describe(data, settings, fitted.model, runs, previous) | {"penalty": penalty}
    fitted = fitted.refitted(executor, stages)
    if aside is not None:
        intervals = fit_intervals(fitted.model, fitted.before_refit, data, aside)
        fitted = replace(fitted, model=replace(fitted.model, intervals=intervals))
    if settings.selection.objective != "paper":
        jobs = fallback_jobs(fitted.before_refit, data, settings, stages, previous, warm_start)
        found = step("fallbacks", partial(fit_fallbacks, jobs, executor)) if jobs else ()
        fallbacks = Fallbacks(found, settings.selection.cost_cap is not None)
        fitted = replace(fitted, model=replace(fitted.model, fallbacks=fallbacks))
    return Trained(fitted, settings, facts, data)


def usable_previous(data: Dataset, settings: Settings) -> Model | None:
    previous = load_previous(settings)
    if previous and not set(previous.encoder.names) & set(data.encoder.names):
        raise InputError(f"The previous model in {settings.stability.previous} shares no column with this table")
    return previous


def make_prior(
    data: Dataset, settings: Settings, runs: Sequence[BootstrapRun], previous: Model | None
) -> SelectorPrior | None:
    if not settings.stability.alpha or not (runs or previous) or settings.selection.objective in ("paper", "none"):
        return None
    if previous is None and settings.selection.objective == "routed" and settings.selection.agreement is None:
        return bootstrap_prior(runs, data, settings)
    return SelectorPrior(data.encoder, tuple(run.model for run in runs), previous)


def _describe(
    data: Dataset, settings: Settings, model: Model, runs: Sequence[BootstrapRun], previous: Model | None
) -> dict[str, object]:
    between = "bootstraps" if runs else "previous"
    facts: dict[str, object] = {"between": between, "alpha": settings.stability.alpha, "note": _NOTES[between]}
    if runs:
        facts |= describe_bootstraps(runs, data, settings.seed)
    if previous:
        changes = facts["previous"] = compare_models(previous, model, data.valid, settings.seed)
        logger.info("The columns read changed for %(rows_changed)d of %(rows)d validation rows", changes)
        if not runs:
            facts |= {name: value for name, value in changes.items() if name in Agreement.__annotations__}
    return facts
