"""Training the surrogate under masks, which makes it valid for any subset of columns: afresh, warm or for a tree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from diwift_dist.executor import Executor, SerialExecutor, ShardGroup
from diwift_dist.influence.curvature import mean_loss_gradient
from diwift_dist.model import Model
from diwift_dist.model.tree import Tree
from diwift_dist.network.calibration import recentred_losses
from diwift_dist.network.context import TrainingContext, require_finite
from diwift_dist.network.features import Batch, tensor_masks
from diwift_dist.network.runtime import one_thread, resolve_device
from diwift_dist.network.surrogate import Surrogate, SurrogateOptimiser, lr_schedule
from diwift_dist.tables.encoder import Encoder

PRETRAIN_STEPS = 1600
MASK_DENSITY_POWER = 0.4  # a row shows a share u ** 0.4 of its cells, for uniform u: 71% on average
OVERFIT_GAP = 0.02  # relative; with a validation loss this far above the training loss, more weight decay is tried
DECAY_GROWTH, DECAY_TRIALS = 3.0, 5  # the factor of each trial, and the most trials
DECAY_TRIAL_STEP_SHARE = 0.35  # of the pretraining steps
LONG_JOB_STEPS = 2_000  # above this, shards average weights now and then instead of gradients every step
LONG_JOB_SYNC_EVERY = 32  # steps between those averages
ADAPTATION_SPARSITY_POWER = 2.0  # a row shows a share u ** 2 of the cells that the draft does not read
RETRAIN_RATE_SHARE = 0.5  # of the learning rate, here and in adapting the surrogate

_CHECKPOINTS = 4
_RIDGE = 1e-3


def random_masks(rows: int, shown: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Each row keeps its own share, usually a large one, of the cells that are `shown`."""
    draws = torch.rand(rows, shown.shape[-1] + 1, generator=generator).to(shown.device)
    return shown & (draws[:, 1:] < draws[:, :1] ** MASK_DENSITY_POWER)


def masked_gradient(context: TrainingContext, predictor: Surrogate, batch: Batch, masks: Tensor) -> Tensor:
    """The gradient, in the weights, of the batch's mean loss under its masks."""
    view = context.features.apply_mask(batch.inputs, masks)
    return mean_loss_gradient(context.loss, predictor, view, batch.labels, batch.weights)


def usual_steps(context: TrainingContext) -> int:
    return context.steps(context.settings.pretrain.steps, PRETRAIN_STEPS)


def pretraining_steps(context: TrainingContext) -> int:
    """Automatic counts cover every training row at least once, between the shards."""
    settings = context.settings
    steps = usual_steps(context)
    one_pass = settings.effort * len(context.train) / (settings.network.batch_size * settings.workers)
    return max(steps, round(one_pass)) if settings.pretrain.steps == "auto" else steps


