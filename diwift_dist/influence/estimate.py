"""From training and validation rows to h, as the settings ask."""

from dataclasses import dataclass

from torch import Tensor

from diwift_dist import hyperparameters as hp
from diwift_dist.config.method import InfluenceSettings
from diwift_dist.executor import Executor
from diwift_dist.influence.curvature import Curvature, mean_loss_gradient
from diwift_dist.influence.ekfac import Ekfac
from diwift_dist.influence.solvers import Solution, System, lissa
from diwift_dist.networks.features import Batch
from diwift_dist.networks.loss import Loss
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.runtime import seeded
from diwift_dist.seeds import derive_seed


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
        self, predictor: Predictor, train: Batch, train_view: Tensor, valid: Batch, valid_view: Tensor
    ) -> Solution:
        settings, last = self.settings, self.last
        seed = derive_seed(self.seed, self._solves)
        with seeded(seed, predictor.weights.device):
            curvature = Curvature.of(
                self.loss, predictor, train_view, train.labels, train.weights, settings.curvature == "hessian"
            )
            if settings.preconditioner == "ekfac" and self._solves % hp.SOLVES_PER_PRECONDITIONER == 0:
                self._preconditioner = Ekfac.of(curvature)
            target = mean_loss_gradient(self.loss, predictor, valid_view, valid.labels, valid.weights)
        self.last = lissa(
            System(curvature, target, last.damping if last else settings.damping, self._preconditioner),
            self.executor,
            chains=settings.chain_count(),
            steps=max(settings.steps // hp.WARM_SOLVE_SPEEDUP, 2) if last else settings.steps,
            seed=seed,
            start=last.vector if last else None,
        )
        self._solves += 1
        return self.last

    def reliability(self, predictor: Predictor, valid: Batch, valid_view: Tensor) -> float:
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
