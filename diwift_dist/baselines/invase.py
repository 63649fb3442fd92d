"""INVASE (Yoon et al., 2019): an actor samples any number of columns, and is paid by a critic's loss."""

import copy
import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from diwift_dist.baselines.data import BenchmarkData, MaskedPredictor, Trial
from diwift_dist.baselines.network import LEARNING_RATE, BaselineTrainer
from diwift_dist.networks.features import Batch


def trials(table: BenchmarkData) -> list[Trial]:
    return [{"penalty": penalty} for penalty in (0.1, 0.03, 0.3)]


def fit(table: BenchmarkData, penalty: float) -> MaskedPredictor:
    """`penalty` is the published lambda for two even classes; it shrinks with the null loss."""
    trainer = BaselineTrainer.of(table)
    price = penalty * trainer.null_loss / math.log(2)
    # The baseline only lowers the reward's variance and never depends on the actor, so it is trained first.
    baseline = trainer.full_network()
    actor, critic = trainer.selector(), copy.deepcopy(baseline)

    def choose(inputs: Tensor) -> Tensor:
        return actor(inputs) > 0

    def row_losses(batch: Batch) -> Tensor:
        logits = actor(batch.inputs)
        drawn = (torch.rand_like(logits) < logits.sigmoid()).float()
        critic_loss = trainer.losses(critic, batch, drawn)
        regret = critic_loss.detach() - trainer.losses(baseline, batch, torch.ones(table.width))
        log_chance = -binary_cross_entropy_with_logits(logits, drawn, reduction="none").sum(1)
        return critic_loss + regret * log_chance + price * logits.sigmoid().mean(1)

    def valid_losses(batch: Batch) -> Tensor:
        masks = choose(batch.inputs)
        return trainer.losses(critic, batch, masks) + price * masks.float().mean(1)

    trainer.optimise(critic, actor, row_losses, valid_losses, LEARNING_RATE)
    return trainer.scorer(choose, critic)
