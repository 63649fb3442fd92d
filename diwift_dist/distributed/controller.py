"""The parts of a training job that run in Ray Train's controller.

A stock `fit()` starts six processes beside its workers, and imports torch in the controller. Ours starts two, without
torch, so this module must not import it. It rests on Ray's private API, which is why Ray's version is pinned.
"""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2._internal.execution.failure_handling import DefaultFailurePolicy, FailureDecision
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy

from diwift_dist.distributed.offline import environment, loopback_interface
from diwift_dist.errors import DiwiftError


class Controller(TrainController):
    def __init__(self, **arguments: Any) -> None:
        # Ray would pass lasting variables on as a runtime environment, which no warm worker matches.
        with environment(
            {
                "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # each checkpoint waits for this poll
                "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a preempted node is a dead one: go back to the checkpoint
            }
        ):
            super().__init__(**arguments)


class ScalingWithoutRayData(FixedScalingPolicy):
    """Starts no actor to share the cluster with Ray Data. The pending placement group still wakes the autoscaler."""

    def _send_resource_request(self) -> None:
        pass

    _maybe_send_resource_request = _cancel_resource_request = _send_resource_request


def known_cause(failure: Exception) -> DiwiftError | None:
    """The error of our own behind a failed job, if there is one."""
    errors = getattr(failure, "worker_failures", {}).values()
    return next((error for error in errors if isinstance(error, DiwiftError)), None)


class RetryUnlessKnownCause(DefaultFailurePolicy):
    """A job is deterministic, so an error of our own would only come again."""

    def make_decision(self, training_failed_error: Any) -> FailureDecision:
        if known_cause(training_failed_error):
            return FailureDecision.RAISE
        return super().make_decision(training_failed_error)


@dataclass
class LoopbackConfig(BackendConfig):
    """Workers meet through a file in `folder`, since torch's TCP rendezvous listens on every interface."""

    folder: str
    backend: str = "gloo"

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # A new file each time: after a restart, the old one names dead workers.
        worker_group.execute(_join, Path(backend_config.folder, uuid.uuid4().hex).as_uri())


def _join(rendezvous: str) -> None:
    from torch import distributed

    os.environ["GLOO_SOCKET_IFNAME"] = loopback_interface()
    context = ray.train.get_context()
    distributed.init_process_group(
        "gloo", init_method=rendezvous, rank=context.get_world_rank(), world_size=context.get_world_size()
    )
