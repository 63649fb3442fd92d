import signal

import pytest

from diwift_dist.distributed.signals import Stopped, deferred_signals
from tests.distributed.support import Cancelled, cancel


def test_the_callers_handler_runs_only_when_the_block_has_ended(sigterm_cancels):
    def work():
        with deferred_signals() as received:
            signal.raise_signal(signal.SIGTERM)
            seen.extend(received)

    seen = []
    with pytest.raises(Cancelled):
        work()
    assert seen == [signal.SIGTERM]


def test_ctrl_c_that_ray_took_for_itself_reaches_the_callers_handler_which_is_back_in_place():
    def work():
        with deferred_signals():
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # as `fit` leaves its own
            raise Stopped

    before = signal.signal(signal.SIGINT, cancel)
    with pytest.raises(Cancelled):
        work()
    assert signal.signal(signal.SIGINT, before) is cancel
