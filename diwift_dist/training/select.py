"""The selection stage: from a pretrained predictor to a frozen routed selector."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.executor import Executor
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.selector import RoutedSelector, RoutingStep
from diwift_dist.training.freezing import freeze
from diwift_dist.training.gating import GateTraining, Prices
from diwift_dist.training.problem import Problem, require_finite, X
from diwift_dist.training.shortlist import automatic_price, eliminate, shortlist

_USUAL_STEPS = 1200


@dataclass(frozen=True)
class StabilityPenalty:
    factors: Callable[[Tensor], Tensor]  # cells -> what each one's price is multiplied by
    columns_per_row: float  # without the penalty; the price level moves to keep it


@dataclass(frozen=True)
class Selection:
    selector: RoutedSelector
    predictor: Predictor  # takes the features of `selector.needed`
    price: float
    columns_per_row: float


def new_step(problem: Problem, sees: Tensor, opens: Tensor, bias: float) -> RoutingStep:
    step = RoutingStep(problem.features, sees, opens, problem.settings.selection.body)
    with torch.no_grad():
        step.body.output.weight.mul_(0.1)
        step.body.output.bias.fill_(bias)
    return step


def select(
    problem: Problem,
    predictor: Predictor,
    allowed: Tensor,
    always: Tensor,
    executor: Executor,
    penalty: StabilityPenalty | None = None,
) -> Selection:
    settings = problem.settings.selection
    factors = penalty.factors if penalty else torch.ones_like
    dearness = factors(problem.train_sample.cells).mean(0)
    elimination = eliminate(problem, predictor, allowed, always, dearness)
    price = automatic_price(problem, elimination) if settings.price == "auto" else settings.price
    if settings.price == "auto" and settings.max_columns:
        price /= 2
    listed = shortlist(problem, allowed, elimination, price)
    if X("DBG",0): print(price, elimination, listed.int().tolist())
    problem, predictor = problem.restricted(predictor, listed)
    selector = RoutedSelector.constant(listed)
    if (listed & ~always).any():
        level = price * problem.entropy
        target = penalty.columns_per_row if penalty else settings.max_columns
        prices = Prices(level, level / 20 if penalty else level, target, X("RC",0.1), factors)
        influence = InfluenceEstimator(problem.settings.influence, executor, problem.seed("selection influence"))
        steps = problem.steps(settings.steps, X("SS",_USUAL_STEPS))
        chain = [new_step(problem, listed, listed, 0.5)]
        first = GateTraining(problem, predictor, chain, always, prices, influence).run(steps, problem.seed("gates"))
        if first.sum() > 1 and X("DEEP",0):
            chain = [new_step(problem, first, first, 2.0), *chain]
            first = GateTraining(problem, predictor, chain, always, prices, influence).run(steps // 2, problem.seed("deeper"))
        selector = freeze(problem, RoutedSelector(first, always, chain, settings.body), settings.max_columns)
        price = prices.level / problem.entropy
    rows = problem.train_sample
    columns_per_row = rows.mean(selector.masks(rows.cells).sum(1).float())
    predictor = require_finite(problem.restricted(predictor, selector.needed)[1], "select")
    return Selection(selector, predictor, price, columns_per_row)
