"""What a command shows: progress and notices on standard error, and everything else in a log file."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from diwift_dist.logs import log_file, package_logger, progress_logger, redirect_logger

if TYPE_CHECKING:
    from diwift_dist.storage import Location

LOG_FILE = "logs/diwift.log"
FIRST_SIGN_SECONDS, LONGEST_SILENCE_SECONDS = 15.0, 300.0
_CONTROL_CODES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    """Text from a user's table must not drive the terminal."""
    return text.translate(_CONTROL_CODES)


class _Lines(logging.Handler):
    """One plain line for each message."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed pipe must not end a long run
            print(_line(record), file=sys.stderr, flush=True)


class _Progress(logging.Handler):
    """Notices, one to a line, and the current activity. Progress lines are listed only if `verbose`."""

    def __init__(self, stream: TextIO, verbose: bool) -> None:
        super().__init__(logging.INFO)
        self.stream, self.activity, self._verbose = stream, "Starting", verbose

    def emit(self, record: logging.LogRecord) -> None:
        is_progress = record.name == progress_logger.name
        if is_progress:
            self.activity = printable(getattr(record, "activity", record.getMessage()))
        if self._verbose or not is_progress:
            self.write(_line(record))

    def write(self, line: str) -> None:
        with suppress(OSError):  # a closed pipe must not end a long run
            print(line, file=self.stream, flush=True)

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Print the activity and the time so far now and then, each wait twice the last, so that a log stays short."""
        start, ended = time.monotonic(), threading.Event()

        def show_life() -> None:
            wait = FIRST_SIGN_SECONDS
            while not ended.wait(wait):
                self.write(f"{self.activity} ({timedelta(seconds=round(time.monotonic() - start))} so far)")
                wait = min(2 * wait, LONGEST_SILENCE_SECONDS)

        thread = threading.Thread(target=show_life, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


class _LiveProgress(_Progress):
    """For a terminal: the lines stand above a spinner, the activity and a clock, which vanish at the end."""

    def __init__(self, stream: TextIO, verbose: bool) -> None:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        super().__init__(stream, verbose)
        self._live = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._live.add_task(self.activity, total=None)

    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)
        self._live.update(self._task, description=self.activity)

    def write(self, line: str) -> None:
        self._live.console.print(line)

    @contextmanager
    def shown(self) -> Iterator[None]:
        with self._live:
            yield


def _line(record: logging.LogRecord) -> str:
    return ("warning: " if record.levelno >= logging.WARNING else "") + printable(record.getMessage())


def show_messages() -> None:
    """Send the package's progress and notices to standard error."""
    package_logger.handlers = [_Lines(logging.INFO)]
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False


@contextmanager
def console_log(out: "Location | None", verbose: bool = False) -> Iterator[None]:
    """For long work: show progress, and send what libraries and their processes print to the log file in `out`.

    Work that has no folder gives None, and that output is dropped.
    """
    with ExitStack() as stack:
        if out:
            file = stack.enter_context(log_file(out / LOG_FILE))
        else:
            file = stack.enter_context(Path(os.devnull).open("w", errors="replace"))
        screen = stack.enter_context(_divert_output(file))
        progress = (_LiveProgress if screen.isatty() else _Progress)(screen, verbose)
        stack.enter_context(progress.shown())
        kept = logging.StreamHandler(file)
        kept.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        stack.enter_context(redirect_logger(package_logger, [progress, kept], logging.INFO))
        try:
            yield
        except KeyboardInterrupt:
            if out:
                package_logger.info("Cancelled. The same command resumes after the last finished stage.")
            raise


@contextmanager
def _divert_output(file: TextIO) -> Iterator[TextIO]:
    """Point descriptors 1 and 2 at the file, since native code and child processes bypass Python's streams."""
    _flush()
    stdout, stderr = os.dup(1), os.dup(2)
    os.dup2(file.fileno(), 1)
    os.dup2(file.fileno(), 2)
    try:
        encoding = sys.stderr.encoding
        if sys.stderr is sys.__stderr__:
            yield os.fdopen(stderr, "w", encoding=encoding, errors="backslashreplace", closefd=False)
        else:
            yield sys.stderr
    finally:
        _flush()
        for saved, descriptor in ((stdout, 1), (stderr, 2)):
            os.dup2(saved, descriptor)
            os.close(saved)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
