"""LiSSA, which solves for h = (G + damping)^-1 mu, and the estimator that runs it as the settings ask."""

import logging
from dataclasses import dataclass, replace
from typing import TypedDict

import torch
from torch import Tensor

from diwift_dist.config.method import InfluenceSettings
from diwift_dist.errors import DivergenceError
from diwift_dist.executor import Executor
from diwift_dist.influence.curvature import Curvature, Ekfac, mean_loss_gradient
from diwift_dist.network.features import Batch
from diwift_dist.network.runtime import seeded
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.seeds import derive_seed
from diwift_dist.tasks import Loss

log = logging.getLogger(__name__)

LISSA_BATCH = 256  # rows in each step of a chain
LISSA_MOMENTUM = 0.8  # used only with a preconditioner
LISSA_SCALE_MARGIN = 1.2  # a step is 1 / (this * the top eigenvalue), as power iteration underestimates it
LISSA_LEVERAGE_SHARE = 0.9  # of a row's chance to be drawn that follows its leverage; the rest is uniform
SOLVES_PER_PRECONDITIONER = 4  # EK-FAC is rebuilt after so many solves
WARM_SOLVE_SPEEDUP = 2  # a solve that starts from the last one takes this many times fewer steps
_POWER_STEPS = 5
_DAMPING_RAISES = 4
_DIVERGED_RESIDUAL = 2.0
"""Doing nothing leaves a residual of one."""


@dataclass(frozen=True)
class System:
    """(curvature + damping) h = target, where the target mu is the gradient of the validation loss."""

    curvature: Curvature
    target: Tensor
    damping: float
    preconditioner: Ekfac | None = None

    def product(self, vector: Tensor, batch: int | None = None) -> Tensor:
        curvature = self.curvature if batch is None else self.curvature.on_batch(batch)
        return (curvature @ vector).add_(vector, alpha=self.damping)

    def precondition(self, vector: Tensor) -> Tensor:
        return vector if self.preconditioner is None else self.preconditioner.solve(vector, self.damping)

    def residual(self, solution: Tensor) -> float:
        """Relative to the target, in the preconditioner's norm, which stiff directions cannot dominate."""
        error = self.target - self.product(solution)
        size = float(self.target @ self.precondition(self.target))
        return (abs(float(error @ self.precondition(error))) / size) ** 0.5 if size else 0.0


class SolverReport(TypedDict):
    """A `Solution` without its vector."""

    residual: float
    spread: float
    steps: int
    chains: int
    damping: float


@dataclass(frozen=True)
class Solution:
    """h, shaped like the predictor's weights, and how well it solves its `System`."""

    vector: Tensor
    residual: float
    spread: float  # root mean square distance of a chain from their average, relative to the average's length
    steps: int
    chains: int
    damping: float

    def report(self) -> SolverReport:
        return SolverReport(
            residual=self.residual, spread=self.spread, steps=self.steps, chains=self.chains, damping=self.damping
        )


@dataclass(frozen=True)
class ChainPlan:
    system: System
    start: Tensor
    scale: float
    steps: int
    batch: int


def run_chain(plan: ChainPlan, seed: int) -> Tensor:
    """One LiSSA chain, h <- h + P (mu - (G_batch + damping) h) / scale, averaged over its second half.

    Without a preconditioner this is the paper's Algorithm 1; with one, the steps also carry momentum.
    """
    system, warm_up = plan.system, plan.steps // 2
    with seeded(seed, plan.start.device):
        current, velocity, total = plan.start.clone(), torch.zeros_like(plan.start), torch.zeros_like(plan.start)
        momentum = 0.0 if system.preconditioner is None else LISSA_MOMENTUM
        for step in range(plan.steps):
            correction = system.precondition(system.target - system.product(current, plan.batch))
            current += velocity.mul_(momentum).add_(correction, alpha=1 / plan.scale)
            if step >= warm_up:
                total += current
        return total / (plan.steps - warm_up)


def _drawing_by_leverage(system: System) -> System:
    """Rows that weigh most come up often and are scaled down, so batches vary less and steps can be longer."""
    if system.preconditioner is None:
        return system
    leverages = system.preconditioner.leverages(system.curvature, system.damping).nan_to_num(0.0, 0.0) + 1e-20
    chances = LISSA_LEVERAGE_SHARE * leverages / leverages.mean() + (1 - LISSA_LEVERAGE_SHARE)
    return replace(system, curvature=replace(system.curvature, chances=chances))


