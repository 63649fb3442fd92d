import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prefect.client.schemas.filters import ArtifactFilter, DeploymentFilter
from prefect.flows import load_flow_from_entrypoint

from benchmarks.servers import eventually
from diwift_dist.runs.lock import hold
from diwift_dist.storage import Location
from diwift_dist.workflow.serve import read_deployments
from tests.flow_support import customers, read_json
from tests.support import QUICK

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A team's copy of flows/ and prefect.yaml, with the tables that it names."""
    shutil.copytree(ROOT / "flows", tmp_path / "flows")
    shutil.copy(ROOT / "prefect.yaml", tmp_path)
    (tmp_path / "data").mkdir()
    customers().drop(columns="day").to_parquet(tmp_path / "data/customers.parquet")
    customers(seed=1).eval("x9 = x9 + 2").to_parquet(tmp_path / "data/applications.parquet")
    (tmp_path / "quick.yaml").write_text(yaml.safe_dump(QUICK | {"engine.kind": "local"}))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def artifacts_of(client, run_id):
    found = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run_id]}))
    return {artifact.key: artifact.data for artifact in found}


def test_the_shipped_deployments_have_schedules_and_valid_parameters(project):
    deployments = read_deployments(project / "prefect.yaml")
    assert [deployment.name for deployment in deployments] == ["nightly", "full", "hourly"]
    for deployment in deployments:
        assert deployment.schedules[0].schedule.cron
        assert load_flow_from_entrypoint(deployment.entrypoint).validate_parameters(deployment.parameters)


def test_a_served_schedule_fires_a_retraining_whose_model_then_scores(project, prefect_client, prefect_environment):
    tree = yaml.safe_load((project / "prefect.yaml").read_text())
    nightly = tree["deployments"][0]
    nightly["schedules"] = [{"cron": "* * * * * */5"}]  # a sixth field is the seconds
    nightly["parameters"]["config"] = "quick.yaml"
    (project / "prefect.yaml").write_text(yaml.safe_dump(tree | {"deployments": [nightly]}))

    def finished():
        assert server.poll() is None, (project / "serve.log").read_text()
        runs = prefect_client.read_flow_runs(deployment_filter=DeploymentFilter(name={"any_": ["nightly"]}))
        return [run for run in runs if run.state.is_final()]

    with (project / "serve.log").open("w") as log:
        command = [sys.executable, "-m", "diwift_dist", "serve", "--limit", "1"]
        server = subprocess.Popen(command, env=prefect_environment, stdout=log, stderr=log)
    try:
        fired = min(eventually(finished), key=lambda run: run.start_time)
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait(120)
    assert (fired.auto_scheduled, fired.state.name) == (True, "Promoted"), (project / "serve.log").read_text()
    assert artifacts_of(prefect_client, fired.id).keys() == {"diwift-metrics", "diwift-verdict"}
    assert read_json(project / "runs/production/current.json")["run"] in fired.state.message

    retrain, score = (load_flow_from_entrypoint(f"flows/{name}.py:{name}") for name in ("retrain", "score"))
    assert retrain(**nightly["parameters"], return_state=True).name == "Skipped"
    with hold(Location.of("runs/production/runs")):
        assert "Another run" in retrain(**nightly["parameters"], max_columns=2, return_state=True).message
    scored = score("data/applications.parquet", "runs/production", ["id"], return_state=True)
    assert scored.name == "Drifted"
    assert "| x9 | input" in artifacts_of(prefect_client, scored.state_details.flow_run_id)["diwift-drift"]
