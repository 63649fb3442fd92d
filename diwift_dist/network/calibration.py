"""A temperature and an intercept, fitted on validation rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from diwift_dist.estimates import mean
from diwift_dist.network.features import Batch
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.tasks import Loss

CALIBRATION_SCALE_PRECISION = 50.0  # of a normal prior about 1, which rules when validation rows are few
CALIBRATION_INTERCEPT_PRECISION = 10.0  # of a normal prior about 0
BLEND_PRIOR_ROWS = 10.0  # draws a blend towards equal shares

_NEWTON_STEPS = 12
_LONGEST_STEP = 1.0
_BLEND_STEPS = 6
_SCALES = (1.0, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 1.02, 1.05, 1.1, 1.2, 1.35)


def fit_calibration(loss: Loss, outputs: Tensor, rows: Batch, rescale: bool = True) -> tuple[Tensor, Tensor]:
    """A scale [] and an intercept [n_outputs] for the outputs, by Newton's method.

    Scaling is about the mean, so the two barely interact.
    """
    weights = rows.weights[:, None]
    centre = (weights * outputs).sum(0) / weights.sum()
    if not loss.curved:
        return _searched_calibration(loss, outputs, centre, rows, rescale)
    centred = outputs - centre
    scale, shift = outputs.new_ones(()), torch.zeros_like(centre)
    basis = torch.eye(len(centre), device=outputs.device)
    directions = [*(row.expand_as(outputs) for row in basis), *([centred] if rescale else [])]
    precision = outputs.new_tensor(
        [CALIBRATION_INTERCEPT_PRECISION] * len(centre) + [CALIBRATION_SCALE_PRECISION] * rescale
    )

    def project(values: Tensor) -> Tensor:
        values = weights * values
        return torch.cat([values.sum(0), (values * centred).sum()[None]])[: len(directions)]

    for _ in range(_NEWTON_STEPS):
        current = scale * centred + centre + shift
        moved = torch.cat([shift, (scale - 1)[None]])[: len(directions)]
        gradient = project(loss.gradient(current, rows.labels)) + precision * moved
        curvature = torch.stack([project(loss.hessian_product(current, direction)) for direction in directions])
        step = torch.linalg.solve(curvature + precision.diag(), gradient)
        step = step / (step.abs().max() / _LONGEST_STEP).clamp(min=1)
        shift = shift - step[: len(centre)]
        scale = (scale - step[-1]).clamp(min=0.05) if rescale else scale
        if step.abs().max() < 1e-3:
            break
    return scale, shift + (1 - scale) * centre


def _searched_calibration(
    loss: Loss, outputs: Tensor, centre: Tensor, rows: Batch, rescale: bool
) -> tuple[Tensor, Tensor]:
    """The same for a loss with no curvature, under the same priors: each of some scales gets its best intercept."""
    targets, weights = loss.targets(rows.labels), rows.weights
    information = float((weights @ loss.curvature(outputs, targets)).sum())

    def fitted(scale: float) -> tuple[float, float, Tensor]:
        scaled = scale * (outputs - centre) + centre
        shift = loss.best_shift((targets - scaled)[:, 0].numpy(force=True), weights.numpy(force=True))
        shift *= information / (information + CALIBRATION_INTERCEPT_PRECISION)
        total = float(weights @ loss.value(scaled + shift, rows.labels))
        return total + CALIBRATION_SCALE_PRECISION * (scale - 1) ** 2 / 2, scale, shift + (1 - scale) * centre

    _, scale, intercept = min(map(fitted, _SCALES if rescale else (1.0,)), key=lambda found: found[0])
    return outputs.new_tensor(scale), intercept


def blend_weights(loss: Loss, outputs: Sequence[Tensor], rows: Batch) -> tuple[Tensor, Tensor]:
    """A weight for each model's outputs, and an intercept. Both carry the calibration.

    The shares are equal unless the rows clearly prefer others.
    """
    stacked = torch.stack(list(outputs), -1)
    options = [parts for parts in product(range(_BLEND_STEPS + 1), repeat=len(outputs)) if sum(parts) == _BLEND_STEPS]

    def regret(shares: Tensor) -> float:
        losses = recentred_losses(loss, stacked @ shares, rows)
        return rows.mean(losses) * (1 + BLEND_PRIOR_ROWS * float(shares.square().sum()) / len(rows))

    shares = min(stacked.new_tensor(options) / _BLEND_STEPS, key=regret)
    scale, intercept = fit_calibration(loss, stacked @ shares, rows)
    return scale * shares, intercept


def recentred_losses(loss: Loss, outputs: Tensor, rows: Batch) -> Tensor:
    """Losses with the intercept refitted, so that a changed class balance counts against no column or model."""
    return loss.value(outputs + fit_calibration(loss, outputs, rows, rescale=False)[1], rows.labels)


def calibrated(loss: Loss, predictor: Surrogate, view: Tensor, rows: Batch, rescale: bool = True) -> Surrogate:
    """The same predictor, with the calibration folded into its last layer."""
    scale, intercept = fit_calibration(loss, predictor(view), rows, rescale)
    result = replace(predictor, weights=predictor.weights.clone())
    matrix, bias = result.layers[-1]
    matrix.mul_(scale)
    bias.mul_(scale).add_(intercept)
    return result


def paired_gain(worse: Tensor, better: Tensor, rows: Batch) -> tuple[float, float]:
    """The mean by which one set of losses exceeds another on the same rows, and its standard error."""
    gain = mean((worse - better).numpy(force=True), rows.weights.numpy(force=True))
    return gain.value, gain.standard_error
