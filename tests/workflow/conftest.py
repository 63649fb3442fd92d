"""One real `prefect server`, on loopback, for every test that needs one."""

import os
import socket
import subprocess
import sys

import httpx
import pytest

from tests.flow_support import eventually

PROMPT_SCHEDULES = {
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    "PREFECT_WORKER_QUERY_SECONDS": "1",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "no_proxy": "127.0.0.1",
}


@pytest.fixture(scope="session")
def prefect_environment(tmp_path_factory):
    """The variables with which another process reaches the server. The developer's own are left out."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home, url = tmp_path_factory.mktemp("prefect"), f"http://127.0.0.1:{port}/api"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    variables |= PROMPT_SCHEDULES | {"PREFECT_HOME": str(home), "PREFECT_API_URL": url, "DO_NOT_TRACK": "1"}
    variables["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(
            [*command, "--no-ui", "--analytics-off"], env=variables, cwd=home, stdout=log, stderr=log
        )

    def answers():
        assert server.poll() is None, (home / "server.log").read_text()
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    try:
        eventually(answers)
        yield variables
    finally:
        server.kill()
        server.wait()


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
