"""Lasso and Tree: rank the columns once for all rows, and train the network on the best."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path
from torch import Tensor

from diwift_dist.baselines.network import Bench, top_columns
from diwift_dist.baselines.task import Task
from diwift_dist.evaluation.faithfulness import Scorer

_TREES = 30


def _lasso_scores(bench: Bench) -> Tensor:
    """A column's coefficients, summed along the L1 path: the earlier it enters and the more it grows, the higher."""
    x, labels = bench.train.inputs.double().numpy(), bench.task.train.labels
    x = (x - x.mean(0)) / np.maximum(x.std(0), 1e-6)
    classes = [1] if bench.task.class_count == 2 else np.unique(labels)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # at the path's dense end, which hardly moves the order
        paths = [lasso_path(x, (labels == label) - np.mean(labels == label), eps=1e-2)[1] for label in classes]
    return bench.features.column_sums(torch.tensor(np.square(paths).sum(0).T)).sqrt().sum(0)


def _tree_scores(bench: Bench) -> Tensor:
    """Impurity importance in extremely randomised trees; leaves of one row would credit noise."""
    rows = bench.task.train
    leaf = int(np.clip(len(rows) // 1000, 1, 20))
    forest = ExtraTreesClassifier(_TREES, min_samples_leaf=leaf, max_features=0.3, random_state=bench.task.seed % 2**31)
    forest.fit(bench.train.inputs.numpy(), rows.labels, rows.weights)
    return bench.features.column_sums(torch.tensor(forest.feature_importances_)[None])[0]


def _fit(rank: Callable[[Bench], Tensor], task: Task, columns: int, learning_rate: float) -> Scorer:
    bench = Bench.of(task)
    mask = top_columns(task.shared(rank.__name__, lambda: rank(bench)), columns)
    return bench.scorer(lambda _: mask, bench.train_behind(lambda _: mask, learning_rate))


def fit_lasso(task: Task, columns: int, learning_rate: float) -> Scorer:
    return _fit(_lasso_scores, task, columns, learning_rate)


def fit_tree(task: Task, columns: int, learning_rate: float) -> Scorer:
    return _fit(_tree_scores, task, columns, learning_rate)
