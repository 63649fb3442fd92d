"""Ray's own messages go to a file, so that the terminal shows only the run's progress."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ray._private import worker

from diwift_dist.storage import Location, storage_errors


@contextmanager
def chatter_to(log: Location, *loggers: str) -> Iterator[None]:
    """Append the named loggers' records to `log`. An object store receives them at the end."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(log.path) if log.is_local else Path(scratch, log.name)
        with storage_errors(f"write {log}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            handler = logging.FileHandler(path, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        before = [(logger, logger.handlers, logger.propagate) for logger in map(logging.getLogger, loggers)]
        for logger, _, _ in before:
            logger.handlers, logger.propagate = [handler], False
        try:
            yield
        finally:
            for logger, handlers, propagate in before:
                logger.handlers, logger.propagate = handlers, propagate
            with suppress(OSError):  # a lost log must not hide how the run ended
                handler.close()
                if not log.is_local:
                    log.write_bytes((log.read_bytes() if log.exists() else b"") + path.read_bytes())


@contextmanager
def cluster_notices_logged() -> Iterator[None]:
    """Ray prints the likes of "a worker died" to standard output, where results go, and has no switch for it."""

    def log(data: dict[str, Any], ignore_prefix: bool) -> None:
        logging.getLogger("ray").warning("%s: %s", data["pid"], "\n".join(data["lines"]))

    printer, worker.print_to_stdstream = worker.print_to_stdstream, log
    try:
        yield
    finally:
        worker.print_to_stdstream = printer
