"""A `diwift` command as its own process, watched from outside together with every process that it starts."""

import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.servers import eventually


class Driver:
    def __init__(
        self, arguments: Sequence[object], variables: Mapping[str, str], folder: Path, module: str = "diwift_dist"
    ) -> None:
        self.lines: list[str] = []
        self.peak_bytes = 0  # proportional set size, summed over the processes
        self._descendants: set[psutil.Process] = set()
        self._start = time.perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            env=variables,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,  # a group of its own, to be signalled as a terminal would
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def reach(self, text: str, unless: str = "Traceback") -> None:
        """Return as soon as the command has printed this."""
        while not any(text in line for line in self.lines):
            failed = not self._reader.is_alive() or any(unless in line for line in self.lines)
            assert not failed, f"failed before {text!r}:\n{''.join(self.lines)}"
            time.sleep(0.02)

    def finish(self) -> int:
        status = self.process.wait(3600)
        self.seconds = time.perf_counter() - self._start
        self._reader.join(5)
        return status

    def computed(self) -> list[str]:
        return [line.partition(":")[0] for line in self.lines if line.endswith(": started\n")]

    def living(self) -> list[psutil.Process]:
        found = []
        for process in list(self._descendants):
            with suppress(psutil.Error):
                found += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
        return found

    def left_behind(self, patience: float) -> list[str]:
        """The names of its processes that still run after a while. They are then ended."""
        with suppress(AssertionError):
            eventually(lambda: not self.living(), patience)
        names = []
        for process in self.living():
            with suppress(psutil.Error):
                names.append(process.name())
                process.kill()
        return names

    def _read(self) -> None:
        assert self.process.stdout is not None
        for line in self.process.stdout:
            self.lines.append(line)

    def _watch(self) -> None:
        while self.process.returncode is None:
            with suppress(psutil.Error):
                root = psutil.Process(self.process.pid)
                self._descendants.update(children := root.children(recursive=True))
                self.peak_bytes = max(self.peak_bytes, sum(each.memory_full_info().pss for each in (root, *children)))
            time.sleep(1)
