import pytest

from diwift_dist.config import Settings
from tests.support import QUICK

pytest_plugins = ["tests.engine_fixtures"]


@pytest.fixture(scope="session")
def quick_settings():
    return Settings().updated(QUICK)
