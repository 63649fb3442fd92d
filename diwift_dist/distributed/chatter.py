"""Ray's own messages go to a file, so that the terminal shows only the run's progress."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from diwift_dist.errors import StorageError
from diwift_dist.storage import Location


@contextmanager
def chatter_to(log: Location, *loggers: str) -> Iterator[None]:
    """Append the named loggers' records to `log`. An object store receives them at the end."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(log.path) if log.is_local else Path(scratch, log.name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            handler = logging.FileHandler(path, encoding="utf-8")
        except OSError as error:
            raise StorageError(f"Cannot write {log}: {error.strerror}") from None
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
