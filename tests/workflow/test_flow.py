import os
import signal
import socket
from pathlib import Path

import pandas as pd
import pytest
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.flows import load_flow_from_entrypoint
from prefect.settings import temporary_settings
from prefect.states import Cancelling

from benchmarks.servers import eventually
from diwift_dist import load
from diwift_dist.cli.demo_table import describe_workflow
from diwift_dist.cli.run import execute
from diwift_dist.config import Settings
from diwift_dist.errors import EngineError, InputError
from diwift_dist.logs import progress_logger
from diwift_dist.model.format import load_model
from diwift_dist.storage import Location
from tests.fit.test_profit import COSTS, PROFIT, loans
from tests.flow_support import QUICK_FLAGS, customers, diwift, model_bytes, read_json

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.fixture
def table(tmp_path):
    frame = customers().drop(columns=["id", "day"]).rename(columns={"x7": "[x7](http://a.example)|<b>"})
    frame = frame.assign(customer_id=frame.index // 3, x9=frame["x9"].mask(frame.index % 10 == 0, -9))
    frame.to_parquet(tmp_path / "table.parquet")
    return tmp_path / "table.parquet"


@pytest.fixture
def settings(quick_settings, table):
    return quick_settings.updated({"data.tables": [str(table)], "data.target": "label"})


@pytest.fixture
def when_pretraining():
    """Registers something to do, inside the task, as the pretraining stage starts."""
    actions = []

    def act(record):
        if record.getMessage() == "pretrain: started":
            actions.pop()()
        return True

    progress_logger.addFilter(act)
    yield actions.append
    progress_logger.removeFilter(act)


def last_run(client):
    """Of those that have started. Runs that another test's schedule has queued would be sorted before them."""
    started = FlowRunFilter(start_time={"is_null_": False})
    return client.read_flow_runs(flow_run_filter=started, sort=FlowRunSort.START_TIME_DESC, limit=1)[0]


def task_states(client, run):
    tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run.id]}))
    return {task.name.rpartition("-")[0]: task.state.name for task in tasks if task.state}


