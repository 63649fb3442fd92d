"""Ray's own log records go to a file, so that the terminal shows only the run's progress."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from diwift_dist.logs import log_file, redirect_logger
from diwift_dist.storage import Location


@contextmanager
def log_to_file(log: Location, *loggers: str) -> Iterator[None]:
    """Append the named loggers' records to `log`."""
    with ExitStack() as stack:
        handler = logging.StreamHandler(stack.enter_context(log_file(log)))
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        for name in loggers:
            stack.enter_context(redirect_logger(logging.getLogger(name), [handler]))
        yield
