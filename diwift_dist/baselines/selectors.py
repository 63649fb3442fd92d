"""Baselines that select for the shared network: Lasso, Tree, L2X (Chen et al., 2018), CL2X (Panda et al., 2021)
and INVASE (Yoon et al., 2019).
"""

import copy
import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from diwift_dist.baselines.data import BenchmarkData, MaskedPredictor, Trial
from diwift_dist.baselines.network import LEARNING_RATE, BaselineTrainer, Chooser, any_mask_network, top_columns
from diwift_dist.network.features import Batch
from diwift_dist.tasks import Regression
from diwift_dist.tasks.loss import class_logits

_TREES = 30
_TEMPERATURE = 0.5


def _lasso_scores(trainer: BaselineTrainer) -> Tensor:
    """A column's coefficients, summed along the L1 path: the earlier it enters and the more it grows, the higher."""
    x = trainer.train.inputs.double().numpy()
    x = (x - x.mean(0)) / np.maximum(x.std(0), 1e-6)
    targets = trainer.table.task.loss.targets(trainer.train.labels).double().numpy().T
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # at the path's dense end, which hardly moves the order
        paths = [lasso_path(x, target - target.mean(), eps=1e-2)[1] for target in targets if np.ptp(target)]
    return trainer.features.column_sums(torch.tensor(np.square(paths).sum(0).T)).sqrt().sum(0)


def _tree_scores(trainer: BaselineTrainer) -> Tensor:
    """Impurity importance in extremely randomised trees; leaves of one row would credit noise."""
    rows = trainer.table.train
    leaf = int(np.clip(len(rows) // 1000, 1, 20))
    kind = ExtraTreesRegressor if isinstance(trainer.table.task, Regression) else ExtraTreesClassifier
    forest = kind(_TREES, min_samples_leaf=leaf, max_features=0.3, random_state=trainer.table.seed % 2**31)
    forest.fit(trainer.train.inputs.numpy(), rows.labels, rows.weights)
    return trainer.features.column_sums(torch.tensor(forest.feature_importances_)[None])[0]


def _fit(
    rank: Callable[[BaselineTrainer], Tensor], table: BenchmarkData, columns: int, learning_rate: float
) -> MaskedPredictor:
    trainer = BaselineTrainer.of(table)
    mask = top_columns(table.shared(rank.__name__, lambda: rank(trainer)), columns)
    return trainer.scorer(lambda _: mask, trainer.train_behind(lambda _: mask, learning_rate))


def fit_lasso(table: BenchmarkData, columns: int, learning_rate: float) -> MaskedPredictor:
    return _fit(_lasso_scores, table, columns, learning_rate)


def fit_tree(table: BenchmarkData, columns: int, learning_rate: float) -> MaskedPredictor:
    return _fit(_tree_scores, table, columns, learning_rate)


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


def invase_trials(table: BenchmarkData) -> list[Trial]:
    return [{"penalty": penalty} for penalty in (0.1, 0.03, 0.3)]


def fit_invase(table: BenchmarkData, penalty: float) -> MaskedPredictor:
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
