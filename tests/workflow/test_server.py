import os
import subprocess
import sys

import httpx
import psutil
import pytest
from prefect.settings import temporary_settings

from benchmarks.servers import eventually
from diwift_dist.errors import EngineError
from diwift_dist.workflow.server import check_reachable

DRIVER = """
from diwift_dist.workflow.server import configured_url, prefect_server
from prefect import flow

with prefect_server() as wait:
    wait()
    print(flow(lambda: "ran", name="probe")(), configured_url(), flush=True)
    input()
"""


@pytest.mark.engine
@pytest.mark.slow
def test_the_embedded_server_is_private_and_dies_with_a_killed_driver(tmp_path):
    (tmp_path / "scratch").mkdir()
    variables = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(("PREFECT", "NO_PROXY"))
    }
    variables |= {"PREFECT_HOME": str(tmp_path / "users"), "TMPDIR": str(tmp_path / "scratch")}
    with subprocess.Popen(
        [sys.executable, "-c", DRIVER], env=variables, cwd=tmp_path, stdin=-1, stdout=-1, text=True
    ) as driver:
        try:
            answer, url = driver.stdout.readline().split()
            (server,) = psutil.Process(driver.pid).children(recursive=True)
            assert answer == "ran"
            ends = [end.ip for link in server.net_connections() for end in (link.laddr, link.raddr) if end]
            assert set(ends) == {"127.0.0.1"}
            assert server.environ()["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"
            assert httpx.post(f"{url}/flow_runs/filter", trust_env=False).status_code == 401
            with temporary_settings({"api.url": url}), pytest.raises(EngineError, match="PREFECT_API_AUTH_STRING"):
                check_reachable()
        finally:
            driver.kill()
    eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    assert not list(tmp_path.rglob("prefect.db"))
