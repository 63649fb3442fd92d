"""Sending a logger's records elsewhere for a while, and log files in any storage."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from diwift_dist.errors import StorageError

if TYPE_CHECKING:
    from diwift_dist.storage import Location

package_logger = logging.getLogger("diwift_dist")
progress_logger = package_logger.getChild("progress")
"""For what is being worked on, as against notices. The console lists these lines only under `--verbose`.

A record's `activity`, if it has one, is what the console's live line says in place of the message.
"""


@contextmanager
def redirect_logger(
    logger: logging.Logger, handlers: Sequence[logging.Handler], level: int | None = None
) -> Iterator[None]:
    """Give the logger's records to these handlers alone, and not to its parents. `level=None` keeps its level."""
    before = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = list(handlers), False
    if level is not None:
        logger.setLevel(level)
    try:
        yield
    finally:
        logger.handlers, logger.propagate, old_level = before
        logger.setLevel(old_level)


@contextmanager
def log_file(log: "Location") -> Iterator[TextIO]:
    """A text file that appends to `log`. An object store cannot append, so it receives the lines at the end."""
    from diwift_dist.storage import storage_errors  # pyarrow is too slow to import for `--help`

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(log.path) if log.is_local else Path(scratch, log.name)
        with storage_errors(f"write {log}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("a", encoding="utf-8", errors="backslashreplace")
        try:
            yield file
        finally:
            with suppress(OSError, StorageError):  # a lost log must not hide how the run ended
                file.close()
                if not log.is_local:
                    log.write_bytes((log.read_bytes() if log.exists() else b"") + path.read_bytes())
