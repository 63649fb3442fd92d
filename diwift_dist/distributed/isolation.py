"""Keeps an embedded Ray on this machine. This is the only module that relies on Ray's internals.

Left alone, Ray reports usage, asks cloud metadata addresses where it runs, and listens on every interface, and it has
no public switch for the last two. tests/distributed/test_isolation.py fails if a new Ray ignores what is done here.
Ray is not imported at the top, because it reads some of these switches on import.
"""

import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from diwift_dist.environment import NO_TELEMETRY

LAUNCH_FILE = "ray_bootstrap_config.yaml"
"""The copy of cluster.yaml that `ray up` leaves in the head's home folder."""
CONNECT_ONCE = {"RAY_gcs_server_port_wait_time_s": "1"}
"""For attaching to a cluster: Ray's twenty attempts on an address that is not Ray's take ten minutes."""

_LONGEST_TEMP_PATH = 20  # Ray's socket paths must fit in 103 bytes, and it adds about 65 of its own
_SWITCHES = {
    "RAY_USAGE_STATS_REPORT_URL": "off",  # `ray start` reports once even when statistics are disabled
    "RAY_DATA_USAGE_DISABLED": "1",
    # Despite its name this works on Linux: Ray takes loopback as its address, and probes for no other.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, each worker would download the packages anew
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # no cloud can take this node away
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # each checkpoint waits for this poll, which is cheap on loopback
    "RAY_worker_register_timeout_seconds": "600",  # on one machine, a slow worker is busy and not lost
    "SPT_NOENV": "1",  # or Ray's process titles overwrite the HOME by which the reaper knows them
}
NO_DASHBOARD = {"RAY_enable_metrics_collection": "0", "RAY_task_events_report_interval_ms": "0"}
"""For a cluster without a dashboard, where nothing would show metrics or task events."""
SAME_PRIORITY = {"RAY_worker_niceness": "0"}
"""Workers run at the priority that the local engine has."""


@contextmanager
def private_ray_environment() -> Iterator[dict[str, str]]:
    """The variables with which to start a Ray that listens on loopback, wants a fresh token and contacts nothing.

    Ray's own files go to a private HOME. It is removed at the end, along with every process that was started with it.
    """
    with _reaped_folder() as folder:
        home = Path(folder)
        # Without this file the head asks the metadata addresses, whatever the usage settings say.
        (home / LAUNCH_FILE).write_text("{}")
        # Workers must still find the user's storage credentials and packages.
        for entry in Path.home().glob(".*"):
            if entry.name != ".ray":
                (home / entry.name).symlink_to(entry)
        yield {
            **NO_TELEMETRY,
            **_SWITCHES,
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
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
def reload_ray_constants() -> Iterator[None]:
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
