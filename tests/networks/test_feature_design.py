import numpy as np
import pandas as pd
import pytest
import torch

from diwift_dist.networks.feature_design import design_features
from diwift_dist.networks.features import Kind
from diwift_dist.tables.frames import dataset_from_frames

RNG = np.random.default_rng(0)
X = RNG.normal(size=5000)


def designed(table, chance):
    data = dataset_from_frames(pd.DataFrame(table), np.random.default_rng(1).random(len(X)) < chance)
    rows = data.train.shard(0)
    return data.encoder, design_features(data.encoder, rows), rows


def test_steps_are_kept_for_jumps_and_not_for_smooth_curves():
    amount = RNG.integers(0, 40, len(X))
    encoder, features, _ = designed(
        {"smooth": X, "amount": amount}, np.where(amount == 17, 0.95, 0.5 / (1 + np.exp(-X)))
    )
    steps = features.kind == Kind.RAMP
    assert features.column[steps].tolist() == [1, 1]
    column = encoder.columns[1]
    assert (features.a[steps] * column.scale + column.center).tolist() == pytest.approx([16, 17], abs=1e-3)


def test_skew_and_units_barely_change_the_features():
    _, features, rows = designed({"plain": X, "skewed": 1000 * np.exp(X)}, 0.5)
    smooth = features.batch(rows).inputs[:, features.kind == Kind.SMOOTH]
    assert np.corrcoef(smooth.T)[0, 1] > 0.999


def test_hidden_missing_and_average_cells_all_differ():
    _, features, _ = designed({"gaps": np.where(X > 2, np.nan, X)}, 0.5)
    inputs = features(torch.tensor([[0.0], [torch.nan], [0.0]]))
    average, missing, hidden = features.view(inputs, torch.tensor([[True], [True], [False]]))
    assert not hidden.any()
    assert len({tuple(row.tolist()) for row in (average, missing, hidden)}) == 3
