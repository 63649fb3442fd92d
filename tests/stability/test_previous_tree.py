"""A retrain can take over the previous model's questions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from diwift_dist.fit.fit import fit_model
from diwift_dist.model.tree import LevelSplit, ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.stability.prior import SelectorPrior
from diwift_dist.tables.frames import dataset_from_frames

NAMES = ["size", "colour", "signal", "this", "that"]
EVERY = np.ones(5, bool)


def table(seed, colours):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(3000, 5)), columns=NAMES).assign(colour=rng.choice(colours, 3000))
    frame["size"] += seed / 4
    return frame, rng.logistic(size=3000) < 3 * frame["signal"]


@pytest.fixture(scope="module")
def previous(brief_settings):
    """It reads `this` or `that` by whether size and colour agree, which no single question gives away."""
    model = fit_model(dataset_from_frames(*table(0, ["green", "red"])), brief_settings).model
    border, red = model.encoder.encode(table(0, ["red"])[0].assign(size=0.1)).cells[0, :2].tolist()
    this, that = (Tree.leaf(np.isin(NAMES, ["signal", name])) for name in ("this", "that"))
    colour = LevelSplit(1, (int(red),))
    tree = Tree.branch(ThresholdSplit(0, border), Tree.branch(colour, this, that), Tree.branch(colour, that, this))
    return replace(model, selector=tree)


def test_its_questions_are_recoded_for_other_units_levels_and_column_orders(previous):
    frame, labels = table(1, ["blue", "green", "red"])
    encoder = dataset_from_frames(frame[NAMES[::-1]], labels).encoder
    cells = encoder.encode(frame).cells
    tree = SelectorPrior(encoder, previous=previous).previous_tree(cells, EVERY, EVERY)
    np.testing.assert_array_equal(tree.masks(cells)[:, ::-1], previous.masks(previous.encoder.encode(frame).cells))


def test_a_scorecard_is_recoded_condition_by_condition(previous):
    size, colour, *_ = previous.selector.splits
    sides = (Tree.leaf(np.isin(NAMES, name)) for name in ("this", "that"))
    previous = replace(previous, selector=Tree.branch(ScorecardSplit((size, colour), (3, -2), 0), *sides))
    frame, labels = table(1, ["blue", "green", "red"])
    encoder = dataset_from_frames(frame[NAMES[::-1]], labels).encoder
    cells = encoder.encode(frame).cells
    tree = SelectorPrior(encoder, previous=previous).previous_tree(cells, EVERY, EVERY)
    np.testing.assert_array_equal(tree.masks(cells)[:, ::-1], previous.masks(previous.encoder.encode(frame).cells))


def test_a_question_about_a_removed_column_is_dropped(previous):
    frame, labels = table(1, ["green", "red"])
    encoder = dataset_from_frames(frame.drop(columns="colour"), labels).encoder
    tree = SelectorPrior(encoder, previous=previous).previous_tree(encoder.encode(frame).cells, EVERY[1:], EVERY[1:])
    assert [split and split.column for split in tree.splits] == [0, None, None]


def test_a_tree_that_greedy_growth_would_miss_is_kept(previous, quick_settings):
    frame, _ = table(0, ["green", "red"])
    labels = np.random.default_rng(1).logistic(size=len(frame)) < 2 * frame["signal"] + frame["this"] + frame["that"]
    data = dataset_from_frames(frame, labels)
    settings = quick_settings.updated(
        {"selection.always": NAMES[:3], "selection.max_columns": 4.2, "stability.alpha": 20}
    )
    model = fit_model(data, settings, prior=SelectorPrior(data.encoder, previous=previous)).model
    old, new = (each.masks(each.encoder.encode(frame).cells) for each in (previous, model))
    assert (old == new).all(1).mean() > 0.99
