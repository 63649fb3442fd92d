"""The resident memory of a driver and the processes below it."""

import platform
from contextlib import suppress

import psutil
from joblib import cpu_count

SAMPLE_SECONDS = 0.25


def megabytes(driver: psutil.Process) -> tuple[float, float]:
    """Of the driver, and of the largest process."""
    sizes = [_resident(driver)]
    with suppress(psutil.Error):
        sizes += map(_resident, driver.children(recursive=True))
    return sizes[0], max(sizes)


def _resident(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return process.memory_info().rss / 1e6
    return 0.0


def machine() -> str:
    return f"{cpu_count()} cores, {platform.machine()}"
