"""What a command shows: progress and notices on standard error, and everything else in a log file."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from diwift_dist.errors import StorageError

if TYPE_CHECKING:
    from diwift_dist.storage import Location

LOG_FILE = "logs/diwift.log"
_CONTROL_CODES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}
_package_log = logging.getLogger("diwift_dist")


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
    _package_log.handlers = [_Lines()]
    _package_log.setLevel(logging.INFO)
    _package_log.propagate = False


@contextmanager
def console_log(out: "Location") -> Iterator[None]:
    """For long work: show progress, and send what libraries and their processes print to the log file in `out`."""
    before = _package_log.handlers, _package_log.level, _package_log.propagate
    with ExitStack() as stack:
        file = stack.enter_context(_log_file(out))
        screen = stack.enter_context(_divert_output(file))
        shown = _Spinner(screen) if screen.isatty() else _Lines(screen)
        if isinstance(shown, _Spinner):
            stack.enter_context(shown.progress)
        kept = logging.StreamHandler(file)
        kept.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        show_messages()
        _package_log.handlers = [shown, kept]
        try:
            yield
        except KeyboardInterrupt:
            _package_log.info("Cancelled. The same command resumes after the last finished stage.")
            raise
        finally:
            _package_log.handlers, _, _package_log.propagate = before
            _package_log.setLevel(before[1])


@contextmanager
def _log_file(out: "Location") -> Iterator[TextIO]:
    """An object cannot be appended to, so a remote folder gets its log at the end."""
    from diwift_dist.storage import storage_errors

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(out.path if out.is_local else scratch, LOG_FILE)
        with storage_errors(f"write to {out}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("a", encoding="utf-8", errors="backslashreplace")
        try:
            yield file
        finally:
            with suppress(OSError):  # a full disk has been reported by now
                file.close()
            if not out.is_local:
                with suppress(StorageError):
                    (out / LOG_FILE).write_bytes(path.read_bytes())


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
