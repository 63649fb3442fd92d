from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.rows import BootstrapSource
from tests.support import context_for


@pytest.mark.parametrize("resampled", [False, True])
def test_kept_features_give_the_same_batches_as_computed_ones(quick_settings, monkeypatch, resampled):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=600), "shop": [f"shop {n}" for n in rng.integers(40, size=600)]})
    context = context_for(dataset_from_frames(frame, frame["x"] > rng.normal(size=600)), quick_settings)
    context = replace(context, train=BootstrapSource(context.train, 0)) if resampled else context
    kept, _ = next(context.batches(seed=1))
    monkeypatch.setattr("diwift_dist.network.context.SAMPLE_VALUES", 0)
    computed, _ = next(context.batches(seed=1))
    assert torch.equal(kept.inputs, computed.inputs)
