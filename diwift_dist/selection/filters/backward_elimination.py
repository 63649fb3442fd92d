"""Which columns are worth considering for any row."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear

from diwift_dist.networks.features import Batch
from diwift_dist.networks.predictor import Predictor
from diwift_dist.selection.elimination import cheapest_first
from diwift_dist.training.calibration import calibrated
from diwift_dist.training.context import TrainingContext

_ROWS = 6000
_WORTH_CONSIDERING = 0.15
"""A column that could earn its price on this share of the rows stays on the list."""
_CHANCE_VALUE = 1.5
_BUDGET_PRICE_SHARE = 0.8


class _Side:
    """The training or the validation rows, as the first layer's sums over the columns that are left."""

    def __init__(self, context: TrainingContext, predictor: Predictor, rows: Batch, shown: Tensor) -> None:
        self.rows, self.spans = rows.take(slice(_ROWS)), context.features.spans
        self.row_loss = context.loss.value
        view = context.features.view(self.rows.inputs, shown)
        self.predictor = calibrated(context.loss, predictor, view, self.rows)
        self.sums = linear(view, *self.predictor.layers[0])
        self.loss = self._loss(self.sums)

    def _loss(self, sums: Tensor) -> float:
        return self.rows.mean(self.row_loss(self.predictor.trace(self.rows.inputs, sums).outputs, self.rows.labels))

    def _part(self, column: int) -> Tensor:
        span = self.spans[column]
        return self.rows.inputs[:, span] @ self.predictor.layers[0][0][:, span].T

    def rises(self, column: int) -> Tensor:
        """Two estimates of the column's value: from hiding it, and from giving each row another row's cell."""
        part = self._part(column)
        hidden = self.sums - part
        return torch.tensor([self._loss(hidden) - self.loss, (self._loss(hidden + part.roll(1, 0)) - self.loss) / 2])

    def remove(self, column: int) -> None:
        self.sums -= self._part(column)
        self.loss = self._loss(self.sums)


@dataclass(frozen=True)
class Shortlist:
    columns: Tensor
    budget_price: float  # about what a cell must cost for the budget to be kept; zero where it cannot bind


def shortlist(
    context: TrainingContext,
    predictor: Predictor,
    shown: Tensor,
    kept: Tensor,
    price_grid: list[float],
    max_columns: float,
) -> Shortlist:
    """Backward elimination of the columns that are worth far less than the price_grid's prices.

    Overfitting flatters a column on training rows as much as it harms it on validation rows, so its value is the
    mean of the two. Hiding overrates a useless column and swapping a redundant one, so the lesser counts.
    """
    train, valid = (_Side(context, predictor, rows, shown) for rows in (context.train_sample, context.valid_sample))

    def worth(column: int) -> float:
        return float((train.rises(column) + valid.rises(column)).min()) / 2 / context.null_loss

    price = min(price_grid[0], 4 * price_grid[-1])
    excess = math.ceil(max(int(shown.sum()) - max_columns, 0))
    removals: list[tuple[int, float]] = []
    for column, value in cheapest_first((shown & ~kept).nonzero()[:, 0].tolist(), worth, math.inf):
        if value > price and len(removals) >= excess:
            break
        removals.append((column, value))
        train.remove(column)
        valid.remove(column)
    budget_price = _BUDGET_PRICE_SHARE * max([0.0, *(value for _, value in removals[:excess])])
    floor = max(
        _WORTH_CONSIDERING * max(price, budget_price),
        min(price, _CHANCE_VALUE / context.effective_sample_size) / (6 if excess else 1),
    )
    columns = shown.clone()
    for column, value in removals:
        if value > floor:
            break
        columns[column] = False
    return Shortlist(columns, budget_price)
