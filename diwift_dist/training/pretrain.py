"""Pretraining under random masks, which makes the predictor valid for any subset of columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from diwift_dist import hyperparameters as hp
from diwift_dist.executor import Executor, SerialExecutor, ShardGroup
from diwift_dist.influence.curvature import mean_loss_gradient
from diwift_dist.networks.features import Batch
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.runtime import one_thread, resolve_device
from diwift_dist.training.calibration import recentred_losses
from diwift_dist.training.context import TrainingContext, require_finite
from diwift_dist.training.optimiser import PredictorOptimiser, lr_schedule

_CHECKPOINTS = 4


def random_masks(rows: int, shown: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Each row keeps its own share, usually a large one, of the cells that are `shown`."""
    draws = torch.rand(rows, shown.shape[-1] + 1, generator=generator).to(shown.device)
    return shown & (draws[:, 1:] < draws[:, :1] ** hp.MASK_DENSITY_POWER)


def masked_gradient(context: TrainingContext, predictor: Predictor, batch: Batch, masks: Tensor) -> Tensor:
    """The gradient, in the weights, of the batch's mean loss under its masks."""
    view = context.features.apply_mask(batch.inputs, masks)
    return mean_loss_gradient(context.loss, predictor, view, batch.labels, batch.weights)


def usual_steps(context: TrainingContext) -> int:
    return context.steps(context.settings.pretrain.steps, hp.PRETRAIN_STEPS)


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
    start: Predictor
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

    def _replica(self, state: Tensor | None, step: int = 0) -> tuple[Predictor, PredictorOptimiser]:
        predictor = self.start.copy()
        optimiser = self.context.optimiser(predictor)
        optimiser.counts[0].fill_(step)
        if state is not None:
            self._load(optimiser, state)
        return predictor, optimiser

    @staticmethod
    def _flatten(optimiser: PredictorOptimiser) -> Tensor:
        return torch.cat(optimiser.parameters + optimiser.means + optimiser.squares)

    @staticmethod
    def _load(optimiser: PredictorOptimiser, state: Tensor) -> None:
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

    def run_on(self, executor: Executor) -> Predictor:
        weights = executor.train(self, self.shards)["state"].chunk(3)[0]
        return require_finite(replace(self.start, weights=weights).copy(self.start.weights.device), "pretrain")


def pretrain(
    context: TrainingContext,
    start: Predictor,
    executor: Executor,
    masked: bool = True,
    key: str | None = None,
    until: float = 1.0,
) -> Predictor:
    settings, steps = context.settings, pretraining_steps(context)
    sync_every = settings.pretrain.sync_every
    if sync_every == "auto":
        sync_every = hp.LONG_JOB_SYNC_EVERY if steps > hp.LONG_JOB_STEPS and settings.workers > 1 else 1
    return Pretraining(
        context, start, context.every_column, steps, 0, settings.workers, sync_every, masked, key, until
    ).run_on(executor)


def regularised(context: TrainingContext, predictor: Predictor, columns: Tensor) -> Predictor:
    """The predictor trained on with more weight decay, for as long as it overfits and that helps on validation rows.

    Selection judges cells on training rows, where an overfitted network finds every column useful.
    """

    def loss(network: Predictor, rows: Batch) -> float:
        return rows.mean(
            recentred_losses(context.loss, network(context.features.apply_mask(rows.inputs, columns)), rows)
        )

    steps, valid = max(round(hp.DECAY_TRIAL_STEP_SHARE * usual_steps(context)), 1), context.valid_sample
    for trial in range(hp.DECAY_TRIALS if context.settings.network.l2 == "auto" else 0):
        before = loss(predictor, valid)
        if before - loss(predictor, context.train_sample) < hp.OVERFIT_GAP * context.null_loss:
            break
        start = replace(predictor, decay_factor=hp.DECAY_GROWTH * predictor.decay_factor)
        stronger = Pretraining(context, start, columns, steps, seed=context.seed("decay", trial)).run_on(
            SerialExecutor()
        )
        if loss(stronger, valid) >= before:
            break
        predictor = stronger
    return predictor


def pretrained_afresh(context: TrainingContext, columns: Tensor, seed: int) -> Predictor:
    """In this process, on the marked columns."""
    job = Pretraining(context, context.new_predictor(), columns, usual_steps(context), seed)
    return regularised(context, job.run_on(SerialExecutor()), columns)
