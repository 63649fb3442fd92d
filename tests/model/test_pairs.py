"""Label rates of pairs of categories: which are chosen, what training rows are shown, and what scoring depends on."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from diwift_dist import DIWIFTClassifier
from diwift_dist.model.pairs import PairedHead, PairRates, pair_keys, rates_of
from diwift_dist.network.feature_design import design_tree_features
from diwift_dist.network.pair_design import candidate_pairs, fit_pairs, telling_pairs, with_pair_features
from diwift_dist.tables.frames import dataset_from_frames
from tests.model import built
from tests.model.test_export import ROWS, run_onnx, run_sql


def table(rows=3000):
    """The label follows the pair of `manager` and `site`, and neither alone."""
    rng = np.random.default_rng(0)
    codes = rng.integers((40, 10, 35), size=(rows, 3))
    risky = rng.permuted(np.tile(np.arange(10) % 2, (40, 1)), axis=1)[codes[:, 0], codes[:, 1]]
    X = pd.DataFrame(np.char.add("c", codes.astype(str)), columns=["manager", "site", "idle"])
    return X, np.where(rng.random(rows) < 0.9, risky, 1 - risky)


@pytest.fixture(scope="module")
def data():
    return dataset_from_frames(*table())


@pytest.fixture(scope="module")
def paired():
    """A built model whose trees test the rates of two pairs at their roots."""
    plain, rng = built.model(), np.random.default_rng(0)
    cells, pairs = plain.encoder.encode(ROWS[:200]).cells, []
    for first, second in ((3, 1), (1, 6)):
        keys = np.unique(np.nan_to_num(pair_keys(cells, first, second))).astype(np.int32)
        pairs.append(PairRates(first, second, keys, built.floats(rng.normal(size=len(keys)))))
    trees = built.boosted(rng, cells, 1)
    trees.feature[0, 1:, 0], trees.threshold[0, 1:, 0] = trees.features.width + np.arange(5) % 2, 0
    head = PairedHead(tuple(pairs), replace(trees, features=with_pair_features(trees.features, 2)))
    return replace(plain, predictor=replace(plain.predictor, heads=(head,)))


def test_only_a_pair_that_tells_and_is_read_together_is_chosen(data):
    rows, every = data.train.shard(0), np.ones(3, bool)
    features, candidates = design_tree_features(data.encoder, rows, every, ~every), candidate_pairs(data.encoder, every)
    masks = np.ones(rows.cells.shape, bool)
    assert len(candidates) == 3
    assert telling_pairs(data.encoder.task, candidates, features, rows, masks) == [[0, 1]]
    masks[::2, 0] = masks[1::2, 1] = False
    assert telling_pairs(data.encoder.task, candidates, features, rows, masks) == []


def test_a_training_row_is_not_shown_its_own_label(data):
    rows = data.train.shard(0)
    pairs, out_of_fold = fit_pairs(data.encoder.task, [[0, 2]], rows)
    own = rates_of(pairs, rows.cells)
    assert roc_auc_score(rows.labels, out_of_fold[:, 0]) < 0.54 < 0.8 < roc_auc_score(rows.labels, own[:, 0])


def test_a_pair_that_one_row_alone_has_is_not_stored(data):
    rows = data.train.shard(0).take(slice(300))
    (rates,), _ = fit_pairs(data.encoder.task, [[0, 1]], rows)
    keys, counts = np.unique(pair_keys(rows.cells, 0, 1), return_counts=True)
    assert (counts == 1).any()
    assert rates.keys.tolist() == keys[(counts > 1) & ~np.isnan(keys)].tolist()


def test_a_pair_counts_only_where_both_cells_are_shown(paired):
    (head,), cells = paired.predictor.heads, paired.encoder.encode(ROWS).cells
    without = replace(head, pairs=tuple(replace(pair, rates=-pair.rates) for pair in head.pairs))
    masks = np.ones(cells.shape, bool)
    assert (head.raw_predict(cells, masks) != without.raw_predict(cells, masks)).any()
    masks[:, 1], changed = False, cells.copy()
    changed[:, 1] = cells[::-1, 1]
    np.testing.assert_array_equal(head.raw_predict(cells, masks), without.raw_predict(changed, masks))


@pytest.mark.parametrize("engine", ["pickle", "onnx", "sqlite", "duckdb"])
def test_saving_and_the_exports_keep_the_predictions(paired, engine, tmp_path):
    model = built.estimator(paired)
    if engine == "pickle":
        found = pickle.loads(pickle.dumps(model)).predict_proba(ROWS)
    elif engine == "onnx":
        found = run_onnx(model, ROWS, tmp_path)[0]
    else:
        found = run_sql(engine, model, ROWS, tmp_path).filter(regex="^p_").to_numpy(float)
    np.testing.assert_allclose(found[:, -1], model.predict_proba(ROWS)[:, -1], atol=1e-5)


def test_a_fit_learns_a_label_that_only_a_pair_tells():
    X, y = table(4000)
    quick = {"pretrain.steps": 20, "retrain.steps": 20}
    model = DIWIFTClassifier("none", settings=quick).fit(X[:3000], y[:3000])
    assert isinstance(model.model_.predictor.heads[-1], PairedHead)
    assert (model.predict(X[3000:]) == y[3000:]).mean() > 0.8
