"""The rows that a selector is judged on, with each term of the objective for their cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from diwift_dist import hyperparameters as hp
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.networks.features import Batch
from diwift_dist.networks.loss import Loss
from diwift_dist.networks.predictor import Predictor
from diwift_dist.selection.objective import Prices
from diwift_dist.training.calibration import calibrated, fit_calibration
from diwift_dist.training.context import TrainingContext


def blended_targets(loss: Loss, outputs: Tensor, labels: Tensor, label_share: float) -> Tensor:
    """[rows, n_outputs]: a mix of the labels, which are noisy, and the predictions, which favour what is read."""
    return loss.inverse_link(outputs) - label_share * loss.gradient(outputs, labels)


def influence_direction(
    context: TrainingContext,
    predictor: Predictor,
    masks: Callable[[Tensor], Tensor],
    estimator: InfluenceEstimator,
    weight: float,
) -> Tensor | None:
    """h under these masks, times `weight` and the share of it that is not the validation rows' noise."""
    if not weight:
        return None
    train, valid = context.train_sample.take(slice(hp.CURVATURE_ROWS)), context.valid_sample
    train_view, valid_view = (context.features.view(rows.inputs, masks(rows.cells)) for rows in (train, valid))
    predictor = calibrated(context.loss, predictor, valid_view, valid, rescale=False)
    h = estimator.solve(predictor, train, train_view, valid, valid_view).vector
    return weight * estimator.reliability(predictor, valid, valid_view) * h


@dataclass(frozen=True)
class SelectionSamples:
    """Training rows and then validation rows, whose weights add up to one over the whole tree.

    targets: [rows, n_outputs], from `blended_targets`. offsets: [rows, n_outputs], added to the predictor's outputs.
    column_costs: [columns]. prior_factors: [rows, columns], on a cell's price.
    prior_penalties, influence: [rows, columns], in units of the loss, added to a cell's price.
    """

    loss: Loss
    column_costs: Tensor
    rows: Batch
    targets: Tensor
    offsets: Tensor
    prior_factors: Tensor
    prior_penalties: Tensor
    influence: Tensor

    @classmethod
    def gather(
        cls, context: TrainingContext, predictor: Predictor, prices: Prices, label_share: float
    ) -> "SelectionSamples":
        """With no influence yet. Overfitting flatters a column on one side as it harms it on the other."""
        loss, sides = context.loss, (context.train_sample, context.valid_sample.take(slice(hp.SELECTION_VALID_ROWS)))
        outputs = [predictor(side.inputs) for side in sides]
        offsets = torch.cat(
            [
                fit_calibration(loss, x, side, rescale=False)[1].expand_as(x)
                for x, side in zip(outputs, sides, strict=True)
            ]
        )
        rows = Batch(*(torch.cat(parts) for parts in zip(*(vars(side).values() for side in sides), strict=True)))
        targets = blended_targets(loss, torch.cat(outputs) + offsets, rows.labels, label_share)
        factors = prices.prior_factors(rows.cells)
        rows = replace(rows, weights=rows.weights / rows.weights.sum())
        penalties = prices.prior_penalties(factors)
        return cls(loss, prices.column_costs, rows, targets, offsets, factors, penalties, torch.zeros_like(factors))

    @property
    def cell_costs(self) -> Tensor:
        """[rows, columns]: what the price multiplies."""
        return self.column_costs * self.prior_factors

    @property
    def cell_penalties(self) -> Tensor:
        """[rows, columns]: what reading a cell adds to the objective, whatever the price."""
        return self.prior_penalties + self.influence

    def take(self, index: Tensor | slice) -> "SelectionSamples":
        per_row = (self.targets, self.offsets, self.prior_factors, self.prior_penalties, self.influence)
        return SelectionSamples(self.loss, self.column_costs, self.rows.take(index), *(part[index] for part in per_row))

    def subsample(self, size: int) -> "SelectionSamples":
        """About so many rows of the same total weight. Rare classes keep all of theirs."""
        if len(self.rows) <= size:
            return self
        labels = self.rows.labels
        strata = torch.zeros_like(labels, dtype=torch.long) if labels.is_floating_point() else labels
        counts = torch.bincount(strata)
        chance = (size / counts.count_nonzero() / counts).clamp(max=1)
        drawn = (torch.rand(len(strata), device=strata.device) < chance[strata]).nonzero()[:, 0]
        kept, membership = self.take(drawn), one_hot(strata, len(counts)).float()
        growth = (self.rows.weights @ membership) / (kept.rows.weights @ membership[drawn])
        return replace(kept, rows=replace(kept.rows, weights=kept.rows.weights * growth[strata[drawn]]))

    def losses(self, outputs: Tensor) -> Tensor:
        """[..., rows]."""
        return self.loss.soft_value(outputs + self.offsets, self.targets)

    def recentred_loss(self, outputs: Tensor) -> float:
        """The total after a Newton step on the intercept, which retraining will make for each set of columns."""
        weights, shifted = self.rows.weights, outputs + self.offsets
        grad = weights @ (self.loss.inverse_link(shifted) - self.targets)
        hess = weights @ self.loss.hessian_diagonal(shifted)
        step = (grad / (hess + hp.NODE_INTERCEPT_PRIOR_ROWS * weights.mean())).clamp(-1, 1)
        return float(self.losses(outputs - step) @ weights)
