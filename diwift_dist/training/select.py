"""The selection stage: from a pretrained predictor to a frozen routed selector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.executor import Executor
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.selector import Selector
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.training.gating import soften
from diwift_dist.training.narrowing import narrow
from diwift_dist.training.prices import Prices, StabilityPenalty
from diwift_dist.training.problem import Problem, require_finite, X
from diwift_dist.training.rules import TreeTraining
from diwift_dist.training.shortlist import copies, shortlist

_USUAL_PRICE = 0.005
_LOWEST_AUTOMATIC_PRICE = 0.0005
_PRICE_RANGE_WITH_A_PRIOR = 20


@dataclass(frozen=True)
class Selection:
    selector: Selector
    predictor: Predictor  # takes the features of `selector.needed`
    price: float
    columns_per_row: float


def _price_range(problem: Problem) -> tuple[float, float]:
    """The highest and the lowest, as shares of the label entropy."""
    price = problem.settings.selection.price
    if price != "auto":
        return price, price
    return max(_USUAL_PRICE, problem.noise_price), max(_LOWEST_AUTOMATIC_PRICE, problem.noise_price)


def select(
    problem: Problem,
    predictor: Predictor,
    allowed: Tensor,
    always: Tensor,
    executor: Executor,
    penalty: StabilityPenalty | None = None,
) -> Selection:
    settings, cells = problem.settings.selection, problem.train_sample.cells
    factors = penalty.factors(cells) if penalty else torch.ones_like(cells)
    favoured = allowed & ((factors < 1).float().mean(0) > 0.02)
    allowed = always | (allowed & ~copies(cells, 4 * always + 2 * favoured + allowed))
    kept = always | (favoured & allowed)
    highest, lowest = _price_range(problem)
    problem, predictor, allowed = narrow(problem, predictor, allowed, kept)
    listed = shortlist(problem, predictor, allowed, kept, min(highest, X("SL",4.0) * lowest))
    if X("DBG",0): print(listed)
    problem, predictor = problem.restricted(predictor, listed.columns)

    level = max(highest, listed.budget_price) if settings.price != "auto" or not listed.budget_price else max(lowest, listed.budget_price)
    prices = Prices(level * problem.entropy, lowest * problem.entropy, settings.max_columns)
    if penalty:
        lowest_level, pull = prices.lowest / _PRICE_RANGE_WITH_A_PRIOR, penalty.pull * problem.entropy
        prices = Prices(prices.level, lowest_level, penalty.columns_per_row, penalty.factors, pull)
    selector: Selector = TreeSelector.constant(listed.columns)
    if (listed.columns & ~always).any():
        influence = InfluenceEstimator(problem.settings.influence, executor, problem.seed("selection influence"))
        selector = tree = TreeTraining(problem, predictor, listed.columns, always, prices, influence).run()
        if settings.body != "tree" and tree.routing.any():
            selector = soften(problem, predictor, tree, always, prices, influence)
    columns_per_row = problem.train_sample.mean(selector.masks(cells).sum(1).float())
    predictor = require_finite(problem.restricted(predictor, selector.needed)[1], "select")
    return Selection(selector, predictor, prices.level / problem.entropy, columns_per_row)
