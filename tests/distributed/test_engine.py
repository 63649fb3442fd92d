import signal
import subprocess

import psutil
import pytest

from diwift_dist.config import Settings
from diwift_dist.distributed.engine import ray_engine
from diwift_dist.errors import EngineError
from diwift_dist.storage import Location
from tests.distributed.support import (
    PATIENCE,
    driver_command,
    free_port,
    is_loopback,
    is_running,
    sockets_of,
    wait_until,
)
from tests.engine_fixtures import ROOT

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_an_embedded_run_is_quiet_stays_on_loopback_and_leaves_no_process(tmp_path, ending):
    command = driver_command((tmp_path, {"engine.cpus": 1, "stay": True}))
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as driver:
        try:
            assert driver.stdout.readline() == "[1, 2]\n"
            family, sockets = psutil.Process(driver.pid).children(recursive=True), sockets_of(driver.pid)
            private_home = next(each for each in family if each.name() == "raylet").environ()["HOME"]
            driver.send_signal(ending)
            rest = driver.communicate(timeout=PATIENCE)[0]
        finally:
            driver.kill()
    wait_until(lambda: not any(map(is_running, family)))
    assert len(family) >= 6
    assert all(is_loopback(end) for _, *ends in sockets for end in ends if end)
    assert not Location.of(private_home).exists()
    assert rest == ("Cancelled: \n" if ending == signal.SIGTERM else "")  # the caller's own handler ran


def test_a_bad_address_is_named(tmp_path):
    closed = f"127.0.0.1:{free_port()}"
    runs = [(tmp_path, {"engine.address": address}) for address in (closed, f"ray://{closed}", "127.0.0.1")]
    lines = subprocess.run(
        driver_command(*runs), cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE
    ).stdout.splitlines()
    assert lines[0] == f"EngineError: No Ray cluster answers at {closed}: Connection refused"
    assert [line.partition(":")[0] for line in lines[1:]] == ["InputError", "InputError"]
    assert "diwift submit" in lines[1]


def test_a_run_that_cannot_fit_is_refused_at_the_start(ray_executor, tmp_path):
    settings = Settings().updated({"workers": 3})
    with pytest.raises(EngineError, match="each of its 3 workers"), ray_engine(settings, Location.of(tmp_path)):
        pass
    assert ray_executor.map(abs, [-1, -2]) == [1, 2]  # a connection that was already open stays open
