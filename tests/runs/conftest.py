import pytest

from benchmarks.servers import s3_server


@pytest.fixture(scope="session")
def new_bucket():
    with s3_server() as make:
        yield make


@pytest.fixture
def bucket(new_bucket):
    return new_bucket()
