"""What reading a cell costs, and how many may be read."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.tables.rows import Cells
from diwift_dist.training.problem import Problem
from diwift_dist.training.questions import Plan

_USUAL_PRICE = 0.005
_LOWEST_AUTOMATIC_PRICE = 0.0005
_CHANCE_GAIN = 3.0
"""A useless column still lowers a table's total log loss by up to this much, so small tables need higher prices."""
_BUDGET_STANDARD_ERRORS = 2.5
_SLACK_WITH_A_PRIOR = 0.02
_PRICE_RANGE_WITH_A_PRIOR = 20


@dataclass(frozen=True)
class StabilityPenalty:
    factors: Callable[[Tensor], Tensor]  # cells -> exp(-alpha (2 p - 1)), by which each one's price is multiplied
    pull: float  # a further charge for leaving the prior, as a share of the label entropy
    columns_per_row: float  # without the penalty; the price moves to keep it
    plan: Callable[[Cells], Plan | None]  # the previous model's questions, recoded for these cells


@dataclass(frozen=True)
class Prices:
    """In nats. A price is raised as far as it must be to keep the limits on columns per row."""

    ladder: tuple[float, ...]  # the prices to choose among, highest first
    budget: float = math.inf  # holds on fresh rows too
    fresh_rows: int = 1
    usual_count: float = math.inf
    factors: Callable[[Tensor], Tensor] = torch.ones_like
    pull: float = 0.0

    @classmethod
    def of(cls, problem: Problem, penalty: StabilityPenalty | None = None) -> "Prices":
        ladder = tuple(problem.entropy * price for price in price_ladder(problem))
        limits = problem.settings.selection.max_columns or math.inf, len(problem.valid_sample)
        if penalty is None:
            return cls(ladder, *limits)
        count = penalty.columns_per_row * (1 + _SLACK_WITH_A_PRIOR)
        lowest = (ladder[-1] / _PRICE_RANGE_WITH_A_PRIOR,)
        return cls(lowest, *limits, count, penalty.factors, penalty.pull * problem.entropy)

    def surcharges(self, factors: Tensor) -> Tensor:
        """Positive for cells that the prior leaves shut, and negative for those that it reads."""
        return self.pull / 2 * factors.log()

    def allows(self, counts: Tensor, weights: Tensor) -> bool:
        """Whether rows of these weights may read so many columns each."""
        counts, shares = counts.double(), weights.double() / weights.double().sum()
        mean = float(shares @ counts)
        margin = _BUDGET_STANDARD_ERRORS * math.sqrt(float(shares @ (counts - mean).square()) / self.fresh_rows)
        return mean + margin <= self.budget + 1e-6 and mean <= self.usual_count


def price_ladder(problem: Problem) -> list[float]:
    """As shares of the label entropy. A budget says that columns are affordable, so the ladder then goes lower."""
    selection = problem.settings.selection
    if selection.price != "auto":
        return [selection.price]
    chance = _CHANCE_GAIN / problem.evidence
    highest = max(_USUAL_PRICE, chance)
    lowest = max(_LOWEST_AUTOMATIC_PRICE, chance / (6 if selection.max_columns else 2))
    return [highest / 2**halvings for halvings in range(math.ceil(math.log2(highest / lowest)))] + [lowest]
