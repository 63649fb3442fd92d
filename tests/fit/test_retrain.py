"""The final predictor, behind a mask that shows everything."""

import numpy as np
import pandas as pd
import pytest

from diwift_dist.fit.retrain import Retraining
from diwift_dist.model.tree import Tree
from diwift_dist.network.runtime import seeded
from diwift_dist.tables.frames import dataset_from_frames
from tests.support import pretrained_context


def rare_table(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "y"])
    return frame, rng.logistic(size=rows) < frame["x"] - 4


@pytest.mark.parametrize("directions", [[0, 0], [1, 0]])
def test_a_rare_class_keeps_its_rate_with_few_validation_rows(directions, quick_settings):
    data = dataset_from_frames(*rare_table(6000, 0), *rare_table(400, 1))
    context, surrogate = pretrained_context(data, quick_settings)
    with seeded(0):
        retraining = Retraining(context, data.encoder, surrogate, Tree.leaf(np.ones(2, bool)), np.array(directions))
        predictor = retraining.choose(40)[0]
    rows = data.train.shard(0)
    chances = data.encoder.task.inverse_link(predictor.raw_predict(rows.cells, np.ones(rows.cells.shape, bool)))
    assert chances[:, 1].mean() == pytest.approx(rows.labels.mean(), rel=0.3)
