"""The Prefect server that a run reports to: the user's, or else a private one on loopback."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.settings import get_current_settings, temporary_settings

from diwift_dist.errors import EngineError

_BARE_SERVER = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}
_START_SECONDS = 300
_ANSWER_SECONDS = 20


def configured_url() -> str | None:
    """The server named by PREFECT_API_URL or by the active Prefect profile."""
    return get_current_settings().api.url


def check_reachable() -> None:
    with (
        temporary_settings({"client.max_retries": 0}),
        get_client(httpx_settings={"timeout": _ANSWER_SECONDS}, sync_client=True) as client,
    ):
        error = client.api_healthcheck()
    if error is not None:
        raise EngineError(f"The Prefect server at {configured_url()} does not answer ({error}); see PREFECT_API_URL")


@contextmanager
def prefect_server() -> Iterator[Callable[[], None]]:
    """Yields at once, with a function that waits for the server, so that Ray can start meanwhile."""
    if configured_url():
        check_reachable()
        yield lambda: None
        return
    password = f"diwift:{secrets.token_hex(16)}"  # other users of this machine can reach loopback too
    with tempfile.TemporaryDirectory(prefix="diwift-prefect-") as home, _serving(home, password) as (process, url):
        _bypass_proxies()
        with temporary_settings(
            {"home": Path(home), "api.url": url, "api.auth_string": password, "logging.to_api.enabled": False}
        ):
            try:
                yield lambda: _wait_for(process, url)
            finally:
                EventsWorker.drain_all(timeout=5)  # or it would retry, at exit, against a server that is gone


@contextmanager
def _serving(home: str, password: str) -> Iterator[tuple[subprocess.Popen, str]]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= _BARE_SERVER | {"PREFECT_HOME": home, "PREFECT_SERVER_API_AUTH_STRING": password}
    with socket.create_server(("127.0.0.1", 0)) as listener:  # bound here, so no other process can take the port
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("server_main.py")), str(listener.fileno())],
            env=environment,
            cwd=home,  # away from any prefect.toml or .env
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # it must outlive Ctrl-C, to record the cancellation
        )
    with process:
        try:
            yield process, url
        finally:
            process.kill()  # its database is about to be deleted


def _wait_for(process: subprocess.Popen, url: str) -> None:
    with suppress(httpx.HTTPError):  # the request waits in the socket's queue until the server is up
        httpx.get(f"{url}/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
        return
    cause = "did not answer" if process.poll() is None else f"exited with status {process.returncode}"
    raise EngineError(f"The embedded Prefect server {cause}; see the run's log, or use --engine local")


def _bypass_proxies() -> None:
    """A proxy named in the environment would otherwise be sent every call to the private server."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if exempt != "*" and "127.0.0.1" not in exempt.split(","):
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{exempt},127.0.0.1".lstrip(",")
