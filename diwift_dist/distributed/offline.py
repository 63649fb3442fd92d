"""Every switch that keeps embedded Ray and Prefect on this machine.

Left alone, both report usage, and Ray asks cloud metadata addresses where it runs and listens on every interface.
This module imports neither library, because some switches are read on import.
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_NO_REPORTS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # `ray start` reports once even when statistics are disabled
    "RAY_DATA_USAGE_DISABLED": "1",
}
CLUSTER_FILE = "ray_bootstrap_config.yaml"
_LONGEST_TEMP_PATH = 20  # Ray's socket paths must fit in 103 bytes, and it adds about 65 of its own


def keep_offline() -> None:
    """Turn off usage reports here and in child processes. Call it before importing Prefect.

    A cluster or server that is already running keeps its own settings.
    """
    os.environ.update(_NO_REPORTS)
    os.environ.setdefault("PREFECT_WORKER_WEBSERVER_HOST", "127.0.0.1")


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def private_ray_environment() -> Iterator[dict[str, str]]:
    """The variables with which to start a Ray that listens on loopback, wants a fresh token and contacts nothing.

    Ray's own files go to a private HOME. It is removed at the end, along with every process that was started with it.
    """
    with _reaped_folder() as folder:
        home = Path(folder)
        # Without this file the head asks the metadata addresses, whatever the usage settings say.
        (home / CLUSTER_FILE).write_text("{}")
        # Workers must still find the user's storage credentials and packages.
        for entry in Path.home().glob(".*"):
            if entry.name != ".ray":
                (home / entry.name).symlink_to(entry)
        yield {
            **_NO_REPORTS,
            "HOME": folder,
            "SPT_NOENV": "1",  # or Ray's process titles overwrite the HOME by which the reaper knows them
            "RAY_TMPDIR": folder,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # Despite its name this works on Linux: Ray takes loopback as its address, and probes for no other.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, each worker would install the packages anew
            "GLOO_SOCKET_IFNAME": loopback_interface(),
        }


@contextmanager
def _reaped_folder() -> Iterator[str]:
    folder = tempfile.mkdtemp(prefix="dw", dir=None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp")
    command = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py")), folder]
    # In a session of its own, out of reach of Ctrl-C.
    reaper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        yield folder
    finally:
        reaper.communicate(b".")


@contextmanager
def switches_reread() -> Iterator[None]:
    """Make a Ray that was imported earlier follow the private environment, and forget its token afterwards."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    before = ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before
        AuthenticationTokenLoader.instance().reset_cache()


def loopback_interface() -> str:
    return "lo" if sys.platform == "linux" else socket.if_indextoname(1)
