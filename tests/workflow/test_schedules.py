import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import ArtifactFilter, DeploymentFilter
from prefect.deployments.runner import DeploymentApplyError
from prefect.flows import load_flow_from_entrypoint

from benchmarks.servers import eventually
from diwift_dist.errors import InputError
from diwift_dist.runs.lock import hold
from diwift_dist.storage import Location
from diwift_dist.workflow.schedules import Gates
from diwift_dist.workflow.serve import read_deployments
from tests.flow_support import customers, diwift, read_json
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


def test_both_forms_of_a_concurrency_limit_are_served(project):
    def served(limit):
        entry = {"name": "a", "entrypoint": "flows/score.py:score", "concurrency_limit": limit}
        (project / "prefect.yaml").write_text(yaml.safe_dump({"deployments": [entry]}))
        return read_deployments(project / "prefect.yaml")[0]

    assert (served(2).concurrency_limit, served({"limit": None}).concurrency_limit) == (2, None)
    deployment = served({"limit": 1, "collision_strategy": "CANCEL_NEW", "grace_period_seconds": 120})
    assert (deployment.concurrency_limit, deployment.concurrency_options.collision_strategy) == (1, "CANCEL_NEW")
    with pytest.raises(InputError, match="has no strategy"):
        served({"limit": 1, "strategy": "CANCEL_NEW"})


def test_every_kind_of_schedule_is_served(project):
    def served(**keys):
        entry = {"name": "a", "entrypoint": "flows/score.py:score", **keys}
        (project / "prefect.yaml").write_text(yaml.safe_dump({"deployments": [entry]}))
        return read_deployments(project / "prefect.yaml")[0].schedules

    hourly, daily, rule, cron = served(
        schedules=[
            {"interval": 3600, "anchor_date": "2027-01-01T00:30:00Z", "slug": "hourly", "parameters": {"keep": []}},
            {"interval": "P1D", "timezone": "Europe/Oslo", "active": False},
            {"rrule": "FREQ=WEEKLY;BYDAY=MO"},
            {"cron": "0 2 * * *", "day_or": False},
        ]
    )
    assert (hourly.schedule.interval.seconds, hourly.schedule.anchor_date.minute, hourly.slug) == (3600, 30, "hourly")
    assert (daily.schedule.interval.days, daily.active) == (1, False)
    assert ("BYDAY=MO" in rule.schedule.rrule, cron.schedule.day_or) == (True, False)
    assert served(schedule={"interval": 60})[0].schedule.interval.seconds == 60
    for wrong in ({"timezone": "UTC"}, {"interval": 60, "cron": "* * * * *"}, {"rrule": "often"}, "daily"):
        with pytest.raises(InputError, match="cannot be served"):
            served(schedules=[wrong])


def test_the_flow_hands_on_every_limit_of_the_gates_and_its_settings(project, monkeypatch):
    """Limits arrive by their own parameter or, as a new one may, through `gates`."""
    monkeypatch.setattr("diwift_dist.workflow.schedules.scheduled_retrain", lambda *arguments: arguments)
    retrain = load_flow_from_entrypoint("flows/retrain.py:retrain")
    changed = {"unchecked_columns": ["x9"], "require_approval": True}
    limits = {name: changed.get(name, 0.001 * place) for place, name in enumerate(Gates.model_fields, 1)}
    flat = {name: value for name, value in limits.items() if name in retrain.parameters.properties}
    assert retrain.fn("table.csv", "label", "home", **flat)[2] == Gates(**flat)
    assert retrain.fn("table.csv", "label", "home", min_auc=0.9, gates=limits)[2] == Gates(**limits)

    asked = {"special_values": {"x9": [-9]}, "random_split": True, "positive": "0", "confirmed_directions": ["x9"]}
    settings = retrain.fn("table.csv", "label", "home", **asked)[0]
    assert (settings.data.special_values, settings.data.random_split) == ({"x9": (-9,)}, True)
    assert (settings.decision.positive, settings.selection.confirmed_directions) == ("0", ("x9",))


def test_a_served_schedule_fires_a_retraining_whose_model_then_scores(project, prefect_client, prefect_environment):
    tree = yaml.safe_load((project / "prefect.yaml").read_text())
    nightly = tree["deployments"][0]
    nightly["schedules"] = [{"interval": 5}]
    del nightly["paused"]  # as in a copy of the first release's file
    nightly["parameters"]["config"] = "quick.yaml"
    nightly["parameters"] |= {"special_values": {"x9": [-9]}, "random_split": True, "positive": "0"}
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
    prefect_client.create_work_pool(WorkPoolCreate(name="diwift", type="process"), overwrite=True)
    deploy = [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"]
    subprocess.run(deploy, env=prefect_environment, check=True, capture_output=True)
    deployed = prefect_client.read_deployment(fired.deployment_id)
    assert (deployed.work_pool_name, deployed.paused, deployed.schedules[0].active) == ("diwift", False, True)
    assert deployed.parameter_openapi_schema["properties"]["min_auc"]["default"] == Gates().min_auc
    assert f"flow run {fired.name} of nightly" in diwift("history", "runs/production")[0]
    assert artifacts_of(prefect_client, fired.id).keys() == {"diwift-metrics", "diwift-verdict"}
    current = read_json(project / "runs/production/current.json")["run"]
    assert current in fired.state.message
    kept = read_json(project / "runs/production/runs" / current / "config.json")["settings"]
    assert (kept["data"]["special_values"], kept["decision"]["positive"]) == ({"x9": [-9]}, "0")

    retrain, score = (load_flow_from_entrypoint(f"flows/{name}.py:{name}") for name in ("retrain", "score"))
    assert retrain(**nightly["parameters"], return_state=True).name == "Skipped"
    with hold(Location.of("runs/production/runs")):
        assert "Another run" in retrain(**nightly["parameters"], max_columns=2, return_state=True).message
    scored = score("data/applications.parquet", "runs/production", ["id"], allow_changed=["x9"], return_state=True)
    assert scored.name == "Drifted"
    assert "| x9 | input" in artifacts_of(prefect_client, scored.state_details.flow_run_id)["diwift-drift"]


def test_each_scheduled_run_queries_anew_and_prefect_keeps_no_password(project, prefect_client, postgres):
    retrain, score = (load_flow_from_entrypoint(f"flows/{name}.py:{name}") for name in ("retrain", "score"))
    given = {"table": postgres.uri, "query": "SELECT * FROM customers ORDER BY id", "home": "home"}
    postgres.load("customers", pq.read_table("data/customers.parquet"))
    states = [retrain(**given, target="label", id_column="id", config="quick.yaml", return_state=True)]
    states += [score(**given, reasons=False, return_state=True) for _ in range(2)]
    postgres.run("DELETE FROM customers WHERE id LIKE '%0'")
    states.append(score(**given, reasons=False, return_state=True))
    assert [state.name for state in states] == ["Promoted", "Scored", "Skipped", "Scored"]
    for state in states:
        assert prefect_client.read_flow_run(state.state_details.flow_run_id).parameters["table"] == postgres.address
    assert [path for path in project.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []

    entry = {"name": "secret", "entrypoint": "flows/score.py:score", "parameters": given}
    (project / "prefect.yaml").write_text(yaml.safe_dump({"deployments": [entry]}))
    with pytest.raises(InputError, match="set PGPASSWORD"):
        read_deployments(project / "prefect.yaml")
    with pytest.raises(DeploymentApplyError, match="Validation failed"):
        score.to_deployment("secret", parameters=given).apply()
