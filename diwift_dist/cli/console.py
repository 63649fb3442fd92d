"""What a command shows: progress and notices on standard error, and everything else in a log file."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from diwift_dist.logs import log_file, package_logger, redirect_logger

if TYPE_CHECKING:
    from diwift_dist.storage import Location

LOG_FILE = "logs/diwift.log"
_CONTROL_CODES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    """Text from a user's table must not drive the terminal."""
    return text.translate(_CONTROL_CODES)


class _Lines(logging.Handler):
    """One plain line for each message."""

    def __init__(self, stream: TextIO | None = None) -> None:
        super().__init__(logging.INFO)
        self._stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed pipe must not end a long run
            print(_line(record), file=self._stream or sys.stderr, flush=True)


class _Spinner(logging.Handler):
    """The same lines, above a spinner and a clock for the stage that is running."""

    def __init__(self, stream: TextIO) -> None:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        super().__init__(logging.INFO)
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        console = Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.progress = Progress(
            *columns,
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self.progress.add_task("starting", total=None)

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "stage_started") or hasattr(record, "stage_ended"):
            self.progress.reset(self._task, description=getattr(record, "stage_started", "working"))
        if not hasattr(record, "stage_started"):
            self.progress.console.print(_line(record))


def _line(record: logging.LogRecord) -> str:
    return ("warning: " if record.levelno >= logging.WARNING else "") + printable(record.getMessage())


def show_messages() -> None:
    """Send the package's progress and notices to standard error."""
    package_logger.handlers = [_Lines()]
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False


@contextmanager
def console_log(out: "Location | None") -> Iterator[None]:
    """For long work: show progress, and send what libraries and their processes print to the log file in `out`.

    Work that has no folder gives None, and that output is dropped.
    """
    with ExitStack() as stack:
        if out:
            file = stack.enter_context(log_file(out / LOG_FILE))
        else:
            file = stack.enter_context(Path(os.devnull).open("w", errors="replace"))
        screen = stack.enter_context(_divert_output(file))
        shown = _Spinner(screen) if screen.isatty() else _Lines(screen)
        if isinstance(shown, _Spinner):
            stack.enter_context(shown.progress)
        kept = logging.StreamHandler(file)
        kept.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        stack.enter_context(redirect_logger(package_logger, [shown, kept], logging.INFO))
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
