"""Real Prefect and S3 servers on loopback, for the tests and the fault drills."""

import logging
import os
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import httpx

from diwift_dist.environment import disable_telemetry, environment
from diwift_dist.storage import Location

Result = TypeVar("Result")

_PROMPT_SCHEDULES = {
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    "PREFECT_WORKER_QUERY_SECONDS": "1",
}
_REGION = "us-east-1"
# With keys, a region and an address, no client looks for anything else.
_S3_CLIENT = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": _REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}


def eventually(probe: Callable[[], Result | None], seconds: float = 300) -> Result:
    """The probe's first true result. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.3)
    return result


def private_variables(prefect_home: Path) -> dict[str, str]:
    """This process's environment, less whatever names the developer's own server or cluster."""
    disable_telemetry()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "RAY_ADDRESS"))}
    return kept | {
        "PREFECT_HOME": str(prefect_home),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "no_proxy": "127.0.0.1",
    }


@contextmanager
def prefect_server(home: Path) -> Iterator[dict[str, str]]:
    """`prefect server start`. Yields the environment with which another process reaches it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/api"
    variables = private_variables(home) | _PROMPT_SCHEDULES | {"PREFECT_API_URL": url}
    variables["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(
            [*command, "--no-ui", "--analytics-off"], env=variables, cwd=home, stdout=log, stderr=log
        )

    def answers() -> bool:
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


@contextmanager
def s3_server() -> Iterator[Callable[[], Location]]:
    """moto's server. Yields a function that makes an empty bucket."""
    with environment(_S3_CLIENT):
        import boto3
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.WARNING)  # it logs every request
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        address = "{}:{}".format(*server.get_host_and_port())

        def new_bucket() -> Location:
            name = uuid.uuid4().hex
            boto3.client("s3", endpoint_url=f"http://{address}", region_name=_REGION).create_bucket(Bucket=name)
            return Location.of(f"s3://{name}?endpoint_override={address}&scheme=http&region={_REGION}")

        try:
            yield new_bucket
        finally:
            server.stop()
