"""What reading a cell costs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

BUDGET_STANDARD_ERRORS = 2.5
"""The margin that keeps a budget on fresh rows too."""


@dataclass(frozen=True)
class StabilityPenalty:
    factors: Callable[[Tensor], Tensor]  # cells -> exp(-alpha (2 p - 1)), by which each one's price is multiplied
    pull: float  # a further charge for leaving the prior, as a share of the label entropy
    columns_per_row: float  # without the penalty; the price level moves to keep it


@dataclass
class Prices:
    """In nats. `level` may fall as far as `lowest` for accuracy, and rises as far as it must to keep a target."""

    level: float
    lowest: float
    target: float | None = None
    factors: Callable[[Tensor], Tensor] = torch.ones_like
    pull: float = 0.0

    def surcharges(self, factors: Tensor) -> Tensor:
        """Positive for cells that the prior leaves shut, and negative for those that it reads."""
        return self.pull / 2 * factors.log()
