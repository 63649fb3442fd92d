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


def fit_calibration(loss: Loss, outputs: Tensor, rows: Batch, rescale: bool = True) -> tuple[Tensor, Tensor]:
    """A scale [] and an intercept [n_outputs] for the outputs, by Newton's method.

    Scaling is about the mean, so the two barely interact.
    """
    weights = rows.weights[:, None]
    centre = (weights * outputs).sum(0) / weights.sum()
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
