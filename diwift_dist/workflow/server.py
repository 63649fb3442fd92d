"""The Prefect server that a run reports to: the user's, or else a private one on loopback."""

import atexit
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path

import httpx
import psutil
from prefect import get_client
from prefect.settings import get_current_settings, temporary_settings

from diwift_dist.errors import EngineError

_START = ["server", "start", "--host=127.0.0.1", "--port=0", "--no-ui", "--no-services", "--analytics-off"]
_START_SECONDS = 600
_ANSWER_SECONDS = 20


def configured_url() -> str | None:
    """The server named by PREFECT_API_URL or by the active Prefect profile."""
    return get_current_settings().api.url


def check_reachable() -> None:
    """Refuse a configured server that does not answer, or does not let this client in."""
    server = f"The Prefect server at {configured_url()}"
    try:
        with (
            temporary_settings({"client.max_retries": 0}),
            get_client(httpx_settings={"timeout": _ANSWER_SECONDS}, sync_client=True) as client,
        ):
            client.read_flows(limit=1)  # the health check would pass without a password
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise EngineError(
                f"{server} refused this client with status {status}. Set PREFECT_API_AUTH_STRING to its "
                "user:password, or PREFECT_API_KEY for Prefect Cloud."
            ) from None
        raise EngineError(f"{server} answers with status {status}; see PREFECT_API_URL, which ends in /api") from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise EngineError(f"{server} does not answer ({error}); see PREFECT_API_URL") from None


@contextmanager
def prefect_server() -> Iterator[Callable[[], None]]:
    """Yields at once, so that Ray can start meanwhile, with a function that waits for the server and connects to it."""
    if configured_url():
        check_reachable()
        yield lambda: None
        return
    server = _embedded_server()
    with ExitStack() as stack:

        def connect() -> None:
            url = server.wait_for_url()
            _bypass_proxies()
            private = temporary_settings(
                {
                    "home": server.home,
                    "api.url": url,
                    "api.auth_string": server.password,
                    "logging.to_api.enabled": False,
                }
            )
            stack.enter_context(private)

        yield connect


class _EmbeddedServer:
    """`prefect server start` on a port that the system chooses, with a password and a database of its own."""

    def __init__(self) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="diwift-prefect-"))
        self.password = f"diwift:{secrets.token_hex(16)}"  # other users of this machine can reach loopback too
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
            "PREFECT_HOME": str(self.home),
            "PREFECT_SERVER_API_AUTH_STRING": self.password,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("server_main.py")), *_START],
            env=variables,
            cwd=self.home,  # away from any prefect.toml or .env
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # a banner; errors go to standard error
            start_new_session=True,  # it must outlive Ctrl-C, to record the cancellation
        )

    def wait_for_url(self) -> str:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psutil.NoSuchProcess):
                for link in psutil.Process(self._process.pid).net_connections("tcp4"):
                    if link.status == psutil.CONN_LISTEN:
                        return f"http://127.0.0.1:{link.laddr.port}/api"
            time.sleep(0.1)
        status = self._process.returncode
        cause = "did not start" if status is None else f"exited with status {status}"
        raise EngineError(f"The embedded Prefect server {cause}; see the run's log, or use --engine local")

    def stop(self) -> None:
        with self._process:
            self._process.kill()
        shutil.rmtree(self.home, ignore_errors=True)


@cache
def _embedded_server() -> _EmbeddedServer:
    """It lasts as long as this process, since Prefect's client sends its last events at exit."""
    server = _EmbeddedServer()
    atexit.register(server.stop)
    return server


def _bypass_proxies() -> None:
    """A proxy named in the environment would otherwise be sent every call to the private server."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if exempt != "*" and "127.0.0.1" not in exempt.split(","):
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{exempt},127.0.0.1".lstrip(",")
