import numpy as np
import torch
from scipy.stats import spearmanr

from benchmarks.chains import conjugate_gradients
from diwift_dist.fit.fit import pretrain_network
from diwift_dist.influence.cells import removal_influence
from diwift_dist.influence.curvature import Curvature, Ekfac, mean_loss_gradient
from diwift_dist.influence.solvers import System
from diwift_dist.influence.table import cell_influence
from diwift_dist.network.runtime import seeded
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.rows import in_memory
from diwift_dist.tasks.loss import BinaryLogLoss
from tests.stability.tables import twins


def test_cells_rank_as_with_a_converged_solve_on_every_row(quick_settings):
    table = twins(rows=20_000, signal="3 * a * b - 2")
    rng = np.random.default_rng(0)
    for name in ("shop", "town"):  # a small sample misjudges the curvature of rare levels
        table[name] = np.char.add("s", rng.integers(100, size=len(table)).astype(str))
    data = dataset_from_frames(table.drop(columns=["label", "split"]), table["label"])
    settings = quick_settings.updated({"effort": 1, "pretrain.steps": 600, "influence.steps": 60})
    loss, pretrained = BinaryLogLoss(), pretrain_network(data, settings)
    features, predictor = pretrained.features, pretrained.predictor
    train, valid = (features.batch(in_memory(source)) for source in (data.train, data.valid))
    with seeded(0):
        curvature = Curvature.of(loss, predictor, train.inputs, train.labels, train.weights)
        target = mean_loss_gradient(loss, predictor, valid.inputs, valid.labels, valid.weights)
        h = conjugate_gradients(System(curvature, target, settings.influence.damping, Ekfac.of(curvature))).vector
    exact = removal_influence(loss, predictor, features, h, train, torch.ones(features.column_count, dtype=torch.bool))
    ours = np.concatenate([values for _, values in cell_influence(pretrained, data, settings)])
    assert spearmanr(ours.ravel(), exact.ravel()).statistic > 0.996
