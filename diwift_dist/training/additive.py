"""An additive model: logistic or linear regression on the networks' features, with a cross-validated ridge penalty.

With few rows a network either learns their noise or, under enough weight decay, nothing. This model's loss is convex
and its one setting is chosen by every row, so selection and the final blend lean on it there.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist import hyperparameters as hp
from diwift_dist.model.features import Kind
from diwift_dist.networks.features import Batch
from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.context import TrainingContext

_PENALTIES = tuple(3.0**power for power in range(7, -2, -1))  # precisions of a normal prior on each weight
_REWEIGHTINGS = 2
_LEAST_VARIANCE = 0.03  # of a column's prior, as a share of the average column's
_MAX_STEPS, _TOLERANCE = 15, 0.02  # of the solver, which ends once a step gains less than so many nats
_LONGEST_STEP = 3.0  # in any row's outputs
_RISING = (Kind.SMOOTH, Kind.VALUE, Kind.RAMP)
_UNORDERED = (Kind.MISSING, Kind.SPECIAL, Kind.SHOWN)  # these mark cells that no direction binds


@dataclass(frozen=True)
class Additive:
    """predictor: fitted on all the rows. held_out: [rows, n_outputs], each from a fit without the row's fold.

    penalties: [width], on each feature's squared weight, beside a loss that is summed over the rows.
    """

    predictor: Predictor
    held_out: Tensor
    penalties: Tensor


def suits_additive(context: TrainingContext, surrogate: Predictor) -> bool:
    """Whether rows are few, or too few for the surrogate to have learned anything, and features not too many."""
    few = min(context.effective_sample_size, len(context.train)) <= hp.ADDITIVE_ROWS
    return 0 < context.features.width <= hp.ADDITIVE_WIDTH and (few or is_flat(context, surrogate))


def is_flat(context: TrainingContext, network: Predictor) -> bool:
    """Whether weight decay has left it giving every row nearly the same outputs."""
    return bool(network(context.train_sample.inputs).std(0).max() < hp.FLAT_SPREAD)


def fit_additive(context: TrainingContext, rows: Batch) -> Additive:
    """On `rows.inputs`, which the caller has masked.

    All columns first share one penalty. While that helps out of fold, each then gets less of it the more it matters,
    which approaches the group lasso. So it suits a few strong columns as well as many weak ones.
    """
    problem = _Folds.of(context, rows)
    start = problem.start()
    best = problem.cross_validated(torch.ones_like(start[:, 1:, 0]), start, _PENALTIES[0])
    for _ in range(_REWEIGHTINGS):
        sparser = problem.cross_validated(problem.prior_variances(best.weights), best.weights, 3 * best.strength)
        if sparser.loss >= best.loss:
            break
        best = sparser
    bias, matrix = best.weights[0, 0], best.weights[0, 1:]
    weights = torch.cat([matrix.T.flatten(), bias - problem.means @ matrix]).float()
    predictor = Predictor((len(matrix), len(bias)), weights)
    return Additive(predictor, problem.held_out(best.weights).float(), best.penalties[0].float())


def fit_directed(context: TrainingContext, rows: Batch, directions: NDArray[np.int64]) -> Predictor:
    """One that only rises or falls with each column whose direction, of [columns], is 1 or -1.

    Such a column keeps the features that rise with it. Any whose weight has the wrong sign goes, and the rest refit.
    """
    features = context.features
    kind, direction = features.fitted.kind, directions[features.fitted.column]
    signs = features.tensor(direction * np.isin(kind, _RISING))
    kept = features.tensor((direction == 0) | np.isin(kind, (*_RISING, *_UNORDERED)))
    while True:
        predictor = fit_additive(context, replace(rows, inputs=rows.inputs * kept)).predictor
        wrong = (predictor.layers[0][0].mul_(kept) * signs < 0).any(0)
        if not wrong.any():
            return predictor
        kept = kept & ~wrong


def row_folds(rows: Batch, count: int, seed: int) -> Tensor:
    """[rows]: folds that each hold their share of every label. A group's rows share one, if there are enough groups."""
    labels, groups = rows.labels.cpu().numpy(), rows.groups
    first = unit = np.arange(len(rows))
    if groups is not None and len(groups.unique()) >= count:
        _, first, unit = np.unique(groups.cpu().numpy(), return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), labels[first]))
    return torch.tensor(np.argsort(order)[unit] % count, device=rows.labels.device)


@dataclass(frozen=True)
class _Fits:
    """weights: [fits, 1 + width, n_outputs], the intercept first. loss: out of fold.

    penalties: [fits, width], `strength` over each feature's prior variance.
    """

    weights: Tensor
    strength: float
    penalties: Tensor
    loss: float


