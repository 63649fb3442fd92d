"""L2X (Chen et al., 2018) and its causal form CL2X (Panda et al., 2021): k columns for each row, by Gumbel sampling."""

import copy

import torch
from torch import Tensor, nn

from diwift_dist.baselines.data import BenchmarkData, MaskedPredictor
from diwift_dist.baselines.network import BaselineTrainer, Chooser, any_mask_network, top_columns
from diwift_dist.networks.features import Batch
from diwift_dist.networks.loss import class_logits

_TEMPERATURE = 0.5


def relaxed_subset(logits: Tensor, count: int) -> Tensor:
    """The elementwise maximum of `count` Gumbel-softmax draws."""
    gumbel = -torch.rand(count, *logits.T.shape).clamp_(min=1e-20).log_().neg_().log_()
    return ((logits.T + gumbel) / _TEMPERATURE).softmax(1).amax(0).T  # softmax is slow along a short last axis


def _chooser(selector: nn.Module, count: int) -> Chooser:
    return lambda inputs: top_columns(selector(inputs), count)


def fit_l2x(table: BenchmarkData, columns: int, learning_rate: float) -> MaskedPredictor:
    """The selector and the predictor together maximise a bound on the subset's mutual information with the label."""
    trainer = BaselineTrainer.of(table)
    selector, predictor = trainer.selector(), copy.deepcopy(trainer.full_network())
    choose = _chooser(selector, columns)
    trainer.optimise(
        predictor,
        selector,
        lambda batch: trainer.losses(predictor, batch, relaxed_subset(selector(batch.inputs), columns)),
        lambda batch: trainer.losses(predictor, batch, choose(batch.inputs)),
        learning_rate,
        step_share=0.7,
    )
    # The draws repeat columns, so the predictor has hardly met a full set of k.
    return trainer.scorer(choose, trainer.train_behind(choose, learning_rate, step_share=0.4))


def fit_cl2x(table: BenchmarkData, columns: int, learning_rate: float) -> MaskedPredictor:
    """The selector picks the columns without which a frozen network loses its prediction; a predictor follows."""
    frozen_trainer, frozen = any_mask_network(table, "cl2x")
    features, selector = frozen_trainer.features, frozen_trainer.selector()
    choose = _chooser(selector, columns)

    def agreement(batch: Batch, removed: Tensor) -> Tensor:
        whole, rest = (
            class_logits(frozen(x)).T for x in (batch.inputs, features.apply_mask(batch.inputs, 1 - removed))
        )
        return (whole.softmax(0) * rest.log_softmax(0)).sum(0)

    frozen_trainer.optimise(
        None,
        selector,
        lambda batch: agreement(batch, relaxed_subset(selector(batch.inputs), columns)),
        lambda batch: agreement(batch, choose(batch.inputs).float()),
        learning_rate,
        step_share=0.3,
    )
    return frozen_trainer.scorer(choose, frozen_trainer.train_behind(choose, learning_rate))
