"""LiSSA on real Ray actors."""

import pytest
import torch

from benchmarks.datasets import dataset_from_table
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_model
from diwift_dist.influence.solvers import lissa
from diwift_dist.influence.table import cell_influence
from diwift_dist.synthetic import generate
from tests.influence.dense import relative_error, small_problem

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.fixture(scope="module")
def small():
    return small_problem()


def test_the_average_of_chains_nears_the_dense_solve_as_chains_are_added(ray_executor, small):
    system, expected = small.system(damping=0.05), small.dense_solution(damping=0.05)

    def mean_error(chains):
        solutions = [lissa(system, ray_executor, chains=chains, steps=160, seed=seed) for seed in range(2)]
        return sum(relative_error(solution.vector, expected) for solution in solutions) / 2

    one, three, nine = mean_error(1), mean_error(3), mean_error(9)
    assert one > three > nine
    assert nine < 0.05


def test_chains_on_actors_equal_the_serial_ones_bit_for_bit(ray_executor, small):
    on_ray, serial = (lissa(small.system(), on, chains=3, steps=10, seed=0) for on in (ray_executor, SerialExecutor()))
    assert torch.equal(on_ray.vector, serial.vector)
    assert on_ray.spread == serial.spread > 0


class Counting(SerialExecutor):
    def __init__(self):
        self.counts = set()

    def chains(self, function, shared, items):
        self.counts.add(len(items))
        return super().chains(function, shared, items)


@pytest.mark.parametrize(("changes", "chains"), [({"workers": 3}, 3), ({"workers": 3, "influence.chains": 1}, 1)])
def test_every_solve_of_a_fit_has_a_chain_for_each_worker_unless_the_count_is_set(quick_settings, changes, chains):
    data, settings = dataset_from_table(generate("syn1", rows=500).table), quick_settings.updated(changes)
    executor = Counting()
    fitted = fit_model(data, settings, executor)
    next(cell_influence(fitted.pretrained, data, settings, executor))
    assert executor.counts == {chains}
