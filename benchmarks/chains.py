"""The error of the LiSSA solve as chains are added: python -m benchmarks.chains

Every engine gives the same bits for a given number of chains, so this runs in one process.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.datasets import dataset_from_table
from benchmarks.pages import markdown_table, mean_and_deviation, page_beside, write_block
from benchmarks.results import Results
from diwift_dist.config import Settings
from diwift_dist.errors import DivergenceError
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import pretrain_network
from diwift_dist.influence.curvature import CURVATURE_ROWS, Curvature, Ekfac, mean_loss_gradient
from diwift_dist.influence.solvers import Solution, System, lissa
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.runtime import one_thread, seeded
from diwift_dist.synthetic import generate

CHAINS = (1, 2, 4, 8, 16, 32)
SEEDS = range(5)
ROWS = 10_000


def conjugate_gradients(system: System, tolerance: float = 1e-4, max_steps: int = 500) -> Solution:
    """The reference solver: preconditioned CG on all of the curvature's rows."""
    solution, error = torch.zeros_like(system.target), system.target.clone()
    direction = system.precondition(error).clone()
    size = first_size = error @ direction
    steps = 0
    while steps < max_steps and size > tolerance**2 * first_size:
        product = system.product(direction)
        bend = direction @ product
        if not bend > 0:
            raise DivergenceError(f"The curvature is not positive definite at damping {system.damping:g}")
        solution, error = solution + size / bend * direction, error - size / bend * product
        preconditioned = system.precondition(error)
        size, previous = error @ preconditioned, size
        direction = preconditioned + size / previous * direction
        steps += 1
    return Solution(solution, system.residual(solution), 0.0, steps, 1, system.damping)


def _system(settings: Settings) -> System:
    """That of a default fit's first solve."""
    data = dataset_from_table(generate("syn3", rows=ROWS).table)
    pretrained = pretrain_network(data, settings)
    context, predictor = TrainingContext.of(data, pretrained.features, settings), pretrained.predictor
    train, valid = context.train_sample.take(slice(CURVATURE_ROWS)), context.valid_sample
    curvature = Curvature.of(context.loss, predictor, train.inputs, train.labels, train.weights)
    target = mean_loss_gradient(context.loss, predictor, valid.inputs, valid.labels, valid.weights)
    with seeded(0):
        return System(curvature, target, settings.influence.damping, Ekfac.of(curvature))


def _measure(system: System, exact: Tensor, steps: int, chains: int, seed: int) -> dict[str, float]:
    solution = lissa(system, SerialExecutor(), chains=chains, steps=steps, seed=seed)
    return {"error": float((solution.vector - exact).norm() / exact.norm()), "residual": solution.residual}


@one_thread()
def main() -> None:
    settings, results = Settings(), Results("chains")
    system = _system(settings)
    exact = conjugate_gradients(system).vector
    results.discard(lambda record: True)
    rows = []
    for chains in CHAINS:
        for seed in SEEDS:
            measure = partial(_measure, system, exact, settings.influence.steps, chains, seed)
            results.run({"chains": chains, "seed": seed}, measure)
        records = results.records(chains=chains)
        errors, residuals = ([record[name] for record in records] for name in ("error", "residual"))
        rows.append([chains, mean_and_deviation(errors, 3), f"{np.mean(residuals):.3f}"])
    table = markdown_table(["Chains", "Relative error of h (seeds)", "Relative residual"], rows)
    print(table)
    write_block(page_beside(__file__), "chains", table)


if __name__ == "__main__":
    main()
