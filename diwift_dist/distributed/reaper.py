"""A small program that outlives the driver to clear up after it: python reaper.py PRIVATE_HOME.

When a driver is killed, Ray's agents and half-started workers linger for minutes, waiting for a head that is gone.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def _started_with(home: str) -> list[psutil.Process]:
    return [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("HOME") == home]


def reap(home: str) -> None:
    """End every process that was started with this private home, which only ours can have been, and remove it."""
    for _ in range(3):  # one may have been starting another
        for process in _started_with(home):
            with suppress(psutil.Error):
                process.kill()
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read(1)  # returns when the driver says so, or dies
    reap(sys.argv[1])
