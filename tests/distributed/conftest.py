import signal

import pytest

from tests.distributed.support import cancel


@pytest.fixture
def sigterm_cancels():
    before = signal.signal(signal.SIGTERM, cancel)
    yield
    signal.signal(signal.SIGTERM, before)
