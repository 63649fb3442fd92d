"""The NumPy model: the guarantee, to the bit, and each part against a plainer way to compute it."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from diwift_dist.model import Model
from diwift_dist.model.features import FeatureKind
from diwift_dist.model.format import load_model
from diwift_dist.model.head import Head
from diwift_dist.model.tree import LevelSplit, ThresholdSplit, Tree
from diwift_dist.storage import Location
from tests.model import built

TESTS = Path(__file__).parents[1]
CELLS = built.encoder().encode(built.rows(200)).cells


def answers(model, cells):
    explanation = model.explain(cells)
    return explanation.masks, explanation.predictions, explanation.shares, explanation.base


def assert_guarantee(model, cells, seed):
    rng = np.random.default_rng(seed)
    expected, masks = answers(model, cells), model.masks(cells)
    assert not masks.all()
    junk = rng.choice(built.floats([np.nan, np.inf, -1e6, -0.0, 3, 1e-40]), cells.shape)
    for count in (1, 7, 49, len(cells)):
        chosen = rng.permutation(len(cells))[:count]
        for found, wanted in zip(answers(model, np.where(masks, cells, junk)[chosen]), expected, strict=True):
            assert found.tobytes() == wanted[chosen].tobytes()


@pytest.mark.parametrize(("seed", "task"), list(enumerate(built.CLASSES)))
def test_no_bit_depends_on_unselected_cells_or_on_other_rows(task, seed):
    assert_guarantee(built.model(task, seed, hidden=64), CELLS, seed)


@pytest.mark.parametrize("body", ["mlp", "attention"])
def test_the_same_holds_behind_a_neural_selector(body):
    model = load_model(Location.of(TESTS / "runs" / "format-1" / body))
    cells = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    cells[:, 0] = np.arange(100) % 4
    assert_guarantee(model, cells, 0)


def test_a_tie_goes_left_and_a_missing_cell_where_the_split_says():
    cells = built.floats([[0.1], [np.nextafter(np.float32(0.1), np.float32(1))], [np.nan]])
    assert ThresholdSplit(0, 0.1).goes_right(cells).tolist() == [False, True, False]
    assert ThresholdSplit(0, 0.1, missing_right=True).goes_right(cells).tolist() == [False, True, True]


def test_a_set_of_levels_may_be_of_any_size():
    cells = built.floats([[0], [255], [256], [19_999], [20_000], [np.nan]])
    assert LevelSplit(0, (0, 256, 19_999)).goes_right(cells).tolist() == [True, False, True, True, False, False]
    assert LevelSplit(0, (), missing_right=True).goes_right(cells).tolist() == [False] * 5 + [True]


def test_the_walk_reaches_the_leaf_that_one_row_at_a_time_would():
    tree = built.model(depth=8).selector

    def leaf(row, node=0):
        split = tree.splits[node]
        return node if split is None else leaf(row, tree.children[node, int(split.goes_right(row[None])[0])])

    assert tree.leaves(CELLS).tolist() == [leaf(row) for row in CELLS]
    assert len(set(tree.leaves(CELLS))) > 10


def test_a_tree_whose_leaf_hides_a_routing_cell_cannot_be_made():
    tree = Tree.branch(ThresholdSplit(0, 0.0), Tree.leaf([False, True]), Tree.leaf([False, False]))
    assert tree.reads.tolist() == [[False, False], [True, True], [True, False]]
    with pytest.raises(ValueError, match="does not read"):
        Tree(tree.splits, tree.children, tree.reads & [False, True])


def test_each_feature_follows_its_formula():
    features = built.features(np.random.default_rng(0))
    masks = np.random.default_rng(1).random(CELLS.shape) < 0.7
    for found, column, kind, a, b, centre in zip(
        features(CELLS, masks).T, features.column, features.kind, features.a, features.b, features.centre, strict=True
    ):
        x = CELLS[:, column].astype(np.float64)
        value = {
            FeatureKind.SMOOTH: np.interp(x, features.knots[column], features.scores[column]),
            FeatureKind.RAMP: np.clip((x - a) * b, 0, 1),
            FeatureKind.LEVEL: x == a,
            FeatureKind.WAVE: np.sin(a + b * x),
        }
        expected = (
            np.where(np.isnan(x), 0, value[kind] - centre)
            if kind in value
            else np.isnan(x) | (kind == FeatureKind.SHOWN)
        )
        np.testing.assert_allclose(found, expected * masks[:, column], atol=2e-5)


def test_a_heads_own_coalitions_equal_those_that_any_head_inherits():
    head = built.model("multiclass").predictor.network_head
    columns = np.sort(np.random.default_rng(0).permuted(np.tile(np.arange(7), (20, 1)), axis=1)[:, :3])
    arguments = CELLS[:20], columns, np.array([[0, 0, 0], [1, 0, 1], [1, 1, 1]], bool)
    np.testing.assert_allclose(head.coalition_predict(*arguments), Head.coalition_predict(head, *arguments), atol=1e-5)


def test_shares_of_a_number_add_up_to_it_in_the_targets_units():
    model = built.model("regression")
    explanation = model.explain(CELLS)
    predicted = model.answers(explanation.predictions)
    assert 100 < predicted.mean() < 300
    np.testing.assert_allclose(explanation.base + explanation.shares.sum(1), predicted, atol=1e-3)


@pytest.mark.parametrize("task", built.CLASSES)
def test_the_saved_form_and_a_pickle_give_the_same_bits(task):
    model = built.model(task)
    for copy in (Model.restore(model.description(), model.tensors()), pickle.loads(pickle.dumps(model))):
        assert (copy.digest, copy.costs.key) == (model.digest, model.costs.key)
        for found, expected in zip(answers(copy, CELLS), answers(model, CELLS), strict=True):
            assert found.tobytes() == expected.tobytes()


def test_the_guarantee_and_the_saved_form_cover_every_kind_of_part():
    model = built.with_every_part(built.model("multiclass"))
    assert_guarantee(model, CELLS, 0)
    copy = Model.restore(model.description(), model.tensors())
    assert copy.explain(CELLS).shares.tobytes() == model.explain(CELLS).shares.tobytes()


@pytest.mark.parametrize("name", ["binary", "multiclass", "regression", "agreement", "neural", "paper"])
def test_a_trained_model_gives_a_row_the_same_bits_in_any_batch_and_layout(name):
    saved = TESTS / "released" / "0.2.1"
    assert_batches_agree(
        model := load_model(Location.of(saved / name)), model.encoder.encode(pd.read_csv(saved / "loans.csv")).cells
    )


def test_so_does_the_published_selector():
    saved = TESTS / "runs" / "format-1"
    model = load_model(Location.of(saved / "published"))
    assert_batches_agree(model, np.tile(model.encoder.encode(pd.read_csv(saved / "rows.csv")).cells, (20, 1)))


def assert_batches_agree(model, cells):
    def everything(batch):
        predictions, masks = model.predict_with_mask(batch)
        found = [predictions, masks, model.cost_model.cost(masks)]
        found += [model.interval_bounds(predictions, masks, batch, 0.8)] if model.intervals else []
        return found + ([body(batch, masks)] if (body := getattr(model.selector, "body", None)) else [])

    expected, shares, rng = everything(cells), model.explain(cells[:12]).shares, np.random.default_rng(0)
    for count in (1, 1, 2, 7, 49, len(cells)):
        chosen = rng.permutation(len(cells))[:count]
        for found, wanted in zip(everything(np.asfortranarray(cells[chosen])), expected, strict=True):
            assert found.tobytes() == wanted[chosen].tobytes()
    for chosen in ([5], [11, 0, 3]):
        assert model.explain(cells[chosen]).shares.tobytes() == shares[chosen].tobytes()
