"""One set of columns from the bootstraps' averaged evidence."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from diwift_dist.costs.cost_table import cost_model
from diwift_dist.costs.limits import Limits
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.train import train
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.selection.objective import Objective
from diwift_dist.stability.bootstraps import run_bootstraps
from diwift_dist.stability.consensus import consensus, name_biases, steady_set
from diwift_dist.tables.encoder import Column, Encoder
from tests.stability.tables import twins_dataset

ALL = np.ones(4, bool)
ENCODER = Encoder(tuple(Column(name, "number") for name in "abcd"), np.array([0, 1]))


@dataclass
class Gains:
    """Columns 0 and 1 are copies, so only the better of them counts."""

    each: list

    def loss(self, columns):
        gains = np.array(self.each) * columns
        return 1 - gains[:2].max() - gains[2:].sum()


@pytest.fixture
def chosen(brief_settings):
    def chosen(gains, biases, alpha=1, always=~ALL, **limits):
        objective = Objective(0.002, Limits(cost_model(brief_settings.selection, ENCODER), **limits), always, ALL)
        return np.flatnonzero(steady_set(Gains(gains), objective, ALL, np.array(biases), alpha)).tolist()

    return chosen


def test_the_bias_settles_a_near_tie_but_not_a_clear_lead(chosen):
    biases = [-0.5, 0.5, 0, 0]
    assert chosen([0.101, 0.1, 0, 0], biases) == chosen([0.1, 0.101, 0, 0], biases) == [1]
    assert chosen([0.101, 0.1, 0, 0], biases, alpha=0) == [0]
    assert chosen([0.2, 0.1, 0, 0], biases) == [0]


def test_alpha_drops_columns_that_barely_earn_the_price(chosen):
    assert [chosen([0.1, 0, 0.003, 0.02], [0] * 4, alpha) for alpha in (0, 1)] == [[0, 2, 3], [0, 3]]


def test_limits_and_columns_that_are_always_read_are_kept(chosen):
    assert chosen([0.1, 0, 0, 0.05], [0] * 4, always=np.arange(4) == 2, max_columns=2) == [0, 2]


def test_a_names_bias_does_not_depend_on_the_other_columns():
    biases = name_biases([f"x{number}" for number in range(200)])
    assert name_biases(["x7"])[0] == biases[7]
    assert -1 <= biases.min() < -0.9 < 0.9 < biases.max() <= 1


@pytest.fixture(scope="module")
def settings(brief_settings):
    return brief_settings.updated({"stability.bootstraps": 3, "selection.max_columns": 1.5, "pretrain.steps": 60})


def test_other_rows_and_seeds_choose_the_same_twin(settings):
    favourite = max(["a", "twin"], key=lambda name: name_biases([name])[0])
    for seed in range(2):
        data, steady = twins_dataset(seed=seed), settings.updated({"seed": seed, "stability.alpha": 2})
        fitted = train(data, steady, SerialExecutor(), MemoryStages()).fitted
        assert fitted.facts["candidate"] == "consensus"
        assert np.array(data.encoder.names)[fitted.model.selector.needed].tolist() == [favourite]


def test_there_is_none_where_most_bootstraps_agree_on_routes_or_were_misled(settings):
    data = twins_dataset()
    runs = run_bootstraps(data, settings, SerialExecutor(), MemoryStages())
    assert consensus(runs, data, settings) is not None
    assert consensus([replace(run, misled=True) for run in runs], data, settings) is None
    tree = Tree.branch(ThresholdSplit(0, 0.0), Tree.leaf(np.arange(5) < 1), Tree.leaf(np.arange(5) < 2))
    assert consensus([replace(run, model=replace(run.model, selector=tree)) for run in runs], data, settings) is None
