"""The selection stage: from a pretrained predictor to a frozen routed selector."""

from dataclasses import dataclass

from torch import Tensor

from diwift_dist.executor import Executor
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.selector import Selector
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.training.copies import spare_copies
from diwift_dist.training.gating import soften
from diwift_dist.training.narrowing import narrow
from diwift_dist.training.prices import Prices, StabilityPenalty, price_ladder
from diwift_dist.training.problem import Problem, require_finite
from diwift_dist.training.rules import TreeTraining
from diwift_dist.training.shortlist import shortlist

_FAVOURED_SHARE = 0.02
"""A column that the prior reads in more of the rows than this is never ruled out in advance."""


@dataclass(frozen=True)
class Selection:
    selector: Selector
    predictor: Predictor  # takes the features of `selector.needed`
    price: float  # as a share of the label entropy
    columns_per_row: float


def select(
    problem: Problem,
    predictor: Predictor,
    allowed: Tensor,
    always: Tensor,
    executor: Executor,
    penalty: StabilityPenalty | None = None,
) -> Selection:
    """Rule out columns for the whole table, then choose among the rest for each row."""
    settings, cells, ladder = problem.settings.selection, problem.train_sample.cells, price_ladder(problem)
    prices = Prices.of(problem, penalty)
    favoured = allowed & ((prices.factors(cells) < 1).float().mean(0) > _FAVOURED_SHARE)
    spare = spare_copies(problem, predictor, allowed, preference=4 * always + 2 * favoured + allowed)
    allowed = always | (allowed & ~spare)
    kept = always | (favoured & allowed)
    problem, predictor, allowed = narrow(problem, predictor, allowed, kept)
    listed = shortlist(problem, predictor, allowed, kept, ladder)
    problem, predictor = problem.restricted(predictor, listed.columns)

    selector: Selector = TreeSelector.constant(listed.columns)
    budget_binds = listed.budget_price > ladder[0] / 2
    price = problem.entropy * (listed.budget_price if budget_binds else ladder[0])
    if (listed.columns & ~always).any():
        influence = InfluenceEstimator(problem.settings.influence, executor, problem.seed("selection influence"))
        plan = penalty.plan(cells.cpu().numpy()) if penalty else None
        tree, price = TreeTraining(
            problem, predictor, listed.columns, always, prices, influence, price, budget_binds, plan
        ).run()
        neural = settings.body != "tree" and tree.routing.any()
        selector = soften(problem, predictor, tree, always, prices, price, influence) if neural else tree
    columns_per_row = problem.train_sample.mean(selector.masks(cells).sum(1).float())
    predictor = require_finite(problem.restricted(predictor, selector.needed)[1], "select")
    return Selection(selector, predictor, price / problem.entropy, columns_per_row)
