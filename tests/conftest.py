"""The process that deals out the tests reads this file before any starts, so it must not import torch."""

import gc
import logging
import os

import pytest

from diwift_dist.config import Settings

# Both libraries report their use over the network unless told not to before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")

pytest_plugins = ["tests.engine_fixtures", "tests.postgres"]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports make lives to the end, and each full garbage collection would walk all of it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def quick_settings():
    from tests.support import QUICK

    return Settings().updated(QUICK)


@pytest.fixture(scope="session")
def brief_settings():
    from tests.support import BRIEF

    return Settings().updated(BRIEF)


@pytest.fixture
def short_teacher(monkeypatch):
    """For tests of what surrounds a fit. No setting shortens the boosted teacher, so this does.

    Other processes and fixtures of a wider scope still get the whole teacher, and so another model.
    """
    monkeypatch.setattr("diwift_dist.boosting.teacher.TEACHER_ROUNDS", 4)


@pytest.fixture(autouse=True)
def package_log_restored():
    """A command takes over the package's logger for the rest of its process, which here is every later test."""
    log = logging.getLogger("diwift_dist")
    handlers, level, propagate = list(log.handlers), log.level, log.propagate
    yield
    log.handlers, log.propagate = handlers, propagate
    log.setLevel(level)
