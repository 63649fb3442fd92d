import pytest

from diwift_dist.errors import FolderBusyError, StorageError
from diwift_dist.runs.lock import Lease

pytestmark = pytest.mark.engine


def stalled(folder):
    """A holder that has stopped renewing, as one that was killed or suspended has."""
    lease = Lease(folder, "lock", renew_seconds=0.05).__enter__()
    lease._released.set()
    lease._renewer.join()
    return lease


def test_a_live_holder_keeps_out_a_second_run_until_it_ends(bucket):
    with Lease(bucket / "run", "lock", renew_seconds=0.5), pytest.raises(FolderBusyError, match="process"):
        Lease(bucket / "run", "lock").__enter__()
    assert not (bucket / "run/lock").exists()


def test_a_dead_holder_blocks_nobody_and_cannot_publish_if_it_wakes(bucket):
    dead = stalled(bucket / "run")
    with Lease(bucket / "run", "lock") as successor:
        with pytest.raises(StorageError, match="lost its lock"):
            dead.renew()
        dead.__exit__()
        successor.renew()
        assert (bucket / "run/lock").exists()
