"""Against a real head and a second node, both on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from diwift_dist.distributed.offline import private_ray_environment
from diwift_dist.synthetic import generate
from tests.distributed.support import driver_command, free_port, is_loopback, sockets_of, wait_until
from tests.engine_fixtures import ROOT
from tests.support import QUICK

PROGRAMS = Path(sys.executable).parent


class Cluster:
    def __init__(self, private, folder):
        self.folder, self.nodes, self.environment = folder, [], os.environ | private
        self.environment["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
        port, dashboard_port = free_port(), free_port()
        self.address, self.dashboard = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard_port}"
        self.start(
            "--head", f"--port={port}", f"--dashboard-port={dashboard_port}", f"--ray-client-server-port={free_port()}"
        )
        self.start(f"--address={self.address}")

    def start(self, *options):
        log = self.folder / f"node-{len(self.nodes)}.log"
        sizes = ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=100000000"]
        ports = ["--min-worker-port=0", "--max-worker-port=0", f"--dashboard-agent-listen-port={free_port()}"]
        command = [PROGRAMS / "ray", "start", "--block", *options, *sizes, *ports]
        with log.open("w") as file:
            node = subprocess.Popen(
                command, cwd=self.folder, env=self.environment | {"PYTHONUNBUFFERED": "1"}, stdout=file, stderr=file
            )
        self.nodes.append(node)
        wait_until(lambda: node.poll() is not None or "--block" in log.read_text())
        assert node.poll() is None, log.read_text()

    def run(self, command, **variables):
        return subprocess.run(
            command, cwd=ROOT, env=self.environment | variables, capture_output=True, text=True, timeout=300
        )

    def submit(self, *arguments, **variables):
        return self.run([PROGRAMS / "diwift", "submit", "--dashboard", self.dashboard, "--", *arguments], **variables)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with private_ray_environment() as private:  # which ends the nodes
        cluster = Cluster(private, tmp_path_factory.mktemp("cluster"))
        yield cluster
    for node in cluster.nodes:
        node.wait()


@pytest.mark.engine
@pytest.mark.slow
def test_submit_runs_the_job_on_the_cluster_and_streams_its_log(cluster, tmp_path):
    out = tmp_path / "it's $(touch injected); `a` run"
    generate("syn1", rows=600).table.to_csv(tmp_path / "table.csv", index=False)
    settings = [f"--set={key}={value}" for key, value in QUICK.items()]
    run = ["run", tmp_path / "table.csv", "--target=label", "--split-column=split", "--engine=local", "--out", out]
    submitted = cluster.submit(*run, *settings, RAY_ADDRESS=f"127.0.0.1:{free_port()}")
    assert submitted.returncode == 0, submitted.stdout + submitted.stderr
    assert "AUC" in submitted.stdout
    assert (out / "metrics.json").exists()
    assert not (cluster.folder / "injected").exists()
    assert all(is_loopback(end) for node in cluster.nodes for _, *ends in sockets_of(node.pid) for end in ends if end)


@pytest.mark.engine
@pytest.mark.slow
def test_submit_returns_the_jobs_exit_status(cluster, tmp_path):
    submitted = cluster.submit("run", tmp_path / "absent.csv", "--target=label", "--out", tmp_path / "run")
    assert submitted.returncode == 2
    assert "absent.csv" in submitted.stdout


@pytest.mark.engine
@pytest.mark.slow
def test_submit_without_the_token_says_where_to_put_it(cluster):
    submitted = cluster.submit("--help", RAY_AUTH_TOKEN="another")
    assert submitted.returncode == 1
    assert "wants its token" in submitted.stderr


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_attaching_checks_the_workers_and_the_storage(cluster, tmp_path):
    # This path leads to the same folder in the driver, but elsewhere on a node, which has another working directory.
    unshared = f"/proc/self/cwd/{os.path.relpath(tmp_path, ROOT)}"
    runs = [(tmp_path, {"workers": 2}), (unshared, {}), (tmp_path, {"workers": 3}), (tmp_path, {"device": "cuda"})]
    shared, *refusals = cluster.run(driver_command(*runs), RAY_ADDRESS=cluster.address).stdout.splitlines()
    assert shared == "[1, 2]"
    causes = ["needs shared storage", "3 workers need 3 CPUs, but the Ray cluster has 2", "has no GPU"]
    for refusal, cause in zip(refusals, causes, strict=True):
        assert re.match(f"EngineError: .*{cause}", refusal)
