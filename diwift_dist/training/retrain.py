"""Retraining behind frozen masks."""

from collections.abc import Callable

import torch
from torch import Tensor

from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.calibration import calibrated, paired_gain, recentred_losses
from diwift_dist.training.optimiser import decayed
from diwift_dist.training.pretrain import masked_gradient, random_masks
from diwift_dist.training.problem import Problem, require_finite, X

USUAL_STEPS = 1000
_CHECKS = 10
_PATIENCE = 4
_THINNED_SHARE = 0.2
"""These rows hide some of their cells, so that the predictor stays valid for the subsets that explain it."""
_SIGNAL_STANDARD_ERRORS = 2.0


def retrain(
    problem: Problem, start: Predictor, masks: Callable[[Tensor], Tensor], steps: int, thinned: bool = True
) -> Predictor:
    """The running average of the weights that did best on validation rows, calibrated on them."""
    features, valid = problem.features, problem.valid_sample
    valid_view = features.view(valid.inputs, masks(valid.cells))

    def training_masks(cells: Tensor) -> Tensor:
        shown = masks(cells)
        thin = torch.rand(len(cells), 1).to(cells.device) < X("TH",_THINNED_SHARE) * thinned
        return torch.where(thin, random_masks(len(cells), shown), shown)

    def valid_loss(candidate: Predictor) -> float:
        return valid.mean(recentred_losses(candidate(valid_view), valid))

    predictor, average = start.copy(), start.copy()
    optimiser = problem.optimiser(predictor)
    best, best_loss, stale = start, valid_loss(start), 0
    between_checks = max(steps // _CHECKS, 1)
    for step, (batch, shown) in zip(range(steps), problem.batches(problem.seed("retrain"), training_masks), strict=False):
        rate = decayed(X("RL",1.0)*problem.settings.network.learning_rate, step / steps)
        optimiser.descend(masked_gradient(predictor, features, batch, shown), rate)
        average.weights.lerp_(predictor.weights, 1 / min(step + 1, X("EMA",1.0)*between_checks))
        if (step + 1) % between_checks == 0:
            loss = valid_loss(require_finite(average, "retrain"))
            best, best_loss, stale = (average.copy(), loss, 0) if loss < best_loss else (best, best_loss, stale + 1)
            if X("DBG",0): print(step, loss)
            if stale == _PATIENCE:
                break
    return calibrated(best, valid_view, valid)


def constant_predictor(problem: Problem) -> Predictor:
    """The class rates, from no features at all."""
    bias = problem.class_logits
    valid = problem.valid_sample
    return calibrated(Predictor((0, len(bias)), bias), valid.inputs[:, :0], valid, rescale=False)


def finds_signal(problem: Problem, predictor: Predictor, masks: Callable[[Tensor], Tensor]) -> bool:
    """Whether the predictions go with the validation labels more than chance allows (a score test)."""
    valid = problem.valid_sample
    outputs = predictor(problem.features.view(valid.inputs, masks(valid.cells)))
    labels = torch.nn.functional.one_hot(valid.labels, len(problem.train.class_counts))[:, -outputs.shape[1] :].float()
    weights = valid.weights[:, None] / valid.weights.sum()
    agreement = ((outputs - (weights * outputs).sum(0)) * (labels - (weights * labels).sum(0))).sum(1)
    gain, error = paired_gain(agreement, torch.zeros_like(agreement), valid)
    return gain > _SIGNAL_STANDARD_ERRORS * error or len(valid) < 20
