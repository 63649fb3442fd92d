"""One real `prefect server`, on loopback, for every test that needs one."""

import pytest

from benchmarks.servers import prefect_server


@pytest.fixture(scope="session")
def prefect_environment(tmp_path_factory):
    with prefect_server(tmp_path_factory.mktemp("prefect")) as variables:
        yield variables


@pytest.fixture
def prefect_client(prefect_environment):
    """Points this process at the server."""
    from prefect import get_client
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import temporary_settings

    url = prefect_environment["PREFECT_API_URL"]
    with temporary_settings({"PREFECT_API_URL": url}), get_client(sync_client=True) as client:
        yield client
        APILogWorker.drain_all()
        EventsWorker.drain_all()
