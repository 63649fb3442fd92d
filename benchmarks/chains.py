"""The error of the LiSSA solve as chains are added: python -m benchmarks.chains

Every engine gives the same bits for a given number of chains, so this runs in one process.
"""

from functools import partial

import numpy as np
from torch import Tensor

from benchmarks.pages import DOCS, markdown_table, mean_and_deviation, write_block
from benchmarks.results import Results
from diwift_dist.config import Settings
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import pretrain_network
from diwift_dist.influence.curvature import CURVATURE_ROWS, Curvature, Ekfac, mean_loss_gradient
from diwift_dist.influence.solvers import System, conjugate_gradients, lissa
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.runtime import one_thread, seeded
from diwift_dist.synthetic import generate
from diwift_dist.tables.frames import dataset_from_table

CHAINS = (1, 2, 4, 8, 16, 32)
SEEDS = range(5)
ROWS = 10_000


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
    write_block(DOCS / "clusters.md", "chains", table)


if __name__ == "__main__":
    main()
