"""Boosted trees find the columns that a finished tree lacks, on the errors of a teacher that predicts nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.fit.boosted_widening import BoostedWidening, ScoredRows
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.selection.objective import Objective
from diwift_dist.tables.frames import dataset_from_frames

PRICE, EVERY = 0.005, np.ones(6, bool)
LIMITS = Limits(CostModel(np.ones(6), np.full(6, -1), np.zeros(0), ()))
OPEN = Tree.leaf(np.arange(6) < 2)


def table(rows, seed):
    """c counts only where a is high, and then by b's sign. d nearly repeats b, and e and f are noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 6)), columns=list("abcdef"))
    frame["d"] = frame["b"] + frame["d"] / 20
    score = 2 * frame["b"] + 3 * (frame["a"] > 0.5) * np.sign(frame["b"] * frame["c"])
    return frame, score > rng.logistic(size=rows)


@pytest.fixture(scope="module")
def data():
    return dataset_from_frames(*table(10_000, 0), *table(5000, 1))


def added(data, tree, limits=LIMITS, prior=np.zeros_like):
    """For each leaf, the columns that it gains."""
    search = BoostedWidening(data.encoder, Objective(PRICE, limits, ~EVERY, EVERY), PRICE, EVERY, prior, 30, 0)
    parts = (ScoredRows(one.shard(0), np.zeros((len(one), 1), np.float32)) for one in (data.train, data.valid))
    leaves = search.leaves(tree, *parts)
    return [np.flatnonzero(leaf.best_set(PRICE) & ~leaf.column_sets[0]).tolist() for leaf in leaves]


def test_a_column_that_acts_through_a_rule_is_added_and_neither_a_copy_nor_noise_is(data):
    assert added(data, OPEN) == [[2]]


def test_it_is_added_only_on_the_route_where_it_pays(data):
    assert added(data, Tree.branch(ThresholdSplit(0, 0.0), OPEN, OPEN)) == [[], [2]]


@pytest.mark.parametrize("bound", [{"limits": replace(LIMITS, cost_cap=2.0)}, {"prior": np.ones_like}])
def test_nothing_is_added_against_a_cap_or_a_prior(data, bound):
    assert added(data, OPEN, **bound) == [[]]
