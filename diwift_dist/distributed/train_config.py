"""What a training job hands to Ray Train's controller. It imports no torch, so that the controller need not."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ray.train
from ray.train.collective import broadcast_from_rank_zero

from diwift_dist.distributed.isolation import loopback_interface
from diwift_dist.errors import DiwiftError


class RaiseKnownErrors(ray.train.UserCallback):
    """Ends a job at an error of our own, without retries: a job is deterministic, so the error would come again."""

    def after_exception(self, run_context: object, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, DiwiftError):
                raise error


@dataclass
class LoopbackConfig(ray.train.BackendConfig):
    """Workers meet through a file in `folder`, since torch's TCP rendezvous listens on every interface."""

    folder: str
    backend: str = "gloo"

    @property
    def train_func_context(self) -> Callable[[], AbstractContextManager[None]]:
        return partial(_process_group, self.backend, self.folder)


@contextmanager
def _process_group(backend: str, folder: str) -> Iterator[None]:
    from torch import distributed

    # A new file for each attempt: after a restart, the old one names dead workers.
    rendezvous = Path(folder, broadcast_from_rank_zero(uuid.uuid4().hex)).as_uri()
    os.environ["GLOO_SOCKET_IFNAME"] = loopback_interface()
    context = ray.train.get_context()
    distributed.init_process_group(
        backend, init_method=rendezvous, rank=context.get_world_rank(), world_size=context.get_world_size()
    )
    yield
