"""The one place that turns `engine.kind` into an executor. It imports Ray only for a run that asks for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.storage import Location

if TYPE_CHECKING:
    from diwift_dist.fit.tuning import Sweeper


@contextmanager
def open_executor(settings: Settings, out: Location | None = None) -> Iterator[Executor]:
    """The executor that the settings name.

    out: the folder through which the work hands over files, and which every node must therefore see. Ray's log goes
    there too. Work that only passes values gives none.
    """
    if settings.engine.kind == "local":
        if settings.engine.address:
            raise InputError("--address names a Ray cluster, so it cannot be used with --engine local")
        yield SerialExecutor()
        return
    from diwift_dist.distributed.engine import ray_engine

    with ray_engine(settings, out) as executor:
        yield executor


def sweeper_for(settings: Settings, executor: Executor) -> "Sweeper | None":
    """Ray Tune on the executor's cluster, if the settings ask for trials."""
    if not settings.tuning.trials:
        return None
    from diwift_dist.distributed.executor import RayExecutor
    from diwift_dist.distributed.tune import RaySweeper

    assert isinstance(executor, RayExecutor)  # check_run refuses tuning on the local engine
    return RaySweeper(executor)
