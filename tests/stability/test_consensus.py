"""One set of columns from the bootstraps' averaged evidence."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from diwift_dist.costs.cost_table import cost_model
from diwift_dist.costs.limits import Limits
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.train import train
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.network.context import TrainingContext
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.selection.objective import Objective
from diwift_dist.stability.bootstraps import run_bootstraps
from diwift_dist.stability.consensus import bootstrap_prior, hurdles, steady_set
from diwift_dist.stability.evidence import Alone
from diwift_dist.stability.previous import fit_with_prior
from diwift_dist.stability.prior import SelectorPrior
from diwift_dist.tables.encoder import Column, Encoder
from tests.stability.tables import twins_dataset

ALL = np.ones(4, bool)
ENCODER = Encoder(tuple(Column(name, "number") for name in "abcd"), np.array([0, 1]))
PATTERNS = np.eye(3, dtype=np.float32)[[0, 0, 1, 2]]


@dataclass
class Gains:
    """Columns 0 and 1 are copies, so only the better of them counts."""

    each: list
    dispersion = 1.0

    def loss(self, columns):
        gains = np.array(self.each) * columns
        return 1 - gains[:2].max() - gains[2:].sum()


@pytest.fixture
def chosen(brief_settings):
    def chosen(gains, heights=(0, 0, 0, 0), alpha=1, always=~ALL, alone=None, rows=2000, costs=None, **limits):
        costs = replace(
            cost_model(brief_settings.selection, ENCODER), **({"column_cost": np.array(costs)} if costs else {})
        )
        objective, alone = (
            Objective(0.002, Limits(costs, **limits), always, ALL),
            Alone(np.array(alone or gains), PATTERNS, rows),
        )
        return np.flatnonzero(steady_set(Gains(gains), alone, objective, ALL, np.array(heights), alpha)).tolist()

    return chosen


def test_hurdles_settle_a_near_tie_but_not_a_clear_lead(chosen):
    heights = [0.7, 0.3, 0, 0]
    assert chosen([0.11, 0.1, 0, 0], heights) == chosen([0.1, 0.11, 0, 0], heights) == [1]
    assert chosen([0.11, 0.1, 0, 0], heights, alpha=0) == [0]
    assert chosen([0.2, 0.1, 0, 0], heights) == [0]


def test_hurdles_fade_as_rows_are_added(chosen):
    assert chosen([0.11, 0.1, 0, 0], [0.7, 0.3, 0, 0], rows=200_000) == [0]


def test_of_two_that_add_as_much_the_one_that_predicts_more_alone_is_taken(chosen):
    assert chosen([0.1, 0, 0.021, 0.02], alone=[0.1, 0, 0.005, 0.02], max_columns=2) == [0, 3]


def test_a_column_that_the_surrogates_miss_is_found_by_the_additive_model(chosen):
    assert chosen([0.1, 0, 0, 0], alone=[0.1, 0, 0.004, 0]) == [0, 2]


def test_alpha_drops_columns_that_barely_earn_the_price(chosen):
    assert [chosen([0.1, 0, 0.0022, 0.02], alpha=alpha) for alpha in (0, 1)] == [[0, 2, 3], [0, 3]]


def test_limits_and_columns_that_are_always_read_are_kept(chosen):
    assert chosen([0.1, 0, 0, 0.05], always=np.arange(4) == 2, max_columns=2) == [0, 2]
    assert chosen([0.1, 0.09, 0.05, 0.05], costs=[4.0, 1.0, 1.0, 3.0], max_cost=4) == [1, 2]


def test_a_names_hurdle_does_not_depend_on_the_other_columns():
    heights = hurdles([f"x{number}" for number in range(200)])
    assert hurdles(["x7"])[0] == heights[7]
    assert 0 <= heights.min() < 0.05 < 0.95 < heights.max() <= 1


@pytest.fixture(scope="module")
def settings(brief_settings):
    return brief_settings.updated({"stability.bootstraps": 3, "selection.max_columns": 1.5, "pretrain.steps": 60})


@pytest.fixture(scope="module")
def stages():
    return MemoryStages()


@pytest.fixture(scope="module")
def runs(settings, stages):
    return run_bootstraps(twins_dataset(), settings, SerialExecutor(), stages)


def test_a_twin_gains_as_much_alone_and_noise_nothing(settings, runs):
    data = twins_dataset()
    alone = Alone.of(TrainingContext.of(data, runs[0].pretrained.features, settings.training), data.encoder)
    names = np.array(data.encoder.names)
    gains, novelty = (dict(zip(names, one, strict=True)) for one in (alone.gains, alone.beside(names == "a")[0]))
    assert gains["twin"] == pytest.approx(gains["a"], rel=0.05)
    assert max(gains["noise"], gains["colour"]) < 0.02 * gains["a"]
    assert novelty["twin"] < 0.03 < 0.9 < novelty["colour"]
    assert alone.rows == pytest.approx(len(data.train) + len(data.valid), rel=0.01)


def test_other_rows_and_seeds_choose_the_same_twin(settings, stages):
    favourite = min(["a", "twin"], key=lambda name: hurdles([name])[0])
    for seed in range(2):
        data = twins_dataset(seed=seed)
        fitted = train(data, settings.updated({"seed": seed}), SerialExecutor(), stages).fitted
        assert fitted.facts["candidate"] == "consensus"
        assert fitted.model.needed_columns == [favourite]


def with_selectors(runs, trees):
    return [replace(run, model=replace(run.model, selector=tree)) for run, tree in zip(runs, trees, strict=True)]


def test_there_is_none_where_most_bootstraps_were_misled(settings, runs):
    assert bootstrap_prior([replace(run, misled=True) for run in runs], twins_dataset(), settings).consensus is None


def test_routes_stay_where_bootstraps_agree_on_them_and_go_where_they_differ_for_nothing(settings, runs):
    data, columns = twins_dataset(), np.eye(5, dtype=bool)
    trees = [Tree.branch(ThresholdSplit(0, 0.0), Tree.leaf(columns[0]), Tree.leaf(columns[0] | one)) for one in columns]
    agreed = bootstrap_prior(with_selectors(runs, [trees[1]] * 3), data, settings)
    assert not agreed.binding
    cells = np.array([[-1] * 5, [1] * 5], np.float32)
    assert agreed(cells) == pytest.approx(trees[1].masks(cells) / 2 + agreed.consensus / 2)
    assert bootstrap_prior(with_selectors(runs, [trees[1], trees[2], trees[4]]), data, settings).binding


def test_it_does_not_bind_where_the_bootstraps_own_selections_are_clearly_better(settings, runs):
    data = twins_dataset()
    only_noise = settings.updated({"selection.always": ["noise"], "selection.max_columns": 1})
    prior = bootstrap_prior(runs, data, only_noise)
    assert prior.consensus.any()
    assert not prior.binding


def test_one_that_validation_rows_reject_only_guides_the_fit(settings, stages, runs):
    data = twins_dataset()
    noise = np.array(data.encoder.names) == "noise"
    prior = SelectorPrior(data.encoder, tuple(run.model for run in runs), consensus=noise, binding=True)
    fitted, cost = fit_with_prior(data, settings, SerialExecutor(), stages, prior, None)
    assert cost["held"]
    assert fitted.facts["candidate"] != "consensus"
    assert {"a", "twin"} & set(fitted.model.needed_columns)