@dataclass(frozen=True)
class Pretraining:
    """A sharded job. Shards average their gradients each step, or their weights every `sync_every` steps."""

    context: TrainingContext
    start: Surrogate
    columns: Tensor
    steps: int
    seed: int
    shards: int = 1
    sync_every: int = 1
    masked: bool = True
    key: str | None = None  # lets an executor resume this job, and no other, from its checkpoints
    until: float = 1.0  # the share of the steps after which it stops, with the weights that the whole job has then

    def __call__(self, group: ShardGroup) -> dict[str, Tensor]:
        device = resolve_device(self.context.settings.device)
        job = replace(
            self,
            context=replace(self.context, features=self.context.features.to(device)),
            start=self.start.copy(device),
            columns=self.columns.to(device),
        )
        state = group.restore() or {"step": torch.tensor(0), "state": job._flatten(job._replica(None)[1]).cpu()}
        stretch = self.sync_every * -(-max(self.steps // _CHECKPOINTS, min(self.steps, 200)) // self.sync_every)
        stop = max(round(self.until * self.steps), 1)
        with one_thread():
            for first in range(int(state["step"]), stop, stretch):
                last = min(first + stretch, stop)
                state = {"step": torch.tensor(last), "state": job._run(group, state["state"], range(first, last)).cpu()}
                if last < stop:
                    group.checkpoint(state)
        return state

    def _replica(self, state: Tensor | None, step: int = 0) -> tuple[Surrogate, SurrogateOptimiser]:
        predictor = self.start.copy()
        optimiser = self.context.optimiser(predictor)
        optimiser.counts[0].fill_(step)
        if state is not None:
            self._load(optimiser, state)
        return predictor, optimiser

    @staticmethod
    def _flatten(optimiser: SurrogateOptimiser) -> Tensor:
        return torch.cat(optimiser.parameters + optimiser.means + optimiser.squares)

    @staticmethod
    def _load(optimiser: SurrogateOptimiser, state: Tensor) -> None:
        for mine, saved in zip(optimiser.parameters + optimiser.means + optimiser.squares, state.chunk(3), strict=True):
            mine.copy_(saved)

    def masked_batches(self, shard: int, first_step: int) -> Iterator[tuple[Batch, Tensor]]:
        seed = self.context.seed("pretrain", self.seed, shard, first_step)
        generator = torch.Generator().manual_seed(seed)

        def masks(cells: Tensor) -> Tensor:
            shown = self.columns.expand(len(cells), -1)
            return random_masks(len(cells), shown, generator) if self.masked else shown

        return self.context.batches(seed, masks, shard, self.shards)

    def _run(self, group: ShardGroup, state: Tensor, steps: range) -> Tensor:
        """The steps between two checkpoints, which depend on nothing but the state and their own seeds."""

        def average(parts: list[Tensor]) -> Tensor:
            return parts[0] if self.shards == 1 else torch.stack(group.gather(parts)).mean(0)

        replicas = [self._replica(state, steps.start) for _ in group.shards]
        streams = [self.masked_batches(shard, steps.start) for shard in group.shards]
        for step in steps:
            rate = lr_schedule(self.context.settings.network.learning_rate, step / self.steps)
            gradients = [
                masked_gradient(self.context, predictor, *next(stream))
                for (predictor, _), stream in zip(replicas, streams, strict=True)
            ]
            if self.sync_every == 1:
                shared = average(gradients)
                gradients = [shared.clone() for _ in replicas]
            for (_, optimiser), gradient in zip(replicas, gradients, strict=True):
                optimiser.descend(gradient, rate)
            if self.sync_every > 1 and ((step + 1) % self.sync_every == 0 or step + 1 == steps.stop):
                shared = average([self._flatten(optimiser) for _, optimiser in replicas])
                for _, optimiser in replicas:
                    self._load(optimiser, shared)
        return self._flatten(replicas[0][1])

    def run_on(self, executor: Executor) -> Surrogate:
        weights = executor.train(self, self.shards)["state"].chunk(3)[0]
        return require_finite(replace(self.start, weights=weights).copy(self.start.weights.device), "pretrain")


def pretrain(
    context: TrainingContext,
    start: Surrogate,
    executor: Executor,
    masked: bool = True,
    key: str | None = None,
    until: float = 1.0,
) -> Surrogate:
    settings, steps = context.settings, pretraining_steps(context)
    sync_every = settings.pretrain.sync_every
    if sync_every == "auto":
        sync_every = LONG_JOB_SYNC_EVERY if steps > LONG_JOB_STEPS and settings.workers > 1 else 1
    return Pretraining(
        context, start, context.every_column, steps, 0, settings.workers, sync_every, masked, key, until
    ).run_on(executor)


def regularised(context: TrainingContext, predictor: Surrogate, columns: Tensor) -> Surrogate:
    """The predictor trained on with more weight decay, for as long as it overfits and that helps on validation rows.

    Selection judges cells on training rows, where an overfitted network finds every column useful.
    """

    def loss(network: Surrogate, rows: Batch) -> float:
        return rows.mean(
            recentred_losses(context.loss, network(context.features.apply_mask(rows.inputs, columns)), rows)
        )

    steps, valid = max(round(DECAY_TRIAL_STEP_SHARE * usual_steps(context)), 1), context.valid_sample
    for trial in range(DECAY_TRIALS if context.settings.network.l2 == "auto" else 0):
        before = loss(predictor, valid)
        if before - loss(predictor, context.train_sample) < OVERFIT_GAP * context.null_loss:
            break
        start = replace(predictor, decay_factor=DECAY_GROWTH * predictor.decay_factor)
        stronger = Pretraining(context, start, columns, steps, seed=context.seed("decay", trial)).run_on(
            SerialExecutor()
        )
        if loss(stronger, valid) >= before:
            break
        predictor = stronger
    return predictor


def pretrained_afresh(context: TrainingContext, columns: Tensor, seed: int) -> Surrogate:
    """In this process, on the marked columns."""
    job = Pretraining(context, context.new_predictor(), columns, usual_steps(context), seed)
    return regularised(context, job.run_on(SerialExecutor()), columns)


def warm_start_weights(previous: Model, context: TrainingContext, encoder: Encoder, fresh: Surrogate) -> Surrogate:
    """Each shared column's new features are regressed on what it fed the old first layer; the rest start fresh.

    A predictor of another shape, or for other classes, has nothing to carry over.
    """
    head, device = previous.predictor.network_head, context.features.device
    if head is None or previous.encoder.classes.tolist() != encoder.classes.tolist():
        return fresh
    (old_matrix, old_bias), *later_layers = old_layers = head.networks[0].layers
    if tuple(len(bias) for _, bias in old_layers) != fresh.sizes[1:]:
        return fresh
    rows = context.train_sample
    old_inputs = head.features(encoder.translate(rows.cells.cpu().numpy(), previous.encoder))
    matrix = fresh.layers[0][0].clone()
    for name, span in zip(encoder.names, context.features.spans, strict=True):
        if name in previous.needed_columns and span.stop > span.start:
            inputs = rows.inputs[:, span].double()
            own = head.features.column == previous.encoder.names.index(name)
            fed = (torch.tensor(old_inputs[:, own]) @ torch.tensor(old_matrix[own])).to(device).double()
            ridge = _RIDGE * torch.eye(inputs.shape[1], device=inputs.device)
            matrix[:, span] = torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ fed).T.float()
    kept = np.concatenate([old_bias, *(part.T.ravel() for layer in later_layers for part in layer)])
    return Surrogate(fresh.sizes, torch.cat([matrix.flatten(), torch.tensor(kept, device=device)]))


def adapted(context: TrainingContext, surrogate: Surrogate, draft: Tree, steps: int) -> Surrogate:
    """The surrogate trained on near a draft's masks: some of its cells are hidden, and some others shown."""

    def nearby_masks(cells: Tensor) -> Tensor:
        draws = torch.rand(len(cells), cells.shape[1] + 2, device=cells.device)
        own, others = draws[:, :1] ** MASK_DENSITY_POWER, draws[:, 1:2] ** ADAPTATION_SPARSITY_POWER
        return draws[:, 2:] < torch.where(tensor_masks(draft, cells), own.maximum(others), others)

    surrogate = surrogate.copy()
    optimiser, rate = context.optimiser(surrogate), context.settings.network.learning_rate * RETRAIN_RATE_SHARE
    for step, (batch, masks) in zip(range(steps), context.batches(context.seed("adapt"), nearby_masks), strict=False):
        optimiser.descend(masked_gradient(context, surrogate, batch, masks), lr_schedule(rate, step / steps))
    return require_finite(surrogate, "select")
