"""An additive model on the networks' features, with a cross-validated ridge penalty, and the test of signal.

With few rows a network either learns their noise or, under enough weight decay, nothing. This model's loss is convex
and its one setting is chosen by every row, so selection and the final blend lean on it there.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from diwift_dist.model.features import FeatureKind
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import Batch, Features
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.tables.dataset import fold_numbers
from diwift_dist.tables.rows import SAMPLE_ROWS, Cells, Masks, Rows, sample

ADDITIVE_ROWS = 8000  # training rows, or effective ones if fewer, times outputs, up to which it is used
ADDITIVE_WIDTH = 1200  # the most features, as it inverts a matrix of this size
ADDITIVE_FOLDS = 5
FLAT_SPREAD = 0.02  # a network whose outputs have a smaller standard deviation has learned nothing
# What a model must show on validation rows, unless the columns show signal on all rows. The bar is high because those
# rows helped to choose its columns, which lifts even noise above the usual two or three.
SIGNAL_STANDARD_ERRORS = 4.0
SIGNAL_MIN_ROWS = 20  # fewer cannot tell
SIGNAL_LEVEL = 0.015  # of each of the permutation tests of the columns
SIGNAL_VARIANCE_FLOOR = 0.05  # added to each feature's variance there, so that no level of a few rows rules them

_PENALTIES = tuple(3.0**power for power in range(7, -2, -1))  # precisions of a normal prior on each weight
_REWEIGHTINGS = 2
_LEAST_VARIANCE = 0.03  # of a column's prior, as a share of the average column's
_MAX_STEPS, _TOLERANCE = 15, 0.02  # of the solver, which ends once a step gains less than so many nats
_LONGEST_STEP = 3.0  # in any row's outputs
_RISING = (FeatureKind.SMOOTH, FeatureKind.VALUE, FeatureKind.RAMP)
_UNORDERED = (FeatureKind.MISSING, FeatureKind.SPECIAL, FeatureKind.SHOWN)  # these mark cells that no direction binds
_SHUFFLES = 399
_MAX_VALUES = 2_000_000  # rows times features
_SHUFFLES_AT_ONCE = 50
_LEVEL_PRIOR_ROWS = 10.0  # added to each level's count, so that those of a few rows count for less


@dataclass(frozen=True)
class Additive:
    """predictor: fitted on all the rows. held_out: [rows, n_outputs], each from a fit without the row's fold.

    penalties: [fits, width], on each feature's squared weight, beside a loss that is summed over the rows. The first
    fit is that on all of them.
    """

    predictor: Surrogate
    held_out: Tensor
    penalties: Tensor


def suits_additive(context: TrainingContext, surrogate: Surrogate) -> bool:
    """Whether rows are few, or too few for the surrogate to have learned anything, and features not too many."""
    few = min(context.effective_sample_size, len(context.train)) * context.task.n_outputs <= ADDITIVE_ROWS
    return 0 < context.features.width <= ADDITIVE_WIDTH and (few or is_flat(context, surrogate))


def is_flat(context: TrainingContext, network: Surrogate) -> bool:
    """Whether weight decay has left it giving every row nearly the same outputs."""
    return bool(network(context.train_sample.inputs).std(0).max() < FLAT_SPREAD)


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
    predictor = Surrogate((len(matrix), len(bias)), weights)
    return Additive(predictor, problem.held_out(best.weights).float(), best.penalties.float())


def held_out_outputs(context: TrainingContext, rows: Batch, penalties: Tensor) -> Tensor:
    """[rows, n_outputs], under the penalties that an earlier fit on these rows chose for these inputs."""
    problem = _Folds.of(context, rows)
    return problem.held_out(problem.solved(problem.start(), penalties)).float()


def fit_directed(context: TrainingContext, rows: Batch, directions: NDArray[np.int64]) -> Surrogate:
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
    groups = None if rows.groups is None else rows.groups.cpu().numpy()
    return torch.tensor(fold_numbers(rows.labels.cpu().numpy(), count, seed, groups), device=rows.labels.device)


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
        design = torch.cat([rows.inputs.new_ones(len(rows), 1), rows.inputs - means], 1)
        folds = row_folds(rows, ADDITIVE_FOLDS, context.seed("folds"))
        shares = rows.weights * (folds != torch.arange(-1, ADDITIVE_FOLDS, device=folds.device)[:, None])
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
            weights = self.solved(weights, strength / variances)
            loss = self.rows.mean(self.context.loss.value(self.held_out(weights), self.rows.labels))
            found.append(_Fits(weights, strength, strength / variances, loss))
            if loss > min(one.loss for one in found) + 1 / len(self.rows):
                break
        return min(found, key=lambda one: one.loss)

    def solved(self, weights: Tensor, penalties: Tensor) -> Tensor:
        """Conjugate gradients with Newton's step length, preconditioned as if all rows had the mean curvature."""
        loss, shares, outputs = self.context.loss, self.shares[:, :, None], self.outputs(weights)
        penalties = torch.cat([penalties.new_full((len(penalties), 1), 1e-3), penalties], 1)
        targets = loss.targets(self.rows.labels)
        curvature = self.rows.mean(loss.curvature(outputs[0], targets).mean(1))
        factor = torch.linalg.cholesky((curvature + 1e-4) * self.gram + penalties[0].double().diag())
        inverse = torch.cholesky_inverse(factor).float()
        penalties, direction = penalties[:, :, None], torch.zeros_like(weights)
        before, size_before = direction, torch.ones_like(weights[:, :1, :1])

        def dot(first: Tensor, second: Tensor) -> Tensor:
            return (first * second).sum((1, 2), keepdim=True)

        for _ in range(_MAX_STEPS):
            errors = shares * loss.soft_gradient(outputs, targets)
            gradient = torch.einsum("rw,fro->fwo", self.design, errors) + penalties * weights
            scaled = torch.einsum("vw,fwo->fvo", inverse, gradient)
            direction = (dot(scaled, gradient - before) / size_before).clamp(min=0) * direction - scaled
            before, size_before = gradient, dot(scaled, gradient) + 1e-12
            change = self.outputs(direction)
            if loss.curved:
                bent = loss.hessian_product(outputs.flatten(0, 1), change.flatten(0, 1)).view_as(change)
            else:
                bent = loss.curvature(outputs, targets) * change
            slope = -dot(gradient, direction)
            length = slope / (dot(shares * change, bent) + dot(penalties * direction, direction) + 1e-12)
            reach = _LONGEST_STEP / (change.abs().amax((1, 2), keepdim=True) + 1e-12)
            length = length.clamp(-reach, reach)
            weights, outputs = weights + length * direction, outputs + length * change
            if (length * slope).max() < _TOLERANCE:
                break
        return weights


