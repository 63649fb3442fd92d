import pickle

import numpy as np
import pandas as pd
import pytest

from diwift_dist.network import context as importance_sampling
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.rows import sample
from tests.support import pretrained_context


def opened(labels_of, settings):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 2)), columns=["x", "y"])
    data = dataset_from_frames(table, labels_of(table))
    context, predictor = pretrained_context(data, settings)
    return data, importance_sampling.focused(context, predictor, context.every_column)


@pytest.mark.parametrize(
    "labels_of",
    [
        lambda table: table.x > 2.5,
        lambda table: table.x <= 2.5,
        lambda table: np.where(table.x > 2.5, "rare", np.where(table.y > 0, "one", "other")),
    ],
)
def test_rows_near_a_rare_class_are_drawn_more_often_at_lower_weights(labels_of, quick_settings):
    data, context = opened(labels_of, quick_settings)
    plain, focused = (sample(source, 3000, 0) for source in (data.train, pickle.loads(pickle.dumps(context)).train))

    def near(rows):
        return (rows.cells[:, 0] > 2.2) & (rows.labels != data.train.stratum_counts.argmin())

    assert near(focused).sum() > 2 * near(plain).sum()
    samples = (sample(context.train, 3000, seed) for seed in range(40))
    estimate = np.mean([np.average(near(rows), weights=rows.weights) for rows in samples])
    assert estimate == pytest.approx(near(data.train.shard(0)).mean(), rel=0.05)


def test_balanced_labels_need_no_focus(quick_settings):
    data, context = opened(lambda table: table.x > 0, quick_settings)
    assert context.train is data.train
