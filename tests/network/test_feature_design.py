from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from diwift_dist.model.features import FeatureKind
from diwift_dist.network.feature_design import design_features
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
    steps = features.fitted.kind == FeatureKind.RAMP
    assert features.column[steps].tolist() == [1, 1]
    column = encoder.columns[1]
    assert (features.fitted.a[steps] * column.scale + column.center).tolist() == pytest.approx([16, 17], abs=1e-3)


def test_skew_and_units_barely_change_the_features():
    _, features, rows = designed({"plain": X, "skewed": 1000 * np.exp(X)}, 0.5)
    smooth = features.batch(rows).inputs[:, features.fitted.kind == FeatureKind.SMOOTH]
    assert np.corrcoef(smooth.T)[0, 1] > 0.999


def test_hidden_missing_and_average_cells_all_differ():
    _, features, _ = designed({"gaps": np.where(X > 2, np.nan, X)}, 0.5)
    inputs = features(torch.tensor([[0.0], [torch.nan], [0.0]]))
    average, missing, hidden = features.apply_mask(inputs, torch.tensor([[True], [True], [False]]))
    assert not hidden.any()
    assert len({tuple(row.tolist()) for row in (average, missing, hidden)}) == 3


def rates(level_effects):
    """Each training row's label rate for its level, as training sees it and as a new row would."""
    codes = RNG.integers(len(level_effects), size=len(X))
    _, features, rows = designed({"code": [f"c{code}" for code in codes]}, level_effects[codes])
    rate = np.flatnonzero(features.fitted.kind == FeatureKind.TABLE)[0]
    return features.batch(rows).inputs[:, rate].numpy(), features.fitted(rows.cells)[:, rate], rows.labels


def test_a_rate_among_many_levels_finds_their_signal():
    out_of_fold, whole, labels = rates(np.tile([0.1, 0.9], 200))
    assert 0.6 < np.corrcoef(out_of_fold, labels)[0, 1] < np.corrcoef(whole, labels)[0, 1]


def test_no_training_row_is_shown_its_own_label():
    out_of_fold, whole, labels = rates(np.full(800, 0.5))
    assert np.corrcoef(whole, labels)[0, 1] > 0.3
    assert abs(np.corrcoef(out_of_fold, labels)[0, 1]) < 0.08
    assert np.abs(whole).max() < 0.3


def test_the_luck_of_an_entity_earns_no_step_and_no_rate():
    rng = np.random.default_rng(0)
    customers = pd.DataFrame({"age": rng.normal(size=400), "town": [f"town {n}" for n in rng.integers(40, size=400)]})
    groups = np.arange(400).repeat(8)
    labels = (rng.random(400) < 0.5)[groups] ^ (rng.random(3200) < 0.05)
    data = dataset_from_frames(customers.iloc[groups].assign(x=rng.normal(size=3200)), labels, groups=groups)
    rows = data.train.shard(0)
    together, apart = (design_features(data.encoder, one).fitted for one in (rows, replace(rows, groups=None)))
    assert (together.kind == FeatureKind.RAMP).sum() == 0 < (apart.kind == FeatureKind.RAMP).sum()
    assert together.tables[0, 0].std() < 0.3 * apart.tables[0, 0].std()
