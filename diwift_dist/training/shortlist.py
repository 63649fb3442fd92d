"""Backward elimination with the pretrained predictor: which columns are worth a gate, and at what price."""

from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.influence.cells import without_each
from diwift_dist.networks.features import Batch
from diwift_dist.networks.loss import losses
from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.calibration import calibrated, paired_gain
from diwift_dist.training.problem import Problem, X

HIGHEST_PRICE = 0.005
_PRICE_PER_ROW_OF_EVIDENCE = 3.0
"""A useless column still lowers the training loss by a few nats in all, so small tables need a higher price."""
_WORTH_A_GATE = 0.15
"""A column that earns its price on this share of the rows stays on the list."""
_TOLERATED_LOSS = 0.002
_ROWS = 5000


@dataclass(frozen=True)
class Elimination:
    """Columns from the least useful on, with what each removal cost, as a share of the label entropy."""

    order: list[int]
    values: list[float]
    harmless: int  # so many can go before the validation loss rises beyond noise


@dataclass
class _Side:
    """The training or the validation rows, with the columns that are left."""

    problem: Problem
    predictor: Predictor
    rows: Batch
    view: Tensor

    def losses(self) -> Tensor:
        return losses(self.predictor(self.view), self.rows.labels)

    def rises(self, columns: list[int]) -> Tensor:
        hidden = without_each(self.problem.features, self.view, self.predictor.layers[0], columns)
        means = [self.rows.mean(losses(self.predictor.trace(self.view, x).outputs, self.rows.labels)) for x in hidden]
        return torch.tensor(means) - self.rows.mean(self.losses())


def eliminate(problem: Problem, predictor: Predictor, candidates: Tensor, kept: Tensor, dearness: Tensor) -> Elimination:
    """Remove the candidate worth least for its price, until those left are clearly worth the highest price.

    Overfitting flatters a column on training rows as much as it harms it on validation rows, so a column's value
    is the mean of the two.
    """
    features = problem.features
    sides = []
    for rows in (problem.train_sample.take(slice(_ROWS)), problem.valid_sample):
        view = features.view(rows.inputs, candidates | kept)
        sides.append(_Side(problem, calibrated(predictor, view, rows, rescale=False), rows, view))
    valid = sides[1]

    def worth(columns: list[int]) -> dict[int, float]:
        rises = (sides[0].rises(columns) + valid.rises(columns)) / 2 / problem.entropy
        return dict(zip(columns, (rises.clamp(min=1e-9) / dearness.cpu()[columns]).tolist(), strict=True))

    known = worth((candidates & ~kept).nonzero()[:, 0].tolist())
    order, values, path = [], [], [valid.losses()]
    while known:
        # A column's worth mostly grows as others go, so only the cheapest needs measuring again.
        column = min(known, key=lambda c: known[c])
        known |= worth([column])
        if known[column] > 1.2 * min(known.values()) + 1e-4:
            continue
        if known[column] > 2 * highest_price(problem):
            break
        order.append(column)
        values.append(known.pop(column))
        for side in sides:
            side.view[:, features.spans[column]] = 0
        path.append(valid.losses())
    best = min(range(len(path)), key=lambda index: valid.rows.mean(path[index]))
    harmless = best
    for later in path[best + 1 :]:
        rise, error = paired_gain(later, path[best], valid.rows)
        if rise > max(X("TSE",1.0) * error, _TOLERATED_LOSS * problem.entropy):
            break
        harmless += 1
    return Elimination(order, values, harmless)


def highest_price(problem: Problem) -> float:
    return max(HIGHEST_PRICE, X("PPR",_PRICE_PER_ROW_OF_EVIDENCE) / problem.evidence)


def automatic_price(problem: Problem, elimination: Elimination) -> float:
    """The highest price that the first column which cannot be spared still clearly earns."""
    needed = elimination.values[elimination.harmless :]
    lowest = X("PPR",_PRICE_PER_ROW_OF_EVIDENCE) / problem.evidence
    return max(min(HIGHEST_PRICE, min(needed, default=1.0) / 2), lowest)


def shortlist(problem: Problem, candidates: Tensor, elimination: Elimination, price: float) -> Tensor:
    listed = candidates.clone()
    floor = max(_WORTH_A_GATE * price, min(price, X("PPR",_PRICE_PER_ROW_OF_EVIDENCE) / problem.evidence))
    for column, value in zip(elimination.order, elimination.values, strict=True):
        if value > floor:
            break
        listed[column] = False
    return listed
