"""What a selector is judged on: rows, their targets and the influence term."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from diwift_dist.influence.estimate import CURVATURE_ROWS, InfluenceEstimator
from diwift_dist.networks.features import Batch
from diwift_dist.networks.loss import probabilities, residuals, soft_losses
from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.calibration import calibrated, fit_calibration
from diwift_dist.training.prices import Prices
from diwift_dist.training.problem import Problem

_VALID_ROWS = 6000
_INTERCEPT_PRIOR_ROWS = 3.0


def blended_targets(outputs: Tensor, labels: Tensor, label_share: float) -> Tensor:
    """Labels are noisy, and a predictor's probabilities are biased towards what it uses, so targets mix the two."""
    return probabilities(outputs) - label_share * residuals(outputs, labels)


def influence_direction(
    problem: Problem, predictor: Predictor, masks: Callable[[Tensor], Tensor], estimator: InfluenceEstimator
) -> Tensor | None:
    """h under these masks, times the influence weight and the share of it that is not the validation rows' noise."""
    weight = problem.settings.selection.influence_weight
    if not weight:
        return None
    train, valid = problem.train_sample.take(slice(CURVATURE_ROWS)), problem.valid_sample
    train_view, valid_view = (problem.features.view(rows.inputs, masks(rows.cells)) for rows in (train, valid))
    predictor = calibrated(predictor, valid_view, valid, rescale=False)
    h = estimator.solve(predictor, train, train_view, valid, valid_view).vector
    return weight * estimator.reliability(predictor, valid, valid_view) * h


@dataclass(frozen=True)
class Evidence:
    rows: Batch  # over the whole tree, the weights add up to one
    targets: Tensor
    offsets: Tensor  # added to the predictor's outputs
    factors: Tensor  # on each cell's price
    surcharges: Tensor  # nats added to each cell's price

    @classmethod
    def gather(cls, problem: Problem, predictor: Predictor, prices: Prices, label_share: float) -> "Evidence":
        """Training rows, then validation rows, each with their own intercept. Overfitting cancels between them."""
        sides = problem.train_sample, problem.valid_sample.take(slice(_VALID_ROWS))
        outputs = [predictor(side.inputs) for side in sides]
        shifts = [
            fit_calibration(x, side, rescale=False)[1].expand_as(x) for x, side in zip(outputs, sides, strict=True)
        ]
        rows = Batch(*(torch.cat(parts) for parts in zip(*(vars(side).values() for side in sides), strict=True)))
        targets = blended_targets(torch.cat(outputs) + torch.cat(shifts), rows.labels, label_share)
        factors = prices.factors(rows.cells)
        rows = replace(rows, weights=rows.weights / rows.weights.sum())
        return cls(rows, targets, torch.cat(shifts), factors, prices.surcharges(factors))

    def take(self, chosen: Tensor | slice) -> "Evidence":
        parts = (self.targets, self.offsets, self.factors, self.surcharges)
        return Evidence(self.rows.take(chosen), *(part[chosen] for part in parts))

    def thinned(self, rows: int) -> "Evidence":
        """About so many rows of the same total weight, taken from the commonest classes' rows first."""
        if len(self.rows) <= rows:
            return self
        labels = self.rows.labels
        counts = torch.bincount(labels)
        chance = (rows / counts.count_nonzero() / counts).clamp(max=1)
        kept = self.take((torch.rand(len(labels), device=labels.device) < chance[labels]).nonzero()[:, 0])
        before, after = (part.weights @ one_hot(part.labels, len(counts)).float() for part in (self.rows, kept.rows))
        return replace(kept, rows=replace(kept.rows, weights=kept.rows.weights * (before / after)[kept.rows.labels]))

    def losses(self, outputs: Tensor) -> Tensor:
        return soft_losses(outputs + self.offsets, self.targets)

    def recentred_loss(self, outputs: Tensor) -> float:
        """The total after a Newton step on the intercept, which retraining will make for each set of columns."""
        weights, chances = self.rows.weights, probabilities(outputs + self.offsets)
        slope, bend = weights @ (chances - self.targets), weights @ (chances * (1 - chances))
        step = (slope / (bend + _INTERCEPT_PRIOR_ROWS * weights.mean())).clamp(-1, 1)
        return float(self.losses(outputs - step) @ weights)