@dataclass(frozen=True)
class _Folds:
    """Fits that are solved side by side: the first on all the rows, and one more without each fold.

    design: [rows, 1 + width], a one and the inputs less their `means`. gram: its weighted product with itself.
    shares: [fits, rows], each row's weight in each fit.
    """

    context: TrainingContext
    rows: Batch
    means: Tensor
    design: Tensor
    gram: Tensor
    folds: Tensor
    shares: Tensor

    @classmethod
    def of(cls, context: TrainingContext, rows: Batch) -> "_Folds":
        rows = replace(rows, weights=rows.weights / rows.weights.mean())
        means = rows.weights @ rows.inputs / len(rows)
        design = torch.cat([torch.ones_like(rows.inputs[:, :1]), rows.inputs - means], 1)
        folds = row_folds(rows, hp.ADDITIVE_FOLDS, context.seed("folds"))
        shares = rows.weights * (folds != torch.arange(-1, hp.ADDITIVE_FOLDS, device=folds.device)[:, None])
        return cls(context, rows, means, design, ((design.T * rows.weights) @ design).double(), folds, shares)

    def start(self) -> Tensor:
        weights = self.design.new_zeros(len(self.shares), self.design.shape[1], self.context.task.n_outputs)
        weights[:, 0] = self.context.intercept
        return weights

    def outputs(self, weights: Tensor) -> Tensor:
        """[fits, rows, n_outputs]."""
        return torch.einsum("rw,fwo->fro", self.design, weights)

    def held_out(self, weights: Tensor) -> Tensor:
        return self.outputs(weights)[1 + self.folds, torch.arange(len(self.rows))]

    def prior_variances(self, weights: Tensor) -> Tensor:
        """[fits, width], of mean one: the spread of each column's part in the outputs, by that fit's own rows."""
        features = self.context.features
        within = self.gram[1:, 1:].float() * (features.column[:, None] == features.column)
        spreads = features.column_sums((weights[:, 1:] * (within @ weights[:, 1:])).sum(2)).clamp(min=1e-12).sqrt()
        spreads = spreads[:, features.column]
        return (spreads / spreads.mean(1, keepdim=True)).clamp(min=_LEAST_VARIANCE)

    def cross_validated(self, variances: Tensor, weights: Tensor, strongest: float) -> _Fits:
        """From these weights and the strongest penalty down, until the loss out of fold has clearly turned."""
        found: list[_Fits] = []
        for strength in (one for one in _PENALTIES if one <= strongest):
            weights = self._solved(weights, strength / variances)
            loss = self.rows.mean(self.context.loss.value(self.held_out(weights), self.rows.labels))
            found.append(_Fits(weights, strength, strength / variances, loss))
            if loss > min(one.loss for one in found) + 1 / len(self.rows):
                break
        return min(found, key=lambda one: one.loss)

    def _solved(self, weights: Tensor, penalties: Tensor) -> Tensor:
        """Conjugate gradients with Newton's step length, preconditioned as if all rows had the mean curvature."""
        loss, shares, outputs = self.context.loss, self.shares[:, :, None], self.outputs(weights)
        penalties = torch.cat([torch.full_like(penalties[:, :1], 1e-3), penalties], 1)
        curvature = self.rows.mean(loss.hessian_diagonal(outputs[0]).mean(1))
        factor = torch.linalg.cholesky((curvature + 1e-4) * self.gram + penalties[0].double().diag())
        inverse, targets = torch.cholesky_inverse(factor).float(), loss.targets(self.rows.labels)
        penalties, direction = penalties[:, :, None], torch.zeros_like(weights)
        before, size_before = direction, torch.ones_like(weights[:, :1, :1])

        def dot(first: Tensor, second: Tensor) -> Tensor:
            return (first * second).sum((1, 2), keepdim=True)

        for _ in range(_MAX_STEPS):
            errors = shares * (loss.inverse_link(outputs) - targets)
            gradient = torch.einsum("rw,fro->fwo", self.design, errors) + penalties * weights
            scaled = torch.einsum("vw,fwo->fvo", inverse, gradient)
            direction = (dot(scaled, gradient - before) / size_before).clamp(min=0) * direction - scaled
            before, size_before = gradient, dot(scaled, gradient) + 1e-12
            change = self.outputs(direction)
            bent = loss.hessian_product(outputs.flatten(0, 1), change.flatten(0, 1)).view_as(change)
            slope = -dot(gradient, direction)
            length = slope / (dot(shares * change, bent) + dot(penalties * direction, direction) + 1e-12)
            reach = _LONGEST_STEP / (change.abs().amax((1, 2), keepdim=True) + 1e-12)
            length = length.clamp(-reach, reach)
            weights, outputs = weights + length * direction, outputs + length * change
            if (length * slope).max() < _TOLERANCE:
                break
        return weights