def _top_eigenvalue(system: System, batch: int) -> float:
    """Of a few single batches, by power iteration: those are what a chain must not overshoot."""
    tops = []
    vector = torch.randn_like(system.target)
    for _ in range(2):
        fixed = replace(system, curvature=system.curvature.on_batch(batch))
        for _ in range(_POWER_STEPS):
            vector = fixed.precondition(fixed.product(vector / vector.norm()))
        tops.append(float(vector.norm()))
    return max(tops)


def lissa(
    system: System,
    executor: Executor,
    *,
    chains: int,
    steps: int,
    seed: int,
    start: Tensor | None = None,
    batch: int = LISSA_BATCH,
) -> Solution:
    """The average of independent chains. If they diverge, the damping is raised with a warning."""
    seeds = [derive_seed(seed, "chain", index) for index in range(chains)]
    for _ in range(_DAMPING_RAISES + 1):
        with seeded(derive_seed(seed, "scale"), system.target.device):
            system = _drawing_by_leverage(system)
            scale = LISSA_SCALE_MARGIN * _top_eigenvalue(system, batch)
            if start is None or not system.residual(start) < 1:  # a stale start is worse than none
                start = torch.zeros_like(system.target)
            results = torch.stack(executor.chains(run_chain, ChainPlan(system, start, scale, steps, batch), seeds))
            average = results.mean(0)
            residual = system.residual(average)
        if residual < _DIVERGED_RESIDUAL:
            spread = (results - average).norm() / chains**0.5 / average.norm().clamp(min=1e-30)
            return Solution(average, residual, float(spread), steps, chains, system.damping)
        log.warning("LiSSA diverged at damping %g; trying %g", system.damping, 10 * system.damping)
        system, start = replace(system, damping=10 * system.damping), None
    raise DivergenceError(f"LiSSA diverged even at damping {system.damping / 10:g}; lower the learning rate")


@dataclass
class InfluenceEstimator:
    """Solves for h again and again as the network moves, each time from the last h and with fewer steps."""

    loss: Loss
    settings: InfluenceSettings
    executor: Executor
    seed: int
    last: Solution | None = None
    _preconditioner: Ekfac | None = None
    _solves: int = 0

    def solve(
        self, predictor: Surrogate, train: Batch, train_view: Tensor, valid: Batch, valid_view: Tensor
    ) -> Solution:
        settings, last = self.settings, self.last
        seed = derive_seed(self.seed, self._solves)
        with seeded(seed, predictor.weights.device):
            curvature = Curvature.of(
                self.loss, predictor, train_view, train.labels, train.weights, settings.curvature == "hessian"
            )
            if settings.preconditioner == "ekfac" and self._solves % SOLVES_PER_PRECONDITIONER == 0:
                self._preconditioner = Ekfac.of(curvature)
            target = mean_loss_gradient(self.loss, predictor, valid_view, valid.labels, valid.weights)
        self.last = lissa(
            System(curvature, target, last.damping if last else settings.damping, self._preconditioner),
            self.executor,
            chains=settings.chain_count(),
            steps=max(settings.steps // WARM_SOLVE_SPEEDUP, 2) if last else settings.steps,
            seed=seed,
            start=last.vector if last else None,
        )
        self._solves += 1
        return self.last

    def reliability(self, predictor: Surrogate, valid: Batch, valid_view: Tensor) -> float:
        """From 0 to 1, the share of the last h that other validation rows would repeat, judged from two halves."""
        if self.last is None or len(valid) < 2:
            return 0.0
        halves = [
            mean_loss_gradient(self.loss, predictor, valid_view[part], valid.labels[part], valid.weights[part])
            for part in (slice(0, None, 2), slice(1, None, 2))
        ]
        first, second = (
            half if self._preconditioner is None else self._preconditioner.solve(half, self.last.damping)
            for half in halves
        )
        whole = float((halves[0] + halves[1]) @ (first + second)) / 4
        return min(max(float(halves[0] @ second) / whole, 0.0), 1.0) if whole > 0 else 0.0
