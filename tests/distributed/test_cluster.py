"""Against a real head and a second node, both on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config

from diwift_dist.distributed.isolation import private_ray_environment
from diwift_dist.synthetic import generate
from tests.distributed.support import PATIENCE, driver_command, free_port, is_loopback, sockets_of
from tests.engine_fixtures import ROOT
from tests.support import QUICK

pytestmark = [pytest.mark.engine, pytest.mark.slow]

PROGRAMS = Path(sys.executable).parent


class Cluster:
    def __init__(self, private, folder):
        self.folder, port = folder, free_port()
        self.environment = (
            os.environ | private | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
        )
        command = [sys.executable, "-m", "tests.distributed.nodes", str(port)]
        self.process = subprocess.Popen(
            command, cwd=folder, env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.address, self.dashboard = self.process.stdout.readline().strip(), f"http://127.0.0.1:{port}"
        assert self.address.startswith("127.0.0.1:")

    def run(self, command, cwd=ROOT, **variables):
        return subprocess.run(
            command, cwd=cwd, env=self.environment | variables, capture_output=True, text=True, timeout=PATIENCE
        )

    def submit(self, *arguments, **variables):
        return self.run([PROGRAMS / "diwift", "submit", "--dashboard", self.dashboard, "--", *arguments], **variables)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with private_ray_environment() as private:  # which ends the nodes
        cluster = Cluster(private, tmp_path_factory.mktemp("cluster"))
        yield cluster
    cluster.process.communicate()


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
    assert all(is_loopback(end) for _, *ends in sockets_of(cluster.process.pid) for end in ends if end)


def test_submit_returns_the_jobs_exit_status(cluster, tmp_path):
    submitted = cluster.submit("run", tmp_path / "absent.csv", "--target=label", "--out", tmp_path / "run")
    assert submitted.returncode == 2
    assert "absent.csv" in submitted.stdout


def test_submit_without_the_token_says_where_to_put_it(cluster):
    submitted = cluster.submit("--help", RAY_AUTH_TOKEN="another")
    assert submitted.returncode == 1
    assert "wants its token" in submitted.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_attaching_checks_the_workers_and_the_storage(cluster, tmp_path):
    unshared = "/proc/self/cwd/run"  # leads elsewhere on a node, which has another working directory
    runs = [(tmp_path, {"workers": 2}), (unshared, {}), (tmp_path, {"workers": 3}), (tmp_path, {"device": "cuda"})]
    for place in (tmp_path, cluster.folder):  # two files of one name and size
        (place / "table.csv").write_text(place.name[0])
    os.utime(tmp_path / "table.csv", (0, 0))
    runs = [(tmp_path, {"sees": folder / "table.csv"}) for folder in (tmp_path, Path(unshared).parent)] + runs
    lines = cluster.run(driver_command(*runs), tmp_path, RAY_ADDRESS=cluster.address).stdout.splitlines()
    assert lines[:3] == ["True", "False", "[1, 2]"]
    refusals = lines[3:]
    causes = ["needs shared storage", "each of its 3 workers, but the Ray cluster has 2", "has no GPU"]
    for refusal, cause in zip(refusals, causes, strict=True):
        assert re.match(f"EngineError: .*{cause}", refusal)


def test_on_an_autoscaling_cluster_the_limit_counts_and_a_local_folder_needs_vouching_for(cluster, tmp_path):
    launch_file = Path(cluster.environment["HOME"], "ray_bootstrap_config.yaml")  # where `ray up` puts it
    launch_file.write_text(yaml.safe_dump(prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))))
    runs = [(tmp_path, {"workers": 68, "engine.shared_folder": True}), (tmp_path, {"workers": 69}), (tmp_path, {})]
    try:
        fits, too_many, unshared = cluster.run(driver_command(*runs), RAY_ADDRESS=cluster.address).stdout.splitlines()
    finally:
        launch_file.write_text("{}")
    assert fits == "[1, 2]"
    assert "the Ray cluster has 68 at its largest" in too_many
    assert "set engine.shared_folder=true" in unshared
