"""A lock on S3: an object that its holder renews, by writes that are conditional on what it holds."""

import json
import logging
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, NoReturn
from urllib.parse import parse_qsl

from diwift_dist.errors import FolderBusyError, InputError, StorageError
from diwift_dist.storage import Location, describe_failure

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError:
    raise InputError("Writing to s3:// needs boto3, which the package's `s3` extra installs") from None

log = logging.getLogger(__name__)

RENEW_SECONDS = 5.0
_MISSED_RENEWALS = 6  # before a holder counts as dead
_CONDITION_FAILED = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}
_NO_SUCH_TAG = f'"{"0" * 32}"'


class Lease:
    """A newcomer watches the object: if it changes, the holder lives. No two machines' clocks are compared."""

    def __init__(self, folder: Location, name: str, renew_seconds: float = RENEW_SECONDS) -> None:
        bucket, _, key = (folder / name).path.partition("/")
        self._folder, self._object, self._renew_seconds = folder, {"Bucket": bucket, "Key": key}, renew_seconds
        self._client = _client(folder)
        self._tag = ""
        self._owner = uuid.uuid4().hex
        self._writing, self._released = threading.Lock(), threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "Lease":
        try:
            if not self._write(IfNoneMatch="*"):
                self._take_over()
            if self._write(IfNoneMatch="*") or self._replace(_NO_SUCH_TAG):
                self._refuse("ignores the conditions of a write")
        except (BotoCoreError, ClientError) as error:
            if isinstance(error, ClientError) and error.response["ResponseMetadata"]["HTTPStatusCode"] == 501:
                self._refuse("has no conditional writes")
            raise StorageError(f"Cannot lock {self._folder}: {describe_failure(error)}") from None
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        self._remove()

    def _refuse(self, fault: str) -> NoReturn:
        self._remove()
        raise StorageError(
            f"Cannot lock {self._folder}: its store {fault}, so two runs could write there at once. Choose another "
            "store or, if you make sure that only one run at a time does, set DIWIFT_ALLOW_UNLOCKED=1"
        ) from None

    def _remove(self) -> None:
        with suppress(BotoCoreError, ClientError):  # a lease left behind expires
            if self._tag and self._read()[0] == self._tag:
                self._client.delete_object(**self._object)

    def renew(self) -> None:
        with self._writing:
            try:
                if self._replace(self._tag):
                    return
                tag, lease = self._read()
            except (BotoCoreError, ClientError) as error:
                raise StorageError(f"Cannot renew the lock on {self._folder}: {describe_failure(error)}") from None
            if lease.get("owner") != self._owner:
                raise StorageError(f"This run lost its lock on {self._folder} to another, so it writes no result")
            self._tag = tag  # an earlier write went through, and only its answer was lost

    def _keep_renewing(self) -> None:
        while not self._released.wait(self._renew_seconds):
            with suppress(StorageError):  # the run's own call, before it publishes, reports a loss
                self.renew()

    def _take_over(self) -> None:
        tag, lease = self._read()
        holder = lease.get("holder", "")
        if tag:
            patience = _MISSED_RENEWALS * lease.get("renew_seconds", self._renew_seconds)
            log.info("Waiting up to %.0f s to see whether the run that locked %s is alive", patience, self._folder)
            deadline, seen = time.monotonic() + patience, tag
            while tag and time.monotonic() < deadline:
                time.sleep(min(1.0, patience / 20))
                tag = self._read()[0]
                if tag and tag != seen:
                    raise FolderBusyError(self._folder, holder)
        if not (self._replace(tag) if tag else self._write(IfNoneMatch="*")):
            raise FolderBusyError(self._folder)

    def _read(self) -> tuple[str, dict[str, Any]]:
        try:
            answer = self._client.get_object(**self._object)
        except self._client.exceptions.NoSuchKey:
            return "", {}
        with suppress(ValueError):
            return answer["ETag"], json.loads(answer["Body"].read())
        return answer["ETag"], {}

    def _replace(self, tag: str) -> bool:
        """Some stores, such as Ceph's, match an ETag only without its quotes."""
        return self._write(IfMatch=tag) or self._write(IfMatch=tag.strip('"'))

    def _write(self, **condition: str) -> bool:
        lease = {
            "holder": f"process {os.getpid()} on {socket.gethostname()}",
            "owner": self._owner,
            "renew_seconds": self._renew_seconds,
            "renewal": uuid.uuid4().hex,  # so that every write has a new ETag
        }
        try:
            self._tag = self._client.put_object(**self._object, Body=json.dumps(lease), **condition)["ETag"]
        except ClientError as error:
            if error.response["Error"]["Code"] in _CONDITION_FAILED:
                return False
            raise
        return True


def _client(folder: Location) -> Any:
    """A client for the server that pyarrow reads from the same URI."""
    options = dict(parse_qsl(folder.uri.partition("?")[2]))
    endpoint = options.get("endpoint_override")
    if endpoint and "://" not in endpoint:
        endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
    config = Config(connect_timeout=5, read_timeout=10, retries={"max_attempts": 2})
    return boto3.client("s3", endpoint_url=endpoint, region_name=options.get("region"), config=config)
