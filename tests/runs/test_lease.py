import pytest
from botocore.exceptions import ClientError

from diwift_dist.errors import FolderBusyError, StorageError
from diwift_dist.runs import lease as leasing
from diwift_dist.runs.lease import Lease
from diwift_dist.runs.lock import hold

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


@pytest.fixture
def store_that(monkeypatch):
    """Makes the server pass for another store: `change` alters or refuses the parameters of each write."""
    usual = leasing._client

    def alter(change):
        def client(folder):
            made = usual(folder)
            made.meta.events.register("before-parameter-build.s3.PutObject", lambda params, **_: change(params))
            return made

        monkeypatch.setattr(leasing, "_client", client)

    return alter


def refusal(code, status):
    return ClientError({"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}, "PutObject")


@pytest.mark.parametrize("ignored", [True, False])
@pytest.mark.parametrize("condition", ["IfMatch", "IfNoneMatch"])
def test_a_store_that_cannot_hold_a_lease_is_refused_with_the_remedy(
    bucket, store_that, monkeypatch, condition, ignored
):
    def change(parameters):
        if parameters.pop(condition, None) and not ignored:
            raise refusal("NotImplemented", 501)

    store_that(change)
    cause = "ignores the conditions" if ignored else "has no conditional writes"
    with pytest.raises(StorageError, match=f"{cause}.*DIWIFT_ALLOW_UNLOCKED=1"), hold(bucket / "run"):
        pass
    assert not (bucket / "run").file_sizes()
    monkeypatch.setenv("DIWIFT_ALLOW_UNLOCKED", "1")
    with hold(bucket / "run") as confirm:
        confirm()


def test_a_store_that_matches_only_unquoted_tags_renews_and_takes_over(bucket, store_that):
    def change(parameters):
        if parameters.get("IfMatch", "").startswith('"'):
            raise refusal("PreconditionFailed", 412)

    store_that(change)
    dead = stalled(bucket / "run")
    with Lease(bucket / "run", "lock") as successor:
        before = (bucket / "run/lock").read_bytes()
        successor.renew()
        assert (bucket / "run/lock").read_bytes() != before
        with pytest.raises(StorageError, match="lost its lock"):
            dead.renew()
