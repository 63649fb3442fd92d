"""Lasso and Tree: rank the columns once for all rows, and train the network on the best."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path
from torch import Tensor

from diwift_dist.baselines.data import BenchmarkData, MaskedPredictor
from diwift_dist.baselines.network import BaselineTrainer, top_columns
from diwift_dist.networks.loss import loss_for
from diwift_dist.tasks import Regression

_TREES = 30


def _lasso_scores(trainer: BaselineTrainer) -> Tensor:
    """A column's coefficients, summed along the L1 path: the earlier it enters and the more it grows, the higher."""
    x = trainer.train.inputs.double().numpy()
    x = (x - x.mean(0)) / np.maximum(x.std(0), 1e-6)
    targets = loss_for(trainer.table.task).targets(trainer.train.labels).double().numpy().T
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
