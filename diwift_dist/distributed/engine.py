"""Starting an embedded Ray cluster, or attaching to the user's."""

import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray

from diwift_dist.config import Settings
from diwift_dist.distributed.capacity import require_shared_storage
from diwift_dist.distributed.chatter import chatter_to, cluster_notices_logged
from diwift_dist.distributed.executor import RayExecutor
from diwift_dist.distributed.offline import environment, private_ray_environment, switches_reread
from diwift_dist.errors import EngineError, InputError
from diwift_dist.storage import Location

_OBJECT_STORE_BYTES = 512 * 2**20  # tables travel as files, so only networks and results pass through it
_LEAN = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RAY_enable_metrics_collection": "0",  # an embedded cluster has no dashboard to show these
    "RAY_task_events_report_interval_ms": "0",
    "RAY_worker_niceness": "0",  # the same priority as the local engine has
}


@contextmanager
def ray_engine(settings: Settings, out: Location, *, shares_files: bool = True) -> Iterator[RayExecutor]:
    """An executor on a cluster that can hold the run. Enter it on the main thread: Ray ends with its starter's thread.

    A connection that this process already has is used, and left open. Work that hands over no files under `out`
    may say `shares_files=False`, and then needs no shared storage.
    """
    address = settings.engine.address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        stack.enter_context(chatter_to(out / "logs" / "ray.log", "ray"))
        stack.enter_context(cluster_notices_logged())
        if not ray.is_initialized():
            stack.enter_context(_embedded(settings.engine.cpus) if address == "local" else _attached(address))
        executor = RayExecutor(settings, out)
        stack.callback(executor.close)
        capacity = executor.capacity
        capacity.require(settings.workers)
        capacity.gpu_share(settings.device, settings.workers)
        if shares_files:
            require_shared_storage(out, more_nodes_to_come=capacity.can_grow and not settings.engine.shared_folder)
        yield executor


@contextmanager
def _embedded(cpus: int | None) -> Iterator[None]:
    with private_ray_environment() as private:
        lasting = {name: value for name, value in private.items() if name.startswith("RAY_")}
        with environment(lasting), switches_reread():
            try:
                _start(cpus, private)
                logging.getLogger("ray").info("While it runs, Ray keeps its own logs under %s", private["RAY_TMPDIR"])
                yield
            finally:
                ray.shutdown()


def _start(cpus: int | None, private: dict[str, str]) -> None:
    try:
        with environment(private | _LEAN):
            _connect("local", num_cpus=cpus, include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES)
    except Exception as error:  # Ray raises a bare Exception for most of these
        raise EngineError(f"Embedded Ray did not start; --engine local does without it. {error}") from error


@contextmanager
def _attached(address: str) -> Iterator[None]:
    if address != "auto":
        _require_listener(address)
    try:
        try:
            with environment({"RAY_gcs_server_port_wait_time_s": "1"}):  # one attempt; Ray's twenty take ten minutes
                _connect(address)
        except (ConnectionError, RuntimeError, ray.exceptions.AuthenticationError) as error:
            raise EngineError(f"Cannot attach to the Ray cluster at {address}: {error}") from None
        yield
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(
            f"The Ray address {address!r} must be host:port or auto, given on one of the cluster's nodes. "
            "From any other machine, use `diwift submit`."
        )
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise EngineError(f"No Ray cluster answers at {address}: {error.strerror or error}") from None


def _connect(address: str, **options: Any) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, configure_logging=False, **options)
    finally:
        if signal.getsignal(signal.SIGTERM) != handler:  # Ray's own would turn a cancelled run into a crashed one
            signal.signal(signal.SIGTERM, handler)
