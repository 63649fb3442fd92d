"""Stopping Ray Train and Ray Tune in good order on SIGINT or SIGTERM, before the caller's own handler runs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopped(Exception):
    """Raised inside `deferred_signals` to say that the work has stopped for a signal."""


@contextmanager
def deferred_signals(on_signal: Callable[[int], None] = lambda number: None) -> Iterator[list[int]]:
    """Note SIGINT and SIGTERM in the list that is yielded, and deliver the first one when the block has ended.

    The caller's handlers are restored then, whatever Ray has installed meanwhile.
    """
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        received.append(number)
        on_signal(number)

    held = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, note) for number in held}
    try:
        yield received
    except Stopped:
        received.append(signal.SIGINT)  # if none was noted, Ray's own handler took it
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the handler let it pass, but half the work is no result
