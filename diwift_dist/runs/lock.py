"""One writer for each folder: a file lock, or on S3 a lease that its holder renews. A dead holder blocks nobody."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from diwift_dist.errors import FolderBusyError
from diwift_dist.storage import Location

log = logging.getLogger(__name__)

LOCK_FILE = ".diwift.lock"


@contextmanager
def hold(folder: Location) -> Iterator[Callable[[], None]]:
    """Hold a folder. Yields a check to call before a write that matters, which raises if the hold was lost."""
    if folder.is_local:
        folder.make_folder()
        lock = FileLock((folder / LOCK_FILE).path, blocking=False)  # the kernel drops it when its process dies
        try:
            lock.acquire()
        except Timeout:
            raise FolderBusyError(folder) from None
        try:
            yield lambda: None
        finally:
            lock.release()
    elif folder.uri.startswith("s3://") and os.environ.get("DIWIFT_ALLOW_UNLOCKED") != "1":
        from diwift_dist.runs.lease import Lease  # which needs the `s3` extra

        with Lease(folder, LOCK_FILE) as lease:
            yield lease.renew
    else:
        log.warning("%s cannot be locked, so make sure that no other run writes to it", folder)
        yield lambda: None