def test_every_stage_runs_together_as_tasks_of_one_flow(prefect_client, ray_executor, table, tmp_path):
    out = tmp_path / "run"
    arguments = ["run", table, "--target", "label", "--workers", 2, "--bootstraps", 2, *QUICK_FLAGS]
    arguments += ["--positive", 0, "--special-values", "x9=-9", "--allow-changed", "x8"]
    arguments += ["--increasing", "x9", "--confirm-direction", "x9"]
    diwift(*arguments, "--tune", 3, "--set=tuning.finalists=1", "--set=tuning.search=random", "--out", out)

    metrics = read_json(out / "metrics.json")
    assert metrics["test"]["auc"] > 0.7
    assert (len(metrics["tuning"]["trials"]), metrics["tuning"]["failed"]) == (3, 0)
    assert metrics["stability"]["runs"] == 2
    model = load_model(Location.of(out))
    assert (model.review.positive, list(model.review.allow_changed)) == (0, ["x8"])
    assert read_json(out / "config.json")["split"]["grouped_by"] == ["customer_id"]
    run = last_run(prefect_client)
    assert run.state.is_completed()
    stages = {"ingest", "tuning", "bootstraps", "pretrain", "influence", "select", "retrain", "evaluate", "publish"}
    eventually(
        lambda: {name for name, state in task_states(prefect_client, run).items() if state == "Completed"} >= stages
    )
    (artifact,) = prefect_client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run.id]}))
    assert f"{metrics['test']['auc']:.4f}" in artifact.data
    assert "x7" in artifact.data
    assert not any(markup in artifact.data for markup in ("<b>", "](", "http://"))

    # Given the settings that tuning chose, one process computes the very same model.
    chosen = [f"--set={key}={value}" for key, value in metrics["tuning"]["changes"].items()]
    diwift(*arguments, *chosen, "--engine", "local", "--out", tmp_path / "local")
    assert model_bytes(tmp_path / "local") == model_bytes(out)
    said = "\n".join(describe_workflow(Settings(workers=2), Location.of(out)))
    assert all(part in said for part in ("2 shards", "2 chains", "3 trials over", "2 bootstraps"))

    # `influence` follows the run's engine, and writes the same file on either.
    diwift("influence", out, "--out", tmp_path / "ray.csv")
    diwift("influence", tmp_path / "local", "--out", tmp_path / "local.csv")
    assert (tmp_path / "ray.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    flows = [prefect_client.read_flow(each.flow_id).name for each in prefect_client.read_flow_runs()]
    assert flows.count("diwift-influence") == 1


def test_a_profit_policy_is_tuned_on_ray_then_gated_and_scored_by_the_flows(prefect_client, ray_executor, tmp_path):
    flows = Path(__file__).parents[2] / "flows"
    retrain, score = (load_flow_from_entrypoint(f"{flows}/{name}.py:{name}") for name in ("retrain", "score"))
    X, y = loans(1500, 0)
    table, home = X.assign(id=[f"a{at}" for at in X.index], status=y), tmp_path / "home"
    table.head(1200).to_parquet(tmp_path / "first.parquet")
    table.to_parquet(tmp_path / "grown.parquet")
    COSTS.to_csv(tmp_path / "costs.csv", index=False)
    asked = PROFIT | {"costs": str(tmp_path / "costs.csv"), "target": "status", "id_column": "id", "bootstraps": 2}
    tuning = {"tuning.search": "grid", "tuning.space": {"selection.depth": [0]}, "tuning.rungs": 1}
    tuned = asked | {"trials": 2, "settings": asked["settings"] | tuning | {"selection.fallbacks": 1}}

    assert retrain(str(tmp_path / "first.parquet"), home=str(home), **tuned, return_state=True).name == "Promoted"
    first = home / "runs" / read_json(home / "current.json")["run"]
    metrics = read_json(first / "metrics.json")
    scores = [trial["score"] for trial in metrics["tuning"]["trials"]]
    assert scores == pytest.approx([0.35, 0.38], abs=0.12)  # of errors and fees; by the loss they would be over 0.7
    assert (metrics["objective"], metrics["stability"]["runs"]) == ("profit", 2)
    assert "bureau" in metrics["money"]["lost_without"]

    local = asked | {"engine": "local", "bootstraps": 0, "home": str(home), "return_state": True}
    wasteful = {"settings": asked["settings"] | {"selection.always": ["noise"]}}
    rejected = retrain(str(tmp_path / "grown.parquet"), **local | wasteful)
    assert (rejected.name, "Errors and fees come to" in rejected.message) == ("Rejected", True), rejected.message

    X.loc[0, "loan"] = None
    X.to_parquet(tmp_path / "new.parquet")
    assert score(str(tmp_path / "new.parquet"), str(home), fees=True, return_state=True).name == "Scored"
    scored, model = pd.read_parquet(next(home.glob("scores/*/predictions.parquet"))), load(home)
    assert scored["referred"].tolist() == X["loan"].isna().tolist()
    assert scored["cost"].tolist() == model.cost(X).tolist() == scored.filter(like="fee").sum(axis=1).tolist()


@pytest.mark.parametrize("way", ["Ctrl-C", "SIGTERM", "in Prefect"])
def test_an_interrupted_run_ends_as_cancelled(prefect_client, ray_executor, settings, tmp_path, when_pretraining, way):
    def interrupt():
        if way == "in Prefect":
            prefect_client.set_flow_run_state(last_run(prefect_client).id, Cancelling())
        else:
            os.kill(os.getpid(), signal.SIGINT if way == "Ctrl-C" else signal.SIGTERM)
        eventually(lambda: False, seconds=300)

    when_pretraining(interrupt)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    with pytest.raises(KeyboardInterrupt):
        execute(settings, Location.of(tmp_path / "run"))
    signal.signal(signal.SIGINT, before)
    run = last_run(prefect_client)
    assert run.state.is_cancelled()
    eventually(lambda: task_states(prefect_client, run) == {"ingest": "Completed", "pretrain": "Cancelled"})
    assert not (tmp_path / "run/model").exists()


def test_an_error_inside_a_task_keeps_its_message_and_fails_the_run(prefect_client, ray_executor, settings, tmp_path):
    with pytest.raises(InputError, match="maybe"):
        execute(settings.updated({"decision.positive": "maybe"}), Location.of(tmp_path / "run"))
    assert last_run(prefect_client).state.is_failed()


def test_a_server_that_does_not_answer_is_named(settings, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        with temporary_settings({"PREFECT_API_URL": url}), pytest.raises(EngineError, match=url):
            execute(settings, Location.of(tmp_path / "run"))
