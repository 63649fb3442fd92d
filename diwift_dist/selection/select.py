"""The selection stage: from a pretrained predictor to a frozen routed selector."""

from dataclasses import dataclass

from torch import Tensor

from diwift_dist.config.method import InfluenceSettings, SelectionSettings
from diwift_dist.executor import Executor
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.selector import Selector
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.selection.filters.backward_elimination import shortlist
from diwift_dist.selection.filters.duplicates import spare_copies
from diwift_dist.selection.filters.wide_table import narrow
from diwift_dist.selection.gated import distill_to_gates
from diwift_dist.selection.objective import Prices, relative_price_grid
from diwift_dist.selection.prior import StabilityPenalty
from diwift_dist.selection.tree.trainer import TreeSelectorTrainer
from diwift_dist.training.context import TrainingContext, require_finite

_FAVOURED_SHARE = 0.02
"""A column that the prior reads in more of the rows than this is never ruled out in advance."""


@dataclass(frozen=True)
class Selection:
    selector: Selector
    predictor: Predictor  # takes the features of `selector.needed`
    price: float  # as a share of the null loss
    columns_per_row: float


def select(
    context: TrainingContext,
    settings: SelectionSettings,
    influence_settings: InfluenceSettings,
    predictor: Predictor,
    allowed: Tensor,
    always: Tensor,
    executor: Executor,
    penalty: StabilityPenalty | None = None,
) -> Selection:
    """Rule out columns for the whole table, then choose among the rest for each row.

    allowed: bool [columns], those that the screen left. always: bool [columns], those that every row reads.
    """
    cells, price_grid = context.train_sample.cells, relative_price_grid(context, settings)
    prices = Prices.of(context, settings, penalty)
    favoured = allowed & ((prices.prior_factors(cells) < 1).float().mean(0) > _FAVOURED_SHARE)
    # Of columns that repeat each other, prefer one that is always read, then one that the prior reads.
    spare = spare_copies(context, predictor, allowed, preference=4 * always + 2 * favoured + allowed)
    allowed = always | (allowed & ~spare)
    kept = always | (favoured & allowed)
    context, predictor, allowed = narrow(context, predictor, allowed, kept)
    listed = shortlist(context, predictor, allowed, kept, price_grid, prices.max_columns)
    context, predictor = context.restricted(predictor, listed.columns)

    selector: Selector = TreeSelector.constant(listed.columns)
    budget_binds = listed.budget_price > price_grid[0] / 2
    price = context.null_loss * (listed.budget_price if budget_binds else price_grid[0])
    if (listed.columns & ~always).any():
        influence = InfluenceEstimator(context.loss, influence_settings, executor, context.seed("selection influence"))
        previous_tree = penalty.prior.previous_tree(cells.cpu().numpy()) if penalty else None
        tree, price = TreeSelectorTrainer(
            context, settings, predictor, listed.columns, always, prices, influence, price, budget_binds, previous_tree
        ).run()
        neural = settings.body != "tree" and tree.routing.any()
        selector = (
            distill_to_gates(context, settings, predictor, tree, always, prices, price, influence) if neural else tree
        )
    columns_per_row = context.train_sample.mean(selector.masks(cells).sum(1).float())
    predictor = require_finite(context.restricted(predictor, selector.needed)[1], "select")
    return Selection(selector, predictor, price / context.null_loss, columns_per_row)
