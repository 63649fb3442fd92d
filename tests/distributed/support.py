"""Ways to watch Ray's processes, and to end them at a chosen moment."""

import ipaddress
import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE = 600  # seconds; it only keeps a failure from hanging, so it must be ample on a busy machine


def die_once(marker: Path):
    """Kill this process, unless an earlier one has already died here."""
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def sockets_of(root_pid):
    """(pid, own address, peer's address or None) for each internet socket of a process and its descendants."""
    root, found = psutil.Process(root_pid), []
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            for link in process.net_connections("inet"):
                found.append((process.pid, link.laddr.ip, link.raddr.ip if link.raddr else None))
    return found


def is_loopback(text):
    return ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Cancelled(BaseException):
    """As Prefect's SIGTERM handler raises."""


def cancel(signal_number, frame):
    raise Cancelled


def driver_command(*runs):
    """See driver.py."""
    return [sys.executable, "-m", "tests.distributed.driver", *(json.dumps(run, default=str) for run in runs)]
