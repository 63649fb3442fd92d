"""A real S3 server on loopback. Clients get dummy keys and its address, so they look for nothing else."""

import os
import uuid

import pytest

from diwift_dist.distributed.offline import environment
from diwift_dist.storage import Location

REGION = "us-east-1"
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}


@pytest.fixture(scope="session")
def s3_address():
    with environment(CREDENTIALS):
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield "{}:{}".format(*server.get_host_and_port())
        server.stop()


@pytest.fixture
def bucket(s3_address):
    import boto3

    name = uuid.uuid4().hex
    boto3.client("s3", endpoint_url=f"http://{s3_address}", region_name=REGION).create_bucket(Bucket=name)
    return Location.of(f"s3://{name}?endpoint_override={s3_address}&scheme=http&region={REGION}")
