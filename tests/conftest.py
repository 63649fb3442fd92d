import logging
import os

import pytest

from diwift_dist.config import Settings
from tests.support import BRIEF, QUICK

# Both libraries report their use over the network unless told not to before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")

pytest_plugins = ["tests.engine_fixtures", "tests.postgres"]


@pytest.fixture(scope="session")
def quick_settings():
    return Settings().updated(QUICK)


@pytest.fixture(scope="session")
def brief_settings():
    return Settings().updated(BRIEF)


@pytest.fixture(autouse=True)
def package_log_restored():
    """A command takes over the package's logger for the rest of its process, which here is every later test."""
    log = logging.getLogger("diwift_dist")
    handlers, level, propagate = list(log.handlers), log.level, log.propagate
    yield
    log.handlers, log.propagate = handlers, propagate
    log.setLevel(level)
