"""One fit: its stages in order, each handed the settings that it reads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import cost_model, with_cost_rows
from diwift_dist.costs.limits import check_constraints
from diwift_dist.costs.payoff import check_profit
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.fit.boost import Boost
from diwift_dist.fit.decisions import for_second_class
from diwift_dist.fit.method import NoSelection, Pretrain, Retrain, Screen, Select, Settle
from diwift_dist.fit.own_log import check_log
from diwift_dist.fit.profit import Buy, for_profit
from diwift_dist.fit.refit import Refit, suits_refit
from diwift_dist.fit.stage import Fitted, Retrained, Screened, Selected, TrainedSurrogate
from diwift_dist.model import Model
from diwift_dist.network.context import is_large
from diwift_dist.paper.stages import fit_published
from diwift_dist.runs.stages import MemoryStages, Stages
from diwift_dist.stability.prior import SelectorPrior, StabilityPenalty
from diwift_dist.tables.dataset import Dataset, per_exposure
from diwift_dist.tables.scorable import require_whole

__all__ = ["Fitted", "TrainedSurrogate", "fit_model", "fit_reference", "pretrain_network"]


def fit_model(
    data: Dataset,
    settings: Settings,
    executor: Executor | None = None,
    stages: Stages | None = None,
    *,
    prior: SelectorPrior | None = None,
    warm_start: Model | None = None,
    without: tuple[int, ...] = (),
) -> Fitted:
    """Stages that `stages` already holds are reused. `prior` draws the selection towards earlier ones.

    The predictor has not trained on the validation rows, until the result is `refitted`.
    `without` has the indices of columns that no row may read.
    """
    executor, stages = executor or SerialExecutor(), stages or MemoryStages()
    data, settings = per_exposure(data, settings)
    settings = for_second_class(with_cost_rows(settings).with_chain_count().reading_stakes(), data.encoder)
    training, selection, alpha = settings.training, settings.selection, settings.stability.alpha
    retrain, monotone, influence, decision = settings.retrain, selection.monotone, settings.influence, settings.decision
    check_profit(settings)
    check_constraints(selection, data.encoder)
    check_log(data, selection)
    if selection.objective == "paper":
        return fit_published(require_whole(data, "The published objective"), settings, executor, stages)

    large = is_large(data.train, len(data.encoder.names))

    def refit_of(start: Selected | Screened, retrained: Retrained) -> Callable[[Executor, Stages], Retrained] | None:
        if retrained.recipe is not None and large:
            return Boost(data, training, start, retrained, monotone).run
        # An alert budget bounds the alerts of the very predictor that the validation rows saw.
        wanted = retrained.recipe is not None and suits_refit(data, retrain) and decision.alert_budget is None
        return Refit(data, training, start, retrained, monotone).run if wanted else None

    pretrained = Pretrain(data, training, warm_start, without=without).run(executor, stages)
    if selection.objective == "none":
        pretrained = pretrained.without(without)
        final = NoSelection(data, training, pretrained, retrain, monotone).run(executor, stages)
        refit = refit_of(pretrained, final)
    else:
        profit = selection.objective == "profit"
        by_rows = selection.influence_weight > 0 and selection.agreement is None and not profit
        screened = Screen(data, training, pretrained, influence, selection.always, by_rows).run(executor, stages)
        screened = screened.without(without)
        penalty = StabilityPenalty(prior, alpha) if prior is not None and alpha else None
        if selection.agreement is None:
            if profit:
                selected = Buy(data, training, screened, selection, penalty, decision).run(executor, stages)
            else:
                selected = Select(data, training, screened, selection, penalty, influence).run(executor, stages)
            final = Retrain(data, training, selected, retrain, selection.always, monotone, profit).run(executor, stages)
            final = replace(final, model=for_profit(final.model, decision)) if profit else final
            refit = refit_of(selected, final)
        else:
            network = pretrained if screened.allowed.all() else screened  # the first is the reference's own stage
            reference = NoSelection(data, training, network, retrain, monotone).run(executor, stages)
            refit = refit_of(network, reference)
            refitted = refit(executor, stages) if refit else reference
            if large:  # it has seen no validation row, so it can set the threshold itself
                reference, refit = refitted, None
            settle = Settle(
                data, training, screened, reference, refitted, selection, retrain, settings.decision, penalty
            )
            final = settle.run(executor, stages)
            refit = partial(settle.completed, final) if refit else None
    fitted = Fitted(final.model, final.key, final.facts, pretrained.network, refit, is_draft=large)
    if selection.costs is None:
        return fitted
    costs = cost_model(selection, data.encoder)
    model = replace(final.model, costs=costs, max_rounds=selection.max_rounds)
    return replace(fitted, model=model, key=f"{final.key}-{costs.key}")


def fit_reference(
    data: Dataset,
    settings: Settings,
    executor: Executor | None = None,
    stages: Stages | None = None,
    without: tuple[int, ...] = (),
) -> Fitted:
    """The same predictor, trained alike, that reads every column but those that it does `without`."""
    unlimited = {"objective": "none", "max_cost": None, "cost_cap": None}
    return fit_model(data, settings.updated({"selection": unlimited}), executor, stages, without=without)


def pretrain_network(data: Dataset, settings: Settings, executor: Executor | None = None) -> TrainedSurrogate:
    """The first stage alone, which is all that the influence of cells needs."""
    data, settings = per_exposure(data, settings)
    return Pretrain(data, settings.training).run(executor or SerialExecutor(), MemoryStages()).network
