"""The influence of Adult's training cells beside pyDVL, and the solve beside plain LiSSA."""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from benchmarks.speed.bench import Bench, Figures, timed
from diwift_dist.executor import SerialExecutor
from diwift_dist.hyperparameters import CURVATURE_ROWS
from diwift_dist.influence.cells import perturbation_influence, removal_influence
from diwift_dist.influence.curvature import Curvature, mean_loss_gradient
from diwift_dist.influence.ekfac import Ekfac
from diwift_dist.influence.solvers import System, conjugate_gradients, lissa
from diwift_dist.networks.features import Batch
from diwift_dist.networks.loss import BinaryLogLoss
from diwift_dist.networks.runtime import seeded
from diwift_dist.pipeline.influence import cell_influence
from diwift_dist.tables.rows import in_memory
from diwift_dist.training.context import TrainingContext

SOLVE_ERROR = 0.05
_STEP_COUNTS = [round(5 * 2 ** (rung / 2)) for rung in range(20)]
_PYDVL_ROWS = 256
_LOSS = BinaryLogLoss()


def _system(bench: Bench, train: Batch) -> System:
    data, pretrained = bench.adult
    predictor, valid = pretrained.predictor, pretrained.features.batch(in_memory(data.valid))
    return System(
        Curvature.of(_LOSS, predictor, train.inputs, train.labels, train.weights),
        mean_loss_gradient(_LOSS, predictor, valid.inputs, valid.labels, valid.weights),
        bench.settings.influence.damping,
    )


def _preconditioned(system: System) -> System:
    with seeded(0):
        return replace(system, preconditioner=Ekfac.of(system.curvature))


def cells(bench: Bench) -> None:
    @cache
    def converged() -> tuple[Batch, Tensor]:
        """Conjugate gradients, with the curvature of every training row."""
        data, pretrained = bench.adult
        train = pretrained.features.batch(in_memory(data.train))
        return train, conjugate_gradients(_preconditioned(_system(bench, train))).vector

    def ours(seed: int) -> Figures:
        (data, pretrained), (train, h) = bench.adult, converged()
        settings = bench.settings.updated({"seed": seed})
        seconds, shards = timed(lambda: [values for _, values in cell_influence(pretrained, data, settings)])
        shown = torch.ones(pretrained.features.column_count, dtype=torch.bool)
        exact = removal_influence(_LOSS, pretrained.predictor, pretrained.features, h, train, shown)
        agreement = spearmanr(np.concatenate(shards).ravel(), exact.numpy().ravel()).statistic
        return {"seconds": seconds, "rows": len(train), "spearman": agreement}

    def pydvl(_: int) -> Figures:
        """It is handed h, so its own solve costs it nothing. Its answer must be the one that we compute."""
        (train, h), predictor = converged(), bench.adult[1].predictor
        subset = train.take(slice(32 if bench.quick else _PYDVL_ROWS))
        with tempfile.TemporaryDirectory() as folder:
            given, answer = Path(folder, "given.npz"), Path(folder, "answer.json")
            network = {"sizes": predictor.sizes, "weights": predictor.weights.numpy(), "h": h.numpy()}
            np.savez(given, inputs=subset.inputs.numpy(), labels=subset.labels.numpy(), **network)
            command = [bench.pydvl_python, "-I", Path(__file__).with_name("pydvl_peer.py"), given, answer]
            subprocess.run(list(map(str, command)), check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
            found = json.loads(answer.read_text())
        expected = perturbation_influence(_LOSS, predictor, h, subset.inputs, subset.labels).numpy()
        np.testing.assert_allclose(found["values"], -expected, atol=1e-3 * np.abs(expected).max())
        seconds = found["seconds"] * len(train) / len(subset)
        return {"seconds": seconds, "rows": len(train), "timed_rows": len(subset), "version": found["version"]}

    bench.race("influence", {"diwift": ours} | ({"pydvl": pydvl} if bench.pydvl_python else {}), 3)


def solve(bench: Bench) -> None:
    @cache
    def problem() -> tuple[System, Tensor]:
        data, pretrained = bench.adult
        train = TrainingContext.of(data, pretrained.features, bench.settings).train_sample
        system = _system(bench, train.take(slice(2 * CURVATURE_ROWS)))
        return system, conjugate_gradients(_preconditioned(system)).vector

    def attempt(ekfac: bool, steps: int) -> Figures:
        (system, exact), chains = problem(), bench.settings.influence.chains
        seconds, solution = timed(
            lambda: lissa(
                _preconditioned(system) if ekfac else system, SerialExecutor(), chains=chains, steps=steps, seed=0
            )
        )
        return {"seconds": seconds, "steps": steps, "error": float((solution.vector - exact).norm() / exact.norm())}

    @cache
    def fewest_steps(ekfac: bool) -> int:
        counts = _STEP_COUNTS[:8] if bench.quick else _STEP_COUNTS
        return next((steps for steps in counts if attempt(ekfac, steps)["error"] <= SOLVE_ERROR), counts[-1])

    def contender(ekfac: bool, _: int) -> Figures:
        return attempt(ekfac, fewest_steps(ekfac))

    bench.race("solve", {"diwift": partial(contender, True), "plain": partial(contender, False)}, 3)
