"""Sharded training with Ray Train: one worker for each logical shard."""

import logging
import posixpath
import signal
import tempfile
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
import ray.train
import safetensors.torch
import torch
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from torch import Tensor, distributed

from diwift_dist.config.run import EngineSettings
from diwift_dist.distributed.calls import Reply, call
from diwift_dist.distributed.capacity import on_loopback
from diwift_dist.distributed.signals import Stopped, deferred_signals
from diwift_dist.distributed.train_config import LoopbackConfig, RaiseKnownErrors
from diwift_dist.errors import DiwiftError, EngineError
from diwift_dist.executor import ShardedJob
from diwift_dist.storage import Location, storage_errors

logger = logging.getLogger(__name__)

_STATE_FILE = "state.safetensors"


def _pack(state: dict[str, Tensor]) -> bytes:
    # Copies, because safetensors refuses views of one buffer.
    copies = {name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in state.items()}
    return safetensors.torch.save(copies, metadata={"format_version": "1"})


class TrainWorkerGroup:
    """The ShardGroup of one Ray Train worker."""

    def __init__(self) -> None:
        self.shards = [ray.train.get_context().get_world_rank()]

    def gather(self, parts: Sequence[Tensor]) -> list[Tensor]:
        # An all-reduce would add in an order of its own, and so round differently from the serial executor.
        (part,) = parts
        mine = part.detach().cpu().contiguous()
        everyone = [torch.empty_like(mine) for _ in range(distributed.get_world_size())]
        distributed.all_gather(everyone, mine)
        return [vector.to(part.device) for vector in everyone]

    def restore(self) -> dict[str, Tensor] | None:
        checkpoint = ray.train.get_checkpoint()
        if checkpoint is None:
            return None
        try:
            with checkpoint.as_directory() as folder:
                state = safetensors.torch.load(Path(folder, _STATE_FILE).read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError):
            logger.warning("The training checkpoint is damaged, so training starts again.")
            return None
        logger.info("Training resumes from its last checkpoint.")
        return state

    def checkpoint(self, state: dict[str, Tensor]) -> None:
        if self.shards != [0]:
            ray.train.report({})
            return
        with storage_errors("write a training checkpoint"), tempfile.TemporaryDirectory() as folder:
            Path(folder, _STATE_FILE).write_bytes(_pack(state))
            ray.train.report({}, checkpoint=ray.train.Checkpoint.from_directory(folder))


class _ControllerDied(EngineError):
    """Ray Train's controller ended without a result, as it does when its list of checkpoints is damaged."""


def run_sharded(
    job: ShardedJob, shards: int, gpu_share: float, engine: EngineSettings, storage: Location
) -> dict[str, Tensor]:
    """Run `job` to its end, through lost workers. Its checkpoints outlive the driver only if it has a `key`."""

    def train_loop() -> Reply[bytes]:  # as bytes, since the reply passes through the controller
        return call(lambda: _pack(job(TrainWorkerGroup())))

    # Ray Train resumes whatever it finds under a run's name, so only the same job may ever have the same name.
    folder = storage / f"train-{getattr(job, 'key', None) or uuid.uuid4().hex}-{shards}"
    with storage_errors(f"keep training checkpoints in {folder}"):
        resuming = folder.exists()
        try:
            reply = _fit(train_loop, shards, gpu_share, engine, folder)
        except _ControllerDied:
            if not resuming:
                raise
            logger.warning("Ray Train cannot resume from its checkpoints, so training starts again.")
            folder.remove()
            reply = _fit(train_loop, shards, gpu_share, engine, folder)
        storage.remove()  # with those of abandoned jobs: a run folder has one run at a time
    return safetensors.torch.load(reply.unwrap())


def _fit(
    train_loop: Callable[[], Reply[bytes]], shards: int, gpu_share: float, engine: EngineSettings, folder: Location
) -> Reply[bytes]:
    scaling = ScalingConfig(
        num_workers=shards,
        use_gpu=gpu_share > 0,
        resources_per_worker={"CPU": 1, "GPU": gpu_share} if gpu_share else {"CPU": 1},
    )
    # Ray's annotations are those of Train V1, and it puts V2's classes in their place on import.
    run = RunConfig(
        name=folder.name,
        storage_path=posixpath.dirname(folder.path),
        storage_filesystem=folder.filesystem,
        checkpoint_config=CheckpointConfig(num_to_keep=2),
        # Each attempt to place the workers lasts a minute.
        failure_config=FailureConfig(max_failures=engine.retries, controller_failure_limit=engine.wait_minutes - 1),  # type: ignore[call-arg]
        callbacks=[RaiseKnownErrors()],  # type: ignore[list-item]
    )
    with tempfile.TemporaryDirectory() as rendezvous, deferred_signals(_abort_training):
        backend: Any = LoopbackConfig(rendezvous) if on_loopback() else TorchConfig(backend="gloo")
        try:
            result: Any = TorchTrainer(train_loop, torch_config=backend, scaling_config=scaling, run_config=run).fit()  # type: ignore[arg-type]
        except (SystemExit, KeyboardInterrupt):
            raise Stopped from None
        except ray.train.TrainingFailedError as error:
            if isinstance(error, ray.train.ControllerError) and isinstance(error.controller_failure, DiwiftError):
                raise error.controller_failure from None
            raise EngineError(f"Sharded training on {shards} workers failed. {error}") from None
        except ray.exceptions.RayActorError as error:
            raise _ControllerDied(f"Sharded training lost its controller. {error}") from None
    return result.return_value


def _abort_training(number: int) -> None:
    """Once `fit` has started a job, its own SIGINT handler aborts the job, frees its workers and calls `sys.exit`."""
    if number == signal.SIGINT:  # that handler is not in place yet
        raise KeyboardInterrupt
    signal.raise_signal(signal.SIGINT)
