"""What several test modules share."""

import pandas as pd

from diwift_dist.fit.fit import pretrain_network
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.feature_design import design_features
from diwift_dist.synthetic import generate, recovery
from diwift_dist.tables.frames import dataset_from_table

QUICK = {
    "network.hidden": 24,
    "pretrain.steps": 120,
    "selection.steps": 60,
    "retrain.steps": 40,
    "influence.steps": 8,
    "network.batch_size": 128,
    "network.learning_rate": 0.01,
    "review.challenger": False,
}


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
