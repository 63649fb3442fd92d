import logging
from dataclasses import replace

import pytest
import torch

from benchmarks.chains import conjugate_gradients
from diwift_dist.errors import DivergenceError
from diwift_dist.executor import SerialExecutor
from diwift_dist.influence.curvature import Curvature
from diwift_dist.influence.solvers import System, lissa
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.tasks.loss import BinaryLogLoss
from tests.influence.dense import relative_error, small_problem


def solve(system, chains=2, steps=150, **options):
    return lissa(system, SerialExecutor(), chains=chains, steps=steps, seed=0, **options)


@pytest.fixture(scope="module", params=[2, 3], ids=["binary", "three classes"])
def small(request):
    return small_problem(classes=request.param)


def test_conjugate_gradients_match_the_dense_solve(small):
    solution = conjugate_gradients(small.system())
    assert relative_error(solution.vector, small.dense_solution()) < 1e-3
    assert solution.residual < 1e-3


def test_lissa_matches_the_dense_solve_and_reports_how_well(small):
    solution = solve(small.system(), chains=4)
    assert relative_error(solution.vector, small.dense_solution()) < 0.05
    assert 0 < solution.residual < 0.05
    assert 0 < solution.spread < 0.15


def test_the_preconditioner_saves_steps(small):
    expected = small.dense_solution()
    plain, preconditioned = (solve(small.system(precondition=on), steps=20).vector for on in (False, True))
    assert relative_error(preconditioned, expected) < relative_error(plain, expected) / 2


def test_layers_too_wide_to_rotate_still_converge(small, monkeypatch):
    monkeypatch.setattr("diwift_dist.influence.curvature._WIDEST_ROTATED", 6)
    assert relative_error(solve(small.system(), steps=300).vector, small.dense_solution()) < 0.05


def test_a_warm_start_needs_fewer_steps(small):
    expected = small.dense_solution()
    cold, warm = (solve(small.system(), steps=4, start=start).vector for start in (None, expected.float()))
    assert relative_error(warm, expected) < relative_error(cold, expected) / 2


def test_plain_lissa_finds_its_own_scale_on_curvature_1_and_30():
    x = torch.tensor([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]]) * 2 * torch.tensor([1.0, 30.0]).sqrt()
    curvature = Curvature.of(
        BinaryLogLoss(), Surrogate((2, 1), torch.zeros(3)), x, torch.zeros(4, dtype=torch.long), torch.ones(4)
    )
    solution = solve(System(curvature, torch.tensor([1.0, 1.0, 0.0]), damping=1e-6), chains=1, steps=600)
    assert solution.vector.tolist() == pytest.approx([1, 1 / 30, 0], abs=1e-3)


def test_an_indefinite_hessian_raises_the_damping_or_fails_by_name(caplog):
    small = small_problem(rows=200, steps=0)
    system = small.system(damping=1e-4, precondition=False, exact=True)
    assert torch.linalg.eigvalsh(small.dense_curvature(exact=True))[0] < -1e-2
    with caplog.at_level(logging.WARNING):
        solution = solve(system, chains=1, steps=60)
    assert solution.damping > system.damping
    assert "diverged" in caplog.text
    with pytest.raises(DivergenceError, match="not positive definite"):
        conjugate_gradients(system)


def test_a_target_that_is_not_finite_fails_by_name(small):
    system = small.system()
    with pytest.raises(DivergenceError, match="LiSSA diverged"):
        solve(replace(system, target=system.target * torch.nan), steps=2)
