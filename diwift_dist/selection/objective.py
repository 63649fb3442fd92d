"""The selection objective. A selector minimises the mean over rows i of

    loss_i + price * cost(mask_i) + sum over the cells (i, j) that it reads of (prior[i, j] + influence[i, j])

within the limits on columns and cost. `Objective` holds the price, the costs and the limits. The loss, the prior and
influence belong to rows, so they come with `Samples`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.config.method import SelectionSettings
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.selection.evaluator import Samples
from diwift_dist.tables.rows import Masks
from diwift_dist.tasks import Regression, Task

DEFAULT_PRICE = 0.002  # relative; of an average column
WHOLE_ROW_PRICE = 0.04  # relative; on a wide table the price falls to keep this, since weak columns add up
LOW_PRICE = 0.0007  # relative; where that ends, and the price in regression, whose fits leave little of the null loss
PRICE_WITH_A_LIMIT = 0.0003  # relative; where columns or cost are limited, which says that columns are affordable
SIGNAL_PRICE = 0.005  # the most, as a share of the loss that all the columns remove
LEAST_SIGNAL_PRICE = 0.0004  # relative; where that ends
FREE_CELL_COST = 0.05  # in average columns; what a free cell counts for, so that it must still be of some use
COLUMN_PENALTY = 2.0  # for each column, in parameters' worth of chance gain
FREE_COLUMN_PENALTY = 20.0  # the same for a free column, which has no price to offset all that it gains by chance


@dataclass(frozen=True)
class Objective:
    """price: of one average column, in units of the loss. Limits, where they bind, allow fewer cells.

    always, routable: bool [columns], those that every row reads and those that a split may test.
    null_loss: that of a model that reads nothing. A constant that is called relative is a share of it.
    """

    price: float
    limits: Limits
    always: Masks
    routable: Masks
    null_loss: float = 1.0

    @classmethod
    def of(
        cls, settings: SelectionSettings, costs: CostModel, always: Masks, monotone: Masks, task: Task, null_loss: float
    ) -> "Objective":
        """A monotone column never routes, since the prediction could jump either way where the route changes."""
        limits, price = Limits.of(settings, costs), settings.price
        if price == "auto":
            for_classes = min(max(WHOLE_ROW_PRICE / len(always), LOW_PRICE), DEFAULT_PRICE)
            unlimited = LOW_PRICE if isinstance(task, Regression) else for_classes
            price = PRICE_WITH_A_LIMIT if limits.any_set else unlimited
        return cls(price * null_loss, limits, always, ~monotone, null_loss)

    def for_signal(self, explained: float) -> "Objective":
        """With a lower price where all the columns together remove little loss. `explained` is in its units."""
        return replace(self, price=min(self.price, max(SIGNAL_PRICE * explained, LEAST_SIGNAL_PRICE * self.null_loss)))

    @property
    def costs(self) -> CostModel:
        """In the user's unit."""
        return self.limits.costs

    def cost(self, masks: Masks) -> Float64s:
        """[...], from [..., columns]: in average columns, so that a price does not depend on the currency.

        Where the number of columns is limited too, or everything is free, that number counts as well.
        """
        full, counts = self.costs.full_cost, masks.sum(-1)
        share = 1.0 if not full else 0.5 if self.limits.max_columns < math.inf else FREE_CELL_COST
        return share * counts + (1 - share) * self.costs.cost(masks) * masks.shape[-1] / (full or 1.0)

    def scores(self, losses: Float32s | Float64s, masks: Masks) -> Float64s:
        """[rows]: each one's loss, and the price of its cells."""
        return losses + self.price * self.cost(masks)

    @property
    def free(self) -> Masks:
        """[columns]: those that cost nothing even alone, unless all do."""
        return (self.costs.marginal(np.zeros_like(self.always)) == 0) & (self.costs.full_cost > 0)

    def moves(self, candidates: Masks) -> Masks:
        """[moves, columns]: what is opened or shut at once: each candidate alone, then each group as a whole."""
        alone = np.flatnonzero(candidates)[:, None] == np.arange(len(candidates))
        groups = self.costs.members & candidates
        return np.concatenate([alone, groups[(groups.sum(1) > 1) & (self.costs.group_cost > 0)]])

    def column_penalties(self, samples: Samples, shared: bool = False) -> Float64s:
        """[columns]: what reading each one in all of a node's rows adds to the objective, beside its price.

        Each leaf pays for a column's chance gain in full, which keeps a tree small; or the leaves pay it once between
        them, `shared` by their weight.
        """
        parameters = np.where(self.free, FREE_COLUMN_PENALTY, COLUMN_PENALTY)
        share = samples.weights.sum() if shared else 1.0
        return samples.weights @ samples.penalties + share * parameters * samples.evaluator.chance_gain
