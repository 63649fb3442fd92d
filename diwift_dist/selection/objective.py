"""The selection objective. A selector minimises the mean over rows i of

    loss_i + price * cost(mask_i) + sum over the cells (i, j) that it reads of (prior[i, j] + influence[i, j])

within the limits on columns and cost. `Objective` holds the price, the costs, the limits and the stability prior.
The influence term depends on the surrogate, so it is computed with the rows, in `influence_term.py`.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.config.method import SelectionSettings
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.estimates import mean
from diwift_dist.network.context import TrainingContext
from diwift_dist.stability.prior import StabilityPenalty
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tasks import Regression

DEFAULT_PRICE = 0.002  # relative; of an average column
WHOLE_ROW_PRICE = 0.04  # relative; on a wide table the price falls to keep this, since weak columns add up
LOW_PRICE = 0.0007  # relative; where that ends, and the price in regression, whose fits leave little of the null loss
PRICE_WITH_A_LIMIT = 0.0003  # relative; where columns or cost are limited, which says that columns are affordable
FREE_CELL_COST = 0.05  # in average columns; what a free cell counts for, so that it must still be of some use
BUDGET_STANDARD_ERRORS = 1.5  # the margin by which a limit on a mean is kept, so that it holds on fresh rows


@dataclass(frozen=True)
class Objective:
    """price: of one average column, in units of the loss. Limits, where they bind, allow fewer cells.

    costs: in the user's unit. max_columns and max_cost bound the means over rows, and cost_cap bounds every row.
    always, routable: bool [columns], those that every row reads and those that a split may test.
    """

    price: float
    costs: CostModel
    always: Masks
    routable: Masks
    max_columns: float = math.inf
    max_cost: float = math.inf
    cost_cap: float = math.inf
    prior: StabilityPenalty | None = None
    null_loss: float = 1.0

    @classmethod
    def of(
        cls,
        context: TrainingContext,
        settings: SelectionSettings,
        costs: CostModel,
        always: Masks,
        monotone: Masks,
        prior: StabilityPenalty | None = None,
    ) -> "Objective":
        """A monotone column never routes, since the prediction could jump either way where the route changes."""
        limits = [
            math.inf if one is None else one for one in (settings.max_columns, settings.max_cost, settings.cost_cap)
        ]
        price = settings.price
        if price == "auto":
            for_classes = min(max(WHOLE_ROW_PRICE / len(always), LOW_PRICE), DEFAULT_PRICE)
            unlimited = LOW_PRICE if isinstance(context.task, Regression) else for_classes
            price = PRICE_WITH_A_LIMIT if min(limits) < math.inf else unlimited
        max_columns, max_cost, cost_cap, null_loss = *limits, context.null_loss
        return cls(price * null_loss, costs, always, ~monotone, max_columns, max_cost, cost_cap, prior, null_loss)

    def cost(self, masks: Masks) -> Float64s:
        """[...], from [..., columns]: in average columns, so that a price does not depend on the currency.

        Where the number of columns is limited too, or everything is free, that number counts as well.
        """
        full, counts = self.costs.full_cost, masks.sum(-1)
        share = 1.0 if not full else 0.5 if self.max_columns < math.inf else FREE_CELL_COST
        return share * counts + (1 - share) * self.costs.cost(masks) * masks.shape[-1] / (full or 1.0)

    @property
    def free(self) -> Masks:
        """[columns]: those that cost nothing even alone, unless all do."""
        return (self.costs.marginal(np.zeros_like(self.always)) == 0) & (self.costs.full_cost > 0)

    def moves(self, candidates: Masks) -> Masks:
        """[moves, columns]: what is opened or shut at once: each candidate alone, then each group as a whole."""
        alone = np.flatnonzero(candidates)[:, None] == np.arange(len(candidates))
        groups = self.costs.members & candidates
        return np.concatenate([alone, groups[(groups.sum(1) > 1) & (self.costs.group_cost > 0)]])

    def prior_penalties(self, cells: Cells) -> NDArray[np.float32]:
        """[rows, columns], in units of the loss: negative for the cells that the prior reads, and else positive."""
        return np.zeros_like(cells) if self.prior is None else self.null_loss * self.prior.penalties(cells)

    def within_cap(self, masks: Masks) -> Masks:
        """[...], from [..., columns]."""
        return self.costs.cost(masks) <= self.cost_cap

    def within_limits(self, masks: Masks) -> Masks:
        """[...]: whether every row could read each of these column sets."""
        return (masks.sum(-1) <= self.max_columns) & (self.costs.cost(masks) <= min(self.max_cost, self.cost_cap))

    def allows(self, masks: Masks, weights: NDArray, standard_errors: float = BUDGET_STANDARD_ERRORS) -> bool:
        """Whether these rows' masks keep the limits on means, with that margin for other rows."""
        means = mean(masks.sum(1), weights), mean(self.costs.cost(masks), weights)
        return all(
            found.value + standard_errors * found.standard_error <= limit * (1 + 1e-9)
            for found, limit in zip(means, (self.max_columns, self.max_cost), strict=True)
        )
