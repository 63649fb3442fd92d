"""One call on a worker, made to behave like a local one: one thread, the same log lines, the same errors."""

import concurrent.futures
import logging
import queue
import sys
from collections.abc import Callable
from dataclasses import dataclass
from logging.handlers import QueueHandler
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from diwift_dist.errors import DiwiftError, EngineError
from diwift_dist.logs import package_logger, redirect_logger

Value = TypeVar("Value")


@dataclass(frozen=True)
class Reply(Generic[Value]):
    """What a call returned, and what it logged on the way."""

    value: Value
    records: list[logging.LogRecord]

    def unwrap(self) -> Value:
        """Hand the log lines to this process's handlers, and return the value."""
        for record in self.records:
            logger = logging.getLogger(record.name)
            if logger.isEnabledFor(record.levelno):
                logger.handle(record)
        return self.value


def call(function: Callable[..., Value], *arguments: Any) -> Reply[Value]:
    """The worker's side."""
    if torch := sys.modules.get("torch"):  # jobs that need no torch are spared its import
        torch.set_num_threads(1)
    records: queue.Queue[logging.LogRecord] = queue.Queue()
    with redirect_logger(package_logger, [QueueHandler(records)], logging.INFO):
        return Reply(function(*arguments), list(records.queue))


def result_of(reference: ray.ObjectRef, while_waiting: Callable[[], None] = lambda: None) -> Any:
    """The driver's side. It waits in Python, because `ray.get` swallows what a signal handler raises."""
    future = reference.future()
    while not concurrent.futures.wait([future], timeout=2).done:
        while_waiting()
    try:
        return future.result()
    except RayTaskError as error:
        if isinstance(error.cause, DiwiftError):
            raise error.cause from None
        raise
    except RayError as error:
        raise EngineError(f"Ray lost a worker more often than engine.retries allows. {error}") from error
