"""Retraining behind frozen masks."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from diwift_dist.networks.ensemble import Ensemble
from diwift_dist.networks.features import Batch
from diwift_dist.networks.loss import Loss
from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.calibration import fit_calibration, recentred_losses
from diwift_dist.training.context import TrainingContext, require_finite
from diwift_dist.training.importance_sampling import has_rare_class
from diwift_dist.training.optimiser import PredictorOptimiser, lr_schedule
from diwift_dist.training.pretrain import masked_gradient, random_masks

USUAL_STEPS = 1500
_SMOOTH_SHARE = 0.4
"""Of the steps; that head is trained already."""
_SHARP_DECAY, _SHARP_DECAY_ROWS = 0.2, 15_000
_BLENDS = [[0.5, 0.5], [0.75, 0.25], [0.25, 0.75], [1.0, 0.0], [0.0, 1.0]]
_CHECKS = 10
_PATIENCE = 4
_THINNED_SHARE = 0.15
"""These rows hide some of their cells, so that the predictor stays valid for the subsets that explain it."""
_BORROWING_SHARE = 0.6
"""With a rare class, these rows take another row's mask, so that each set of columns learns from all its examples."""
_SIGNAL_STANDARD_ERRORS = 2.5
_FEWEST_ROWS_TO_JUDGE = 20


def _train_head(
    context: TrainingContext,
    optimiser: PredictorOptimiser,
    head: Predictor,
    batches: Iterator[tuple[Batch, Tensor]],
    valid_view: Tensor,
    steps: int,
) -> Predictor:
    """The running average of the weights that did best on validation rows."""
    valid = context.valid_sample

    def valid_loss(candidate: Predictor) -> float:
        return valid.mean(recentred_losses(context.loss, candidate(valid_view), valid))

    average, best, best_loss, stale = head.copy(), head.copy(), valid_loss(head), 0
    between_checks = max(steps // _CHECKS, 1)
    for step, (batch, shown) in zip(range(steps), batches, strict=False):
        rate = lr_schedule(context.settings.network.learning_rate * (0.7 if head.sharp else 0.5), step / steps)
        optimiser.descend(masked_gradient(context, head, batch, shown), rate)
        average.weights.lerp_(head.weights, 1 / min(step / 2 + 1, between_checks))
        if (step + 1) % between_checks == 0:
            loss = valid_loss(require_finite(average, "retrain"))
            best, best_loss, stale = (average.copy(), loss, 0) if loss < best_loss else (best, best_loss, stale + 1)
            if stale == _PATIENCE:
                break
    return best


def retrain(context: TrainingContext, start: Predictor, masks: Callable[[Tensor], Tensor], steps: int) -> Ensemble:
    """A smooth head that carries on from `start` and a sharp one from fresh weights, blended on validation rows.

    The smooth one suits numbers and small tables, the sharp one interactions between categories.
    """
    valid = context.valid_sample
    valid_view = context.features.view(valid.inputs, masks(valid.cells))
    borrows = has_rare_class(context)

    def training_masks(cells: Tensor) -> Tensor:
        shown = masks(cells)
        if borrows:  # this biases nothing, since the cells under a mask say whether it is the row's own
            shown = torch.where(torch.rand(len(cells), 1).to(cells.device) < _BORROWING_SHARE, shown.roll(1, 0), shown)
        thin = torch.rand(len(cells), 1).to(cells.device) < _THINNED_SHARE
        return torch.where(thin, random_masks(len(cells), shown), shown)

    smooth = start.copy()
    batches = context.batches(context.seed("retrain"), training_masks)
    heads = [
        _train_head(
            context,
            context.optimiser(smooth),
            smooth,
            batches,
            valid_view,
            round(_SMOOTH_SHARE * steps),
        )
    ]
    if context.features.width:
        sharp = replace(context.new_predictor(), sharp=True)
        optimiser = PredictorOptimiser(
            sharp, _SHARP_DECAY * max(1.0, _SHARP_DECAY_ROWS / context.effective_sample_size) ** 0.5, decoupled=True
        )
        heads.append(_train_head(context, optimiser, sharp, batches, valid_view, steps))
    return _blend(context.loss, heads, valid_view, valid)


def _blend(loss: Loss, heads: list[Predictor], view: Tensor, valid: Batch) -> Ensemble:
    """Equal shares, unless the validation rows clearly prefer others."""
    outputs = torch.stack([head(view) for head in heads], -1)
    options = _BLENDS if len(heads) == 2 else [[1.0]]

    def regret(shares: Tensor) -> float:
        return valid.mean(recentred_losses(loss, outputs @ shares, valid)) + float(shares.max()) * 2 / len(valid)

    shares = min(outputs.new_tensor(options), key=regret)
    scale, intercept = fit_calibration(loss, outputs @ shares, valid)
    used = len(heads) if shares[-1] else 1
    return Ensemble(tuple(heads[:used]), scale * shares[:used], intercept)


def constant_predictor(context: TrainingContext) -> Ensemble:
    """The class rates or the mean, from no features at all."""
    bias, valid = context.intercept, context.valid_sample
    return _blend(context.loss, [Predictor((0, len(bias)), bias)], valid.inputs[:, :0], valid)


def finds_signal(context: TrainingContext, predictor: Ensemble, masks: Callable[[Tensor], Tensor]) -> bool:
    """Whether the predictions go with the validation labels more than chance allows (a score test)."""
    valid = context.valid_sample
    outputs = predictor(context.features.view(valid.inputs, masks(valid.cells)))
    labels = context.loss.targets(valid.labels)
    shares = (valid.weights / valid.weights.sum()).double()
    scores, hits = (values.double() - shares @ values.double() for values in (outputs, labels))
    agreement = shares @ (scores * hits).sum(1)
    chance_variance = ((scores.T * shares @ scores) * (hits.T * shares @ hits)).sum() * shares.square().sum()
    return len(valid) < _FEWEST_ROWS_TO_JUDGE or bool(agreement > _SIGNAL_STANDARD_ERRORS * chance_variance.sqrt())
