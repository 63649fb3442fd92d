"""The published selector (the paper's section 4.2.1), and Algorithm 2, which trains it on influence alone.

It reads the whole row, so it gives no guarantee.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from diwift_dist.config.method import InfluenceSettings, PaperSettings
from diwift_dist.errors import DivergenceError
from diwift_dist.executor import Executor
from diwift_dist.influence.cells import row_influence
from diwift_dist.influence.solvers import InfluenceEstimator, Solution
from diwift_dist.model import flat_arrays, selectors
from diwift_dist.model.features import FeatureKind
from diwift_dist.model.predictors import Blend, SoftGatedHead
from diwift_dist.model.selectors import PublishedRouter
from diwift_dist.model.tree import Tree
from diwift_dist.network.context import TrainingContext, require_finite
from diwift_dist.network.features import Batch, Features, as_arrays
from diwift_dist.network.gated import AttentionBody
from diwift_dist.network.pretrain import masked_gradient
from diwift_dist.network.surrogate import Adam, Surrogate, lr_schedule
from diwift_dist.tasks import Loss

_UNIT_KINDS = (FeatureKind.SMOOTH, FeatureKind.RAMP, FeatureKind.LEVEL, FeatureKind.MISSING, FeatureKind.SPECIAL)


def unit_range(features: Features) -> Features:
    """The features as the paper needs them: each lies in [0, 1], and none marks a cell as shown."""
    kept = features.fitted.subset(np.isin(features.fitted.kind, _UNIT_KINDS))
    scores = (kept.scores - kept.scores.min(1, keepdims=True)) / np.ptp(kept.scores, 1, keepdims=True).clip(min=1e-30)
    return Features(replace(kept, centre=np.zeros_like(kept.centre), scores=scores))


class PublishedSelector(nn.Module):
    """Takes `unit_range` features. A column's features share one gate.

    Once trained, its gates are soft at `temperature`, or hard if that is None.
    """

    always: Tensor
    temperature: float | None = None

    def __init__(self, features: Features, always: Tensor, temperature: float | None = None) -> None:
        super().__init__()
        self.features, self.temperature = features, temperature
        self.register_buffer("always", always.clone())
        self.body = AttentionBody(features)
        self.to(features.device)

    @property
    def needed(self) -> Tensor:
        return torch.ones_like(self.always)

    def forward(self, inputs: Tensor, temperature: float) -> Tensor:
        """Eq. 11: each cell's probability of being selected, [rows, columns]."""
        return (self.body(inputs) / temperature).sigmoid().masked_fill(self.always, 1.0)

    @torch.no_grad()
    def gates(self, inputs: Tensor) -> Tensor:
        """What multiplies each cell once it is trained. As in Eq. 1, a hard gate is shut on a cell of zeros."""
        if self.temperature is not None:
            return self(inputs, self.temperature)
        return ((self.body(inputs) > 0) & (self.features.column_sums(inputs) > 0)) | self.always

    def masks(self, cells: Tensor) -> Tensor:
        """The cells that reach the predictor."""
        if self.temperature is not None:
            return self.needed.expand(len(cells), -1)
        return self.gates(self.features(cells).contiguous())

    def fitted(self) -> selectors.Selector:
        return self._router() if self.temperature is None else Tree.leaf(self.needed.numpy(force=True))

    def gating(self, predictor: Blend) -> Blend:
        """A blend of one network, as a model keeps it behind `fitted`."""
        if self.temperature is None:
            return predictor
        head, router = predictor.network_head, self._router()
        assert head is not None
        gated = SoftGatedHead(router.body, router.always, self.temperature, *head.networks)
        return Blend((gated,), predictor.weights * head.weights, predictor.intercept)

    def _router(self) -> PublishedRouter:
        router = flat_arrays.selector({"kind": "published"}, self.features.fitted, as_arrays(self.state_dict()))
        assert isinstance(router, PublishedRouter)
        return router


