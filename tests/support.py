"""What several test modules share."""

import pandas as pd

from benchmarks.datasets import dataset_from_table
from diwift_dist.fit.fit import pretrain_network
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.feature_design import design_features
from diwift_dist.synthetic import generate, recovery

# Enough to learn a plain rule. A switch between columns needs the usual steps.
QUICK = {
    "network.hidden": 24,
    "pretrain.steps": 120,
    "selection.steps": 60,
    "retrain.steps": 40,
    "influence.steps": 8,
    "network.batch_size": 128,
    "network.learning_rate": 0.01,
    "review.challenger": False,
    "selection.fallbacks": 0,
}
# For tests of what surrounds a fit. It finds a strong column in a small table, and little more.
BRIEF = QUICK | {
    "network.hidden": 16,
    "network.batch_size": 64,
    "network.learning_rate": 0.03,
    "network.l2": 0.003,
    "pretrain.steps": 20,
    "selection.steps": 4,
    "selection.influence_weight": 0,
    "retrain.steps": 10,
    "influence.steps": 2,
    "influence.chains": 1,
    "influence.screen": False,
}
NO_REFIT = {"retrain.refit": False}
# For tests of what is read. The selector is frozen before the predictor trains, so these change no mask.
MASKS_ONLY = NO_REFIT | {"retrain.steps": 8}


def synthetic_data(name, rows=6000, seed=0):
    known = generate(name, seed, rows)
    return known, dataset_from_table(known.table, seed=seed)


def recovered(model, known):
    """TPR and FDR on the test rows."""
    test = known.table[known.table["split"] == "test"]
    masks = model.masks(model.encoder.encode(test).cells)
    return recovery(pd.DataFrame(masks, index=test.index, columns=model.encoder.names), known)


def context_for(data, settings):
    return TrainingContext.of(data, design_features(data.encoder, data.train.shard(0)), settings)


def pretrained_context(data, settings):
    network = pretrain_network(data, settings)
    return TrainingContext.of(data, network.features, settings), network.predictor