def _surprises(context: TrainingContext, labels: Tensor) -> Tensor:
    """[rows, n_outputs]: where each label pulls a model that reads nothing. For a quantile only its side counts."""
    return -context.loss.gradient(context.intercept.to(labels.device).expand(len(labels), -1), labels)


def outputs_beat_chance(context: TrainingContext, outputs: Tensor) -> bool:
    """Whether outputs for the validation sample go with its labels more than chance allows (a score test)."""
    valid = context.valid_sample
    shares = (valid.weights / valid.weights.sum()).double()
    scores, hits = (
        values.double() - shares @ values.double() for values in (outputs, _surprises(context, valid.labels))
    )
    agreement = shares @ (scores * hits).sum(1)
    chance_variance = ((scores.T * shares @ scores) * (hits.T * shares @ hits)).sum() * shares.square().sum()
    return len(valid) < SIGNAL_MIN_ROWS or bool(agreement > SIGNAL_STANDARD_ERRORS * chance_variance.sqrt())


def columns_beat_chance(context: TrainingContext, features: Features, allowed: Masks) -> bool:
    """A permutation test on training and validation rows together, which a handful of positive rows can pass.

    It asks whether the strongest feature, or all of them together, go with the labels more than with shuffled ones.
    Steps and label rates were made from the labels, so they are left out. Categories with too many levels to have a
    feature for each get a third statistic, over all their levels.
    """
    fitted = features.fitted
    many_levels = np.unique(fitted.column[(fitted.kind == FeatureKind.TABLE) & allowed[fitted.column]])
    fitted = fitted.subset(
        allowed[fitted.column] & ~np.isin(fitted.kind, (FeatureKind.RAMP, FeatureKind.TABLE, FeatureKind.SHOWN))
    )
    if not fitted.width:
        return False
    count = min(max(_MAX_VALUES // fitted.width, 256), SAMPLE_ROWS)
    rows = Rows.concatenate([sample(part, count, context.seed("signal")) for part in (context.train, context.valid)])
    inputs, targets = fitted(rows.cells), _surprises(context, torch.tensor(rows.labels)).float().numpy()
    inputs = inputs - inputs.mean(0)
    variances = inputs.var(0) + SIGNAL_VARIANCE_FLOOR
    errors = rows.weights[:, None] * (targets - np.average(targets, 0, rows.weights).astype(np.float32))
    levels = _level_sums(rows.cells[:, many_levels])
    rng = np.random.default_rng(context.seed("shuffles"))
    orders = [np.arange(len(rows)), *(rng.permutation(len(rows)) for _ in range(_SHUFFLES))]
    statistics = []
    for start in range(0, len(orders), _SHUFFLES_AT_ONCE):
        shuffled = errors[np.stack(orders[start : start + _SHUFFLES_AT_ONCE])]
        squares = np.square(np.tensordot(shuffled, inputs, (1, 0))).sum(1) / variances
        by_level = [np.square(levels @ one).sum() for one in shuffled]
        statistics.append(np.c_[squares.max(1), squares.sum(1), by_level])
    found = np.concatenate(statistics)
    return bool((found >= found[0]).mean(0).min() <= SIGNAL_LEVEL)


def _level_sums(codes: Cells) -> csr_array:
    """[levels, rows], from [rows, columns]: adds up each level's rows, scaled so that their squares weigh alike."""
    rows, columns = np.nonzero(~np.isnan(codes))
    pairs = codes[rows, columns].astype(np.int64) * codes.shape[1] + columns
    _, level, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    return csr_array(((counts[level] + _LEVEL_PRIOR_ROWS) ** -0.5, (level, rows)), (len(counts), len(codes)))