_USUAL_STEPS = 320
_SOLVE_ROWS = 2048
USUAL_STEPS = 600
_CHECKPOINTS = 10


def temperatures(epochs: int, floor: float) -> list[float]:
    """From 1 in the first epoch, linearly to `floor` in the last."""
    return [floor + (1 - floor) * left / max(epochs - 1, 1) for left in reversed(range(epochs))]


def selection_loss(
    loss: Loss, predictor: Surrogate, features: Features, h: Tensor, batch: Batch, probabilities: Tensor
) -> Tensor:
    """Eq. 13, as a mean over rows: phi_i(p_i) . (p_i * 1(x_i > 0)). Its gradient flows through phi too."""
    inputs = batch.inputs.detach().requires_grad_()
    influence = row_influence(loss, predictor, h, features.apply_mask(inputs, probabilities), batch.labels)
    (phi,) = torch.autograd.grad(influence.sum(), inputs, create_graph=True)  # Eq. 12
    return (batch.weights * (features.column_sums(phi * (batch.inputs > 0)) * probabilities).sum(1)).mean()


def new_selector(features: Features, settings: PaperSettings, always: Tensor) -> PublishedSelector:
    selector = PublishedSelector(features, always, settings.final_temperature if settings.gates == "soft" else None)
    torch.nn.init.constant_(selector.body.output.bias, settings.starting_logit)
    return selector


def train_epochs(
    context: TrainingContext,
    settings: PaperSettings,
    chains: int,
    predictor: Surrogate,
    selector: PublishedSelector,
    executor: Executor,
) -> Iterator[Solution]:
    """Train the selector in place. After each epoch, yield the solve that it used."""
    features = context.features
    parameters: list[Tensor] = list(selector.parameters())
    optimiser = Adam(parameters)
    plain = InfluenceSettings(
        curvature="hessian",
        preconditioner="none",
        damping=settings.damping,
        steps=settings.lissa_steps,
        chains=chains,
    )
    solver = InfluenceEstimator(context.loss, plain, executor, context.seed("paper"))
    train, valid = context.train_sample.take(slice(_SOLVE_ROWS)), context.valid_sample
    steps = context.steps(settings.steps, _USUAL_STEPS)
    epochs = min(settings.epochs, steps)
    batches = context.batches(context.seed("paper", "batches"))
    for tau in temperatures(epochs, settings.final_temperature):
        with torch.no_grad():
            train_view, valid_view = (
                features.apply_mask(rows.inputs, selector(rows.inputs, tau)) for rows in (train, valid)
            )
        solution = solver.solve(predictor, train, train_view, valid, valid_view)
        # Adam ignores the loss's scale, except where its gradients sink to Adam's epsilon.
        h = solution.vector / solution.vector.norm().clamp(min=1e-30)
        for batch, _ in islice(batches, math.ceil(steps / epochs)):
            loss = selection_loss(context.loss, predictor, features, h, batch, selector(batch.inputs, tau))
            gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, parameters)]
            optimiser.step(gradients, settings.learning_rate)
        if not all(parameter.isfinite().all() for parameter in parameters):
            raise DivergenceError("The published selector diverged; lower paper.learning_rate")
        yield solution


def retraining_checkpoints(
    context: TrainingContext, start: Surrogate, gates: Callable[[Tensor], Tensor], steps: int
) -> Iterator[Surrogate]:
    """Copies of the network at even intervals. `gates` maps cells to their factors, [rows, columns]."""
    network = start.copy()
    optimiser, interval = context.optimiser(network), max(steps // _CHECKPOINTS, 1)
    for step, (batch, factors) in enumerate(islice(context.batches(context.seed("retrain"), gates), steps), 1):
        rate = lr_schedule(context.settings.network.learning_rate / 2, step / steps)
        optimiser.descend(masked_gradient(context, network, batch, factors), rate)
        if (steps - step) % interval == 0:
            yield require_finite(network, "retrain").copy()
