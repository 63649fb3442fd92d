import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from diwift_dist.cli.run import submit
from diwift_dist.errors import EngineError, InputError
from tests.distributed.support import free_port


def test_a_dashboard_that_does_not_answer_is_named():
    closed = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(EngineError, match=f"No Ray dashboard answers at {closed}"):
        submit(["run"], closed)


@pytest.mark.slow
def test_a_dashboard_with_authentication_off_is_not_said_to_want_a_token():
    class Open(BaseHTTPRequestHandler):
        """As Ray's dashboard does with authentication off, it refuses a request that carries a token."""

        def do_GET(self):
            self.send_response(401 if "Authorization" in self.headers else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Open) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ["-m", "diwift_dist", "submit", "--dashboard", f"http://127.0.0.1:{server.server_port}", "--", "run"]
        variables = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64, "no_proxy": "127.0.0.1"}
        ended = subprocess.run([sys.executable, *command], env=variables, capture_output=True, text=True)
        server.shutdown()
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "set RAY_AUTH_MODE=disabled" in ended.stderr


def test_a_dashboard_must_be_a_web_address():
    with pytest.raises(InputError, match="must be an http"):
        submit(["run"], f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize("out", [["--out", "runs/a"], ["--out=runs/a"]])
def test_a_run_folder_inside_the_uploaded_copy_is_refused(tmp_path, out):
    with pytest.raises(InputError, match="runs/a would lie in the uploaded copy"):
        submit(["run", "table.csv", *out], f"http://127.0.0.1:{free_port()}", working_dir=tmp_path)
