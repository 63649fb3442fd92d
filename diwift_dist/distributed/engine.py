"""Starting an embedded Ray cluster, or attaching to the user's."""

import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray

from diwift_dist.config import Settings
from diwift_dist.config.run import EngineSettings
from diwift_dist.distributed import isolation
from diwift_dist.distributed.capacity import require_shared_storage
from diwift_dist.distributed.executor import RayExecutor
from diwift_dist.environment import environment
from diwift_dist.errors import EngineError, InputError
from diwift_dist.logs import log_file, package_logger, redirect_logger
from diwift_dist.storage import Location

_STORE_BYTES = 512 * 2**20  # tables travel as files, so only networks and results pass through it
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


@contextmanager
def log_to_file(log: Location, *loggers: str) -> Iterator[None]:
    """Append the named loggers' records to `log`."""
    with ExitStack() as stack:
        handler = logging.StreamHandler(stack.enter_context(log_file(log)))
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        for name in loggers:
            stack.enter_context(redirect_logger(logging.getLogger(name), [handler]))
        yield


@contextmanager
def ray_engine(settings: Settings, out: Location | None = None) -> Iterator[RayExecutor]:
    """An executor on a cluster that can hold the run. Enter it on the main thread: Ray ends with its starter's thread.

    A connection that this process already has is used, and left open. Every node must see `out`, if it is given.
    """
    address = settings.engine.address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        folder = out or Location.of(stack.enter_context(tempfile.TemporaryDirectory(prefix="diwift-ray-")))
        stack.enter_context(log_to_file(folder / "logs" / "ray.log", "ray"))
        if not ray.is_initialized():
            stack.enter_context(_embedded(settings.engine) if address == "local" else _attached(address))
        executor = RayExecutor(settings, folder)
        stack.callback(executor.close)
        executor.capacity.require(settings.workers, settings.device)
        if out:
            require_shared_storage(out, more_nodes_to_come=executor.expects_unchecked_nodes)
        yield executor


@contextmanager
def _embedded(engine: EngineSettings) -> Iterator[None]:
    """Ray gives its node a fixed 30 s to start, which a busy machine can miss, so that counts as a lost node."""
    if sys.platform == "win32":
        raise EngineError("The embedded Ray engine runs on Linux and macOS. On Windows, run it inside WSL 2.")
    for retries_left in range(engine.retries, -1, -1):
        with isolation.private_ray_environment() as private, ExitStack() as stack:
            stack.enter_context(environment({name: private[name] for name in private if name.startswith("RAY_")}))
            stack.enter_context(isolation.reload_ray_constants())
            stack.callback(ray.shutdown)
            try:
                with environment(private | _ONE_THREAD | isolation.NO_DASHBOARD | isolation.SAME_PRIORITY):
                    _connect("local", num_cpus=engine.cpus, include_dashboard=False, object_store_memory=_STORE_BYTES)
            except Exception as error:  # Ray raises a bare Exception for most of these
                if retries_left and "timed out" in str(error).lower():
                    package_logger.info("Ray was too slow to start, so it starts again")
                    continue
                raise EngineError(f"Embedded Ray did not start; --engine local does without it. {error}") from error
            logging.getLogger("ray").info("While it runs, Ray keeps its own logs under %s", private["RAY_TMPDIR"])
            yield
            return


@contextmanager
def _attached(address: str) -> Iterator[None]:
    if address != "auto":
        _require_listener(address)
    try:
        try:
            with environment(isolation.CONNECT_ONCE):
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
