"""The selection objective. A selector minimises the mean over rows i of

    loss_i + sum over the cells (i, j) that it reads of
        price * column_costs[j] * prior_factor[i, j] + prior_penalty[i, j] + influence[i, j]

`Prices` holds the price, the costs and the stability prior. The influence term depends on the predictor, so it is
computed with the rows, in `samples.py`.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist import hyperparameters as hp
from diwift_dist.config.method import SelectionSettings
from diwift_dist.selection.prior import StabilityPenalty
from diwift_dist.training.context import TrainingContext


@dataclass(frozen=True)
class Prices:
    """What reading a cell costs, and how many may be read. A price rises as far as it must to keep the limits.

    price_grid: the prices of one unit of cost to choose among, highest first, in units of the loss.
    column_costs: [columns], the cost of one cell.
    max_columns: the bound on the mean number of columns per row, which must hold on `fresh_rows` new rows too.
    prior_strength: the prior's `strength` in units of the loss.
    """

    price_grid: tuple[float, ...]
    column_costs: Tensor
    max_columns: float = math.inf
    fresh_rows: int = 1
    prior: StabilityPenalty | None = None
    prior_strength: float = 0.0

    @classmethod
    def of(
        cls, context: TrainingContext, settings: SelectionSettings, prior: StabilityPenalty | None = None
    ) -> "Prices":
        price_grid = tuple(context.null_loss * price for price in relative_price_grid(context, settings))
        costs, limits = context.every_column.float(), (settings.max_columns or math.inf, len(context.valid_sample))
        if prior is None:
            return cls(price_grid, costs, *limits)
        return cls((price_grid[-1] / hp.PRIOR_PRICE_RANGE,), costs, *limits, prior, prior.strength * context.null_loss)

    def prior_factors(self, cells: Tensor) -> Tensor:
        """[rows, columns], on each cell's price: below one where the prior reads the cell, and one without a prior."""
        return torch.ones_like(cells) if self.prior is None else self.prior.factors(cells)

    def prior_penalties(self, prior_factors: Tensor) -> Tensor:
        """[rows, columns], in units of the loss: positive for cells that the prior leaves shut, else negative."""
        return self.prior_strength / 2 * prior_factors.log()

    def allows(self, counts: Tensor, weights: Tensor) -> bool:
        """Whether rows of these weights may read so many columns each."""
        counts, shares = counts.double(), weights.double() / weights.double().sum()
        mean = float(shares @ counts)
        margin = hp.BUDGET_STANDARD_ERRORS * math.sqrt(float(shares @ (counts - mean).square()) / self.fresh_rows)
        prior_count = self.prior.columns_per_row * (1 + hp.PRIOR_COUNT_SLACK) if self.prior else math.inf
        return mean + margin <= self.max_columns + 1e-6 and mean <= prior_count


def relative_price_grid(context: TrainingContext, settings: SelectionSettings) -> list[float]:
    """Prices as shares of the null loss, halving from the highest. With a budget, the grid goes lower."""
    if settings.price != "auto":
        return [settings.price]
    chance = hp.CHANCE_GAIN / context.effective_sample_size
    highest = max(hp.DEFAULT_PRICE, chance)
    lowest = max(hp.MIN_AUTO_PRICE, chance / (6 if settings.max_columns else 2))
    return [highest / 2**halvings for halvings in range(math.ceil(math.log2(highest / lowest)))] + [lowest]
