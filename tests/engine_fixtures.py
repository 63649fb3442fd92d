"""One embedded Ray for the whole suite. Jobs may be defined in test modules: the workers can import them."""

import os
from pathlib import Path

import pytest

from diwift_dist.environment import disable_telemetry, environment

disable_telemetry()
os.environ.pop("RAY_ADDRESS", None)  # tests never touch the developer's own cluster

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def ray_executor(tmp_path_factory):
    """A RayExecutor on two CPUs. Once it is up, `ray_engine` in this process uses the same cluster."""
    from diwift_dist.config import Settings
    from diwift_dist.distributed.engine import ray_engine
    from diwift_dist.storage import Location

    settings = Settings().updated({"workers": 2, "engine.cpus": 2})
    with (
        environment({"PYTHONPATH": str(ROOT)}),
        ray_engine(settings, Location.of(tmp_path_factory.mktemp("ray"))) as executor,
    ):
        yield executor
