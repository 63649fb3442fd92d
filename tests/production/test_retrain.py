import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import FolderBusyError, InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.model.format import load_model
from diwift_dist.production.batch import score_batch
from diwift_dist.production.drift import DriftLimits
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.retrain import require_lasting_split, retrain
from diwift_dist.runs.registry import current_run
from diwift_dist.storage import Location
from tests.flow_support import LENIENT, customers, diwift, read_json, retraining_settings, train_locally

pytestmark = pytest.mark.usefixtures("short_teacher")


@pytest.fixture
def grown(brief_settings, tmp_path):
    return retraining_settings(brief_settings, tmp_path, customers(1000))


@pytest.mark.slow
def test_a_grown_table_is_promoted_once_and_can_be_rolled_back(home, grown, tmp_path):
    old = current_run(home)
    verdict = retrain(grown, home, LENIENT, train_locally)
    new = current_run(home)
    assert (verdict.outcome, verdict.run) == ("promoted", new.name)
    assert (new / "config.json").read_json()["settings"]["stability"]["previous"] == str(old)
    assert verdict.figures["auc"] == pytest.approx((new / "metrics.json").read_json()["test"]["auc"], abs=1e-6)
    assert verdict.figures["current_auc"] > 0.7
    assert load_model(home).digest == load_model(new).digest != load_model(old).digest
    assert ((old / "stages").exists(), (new / "stages").exists()) == (False, True)

    diwift("rollback", home)
    assert load_model(home).digest == load_model(old).digest
    assert retrain(grown, home, LENIENT, None).outcome == "unchanged"  # the next schedule must not undo a rollback
    assert [line.split()[:2] for line in diwift("history", home)[0].splitlines()[:2]] == [
        ["current", old.name],
        [new.name, "promoted"],
    ]
    with pytest.raises(InputError, match="no earlier model"):
        ModelRegistry(home).roll_back()
    with pytest.raises(InputError, match="no finished run"):
        ModelRegistry(home).roll_back("..")
    next((tmp_path / "home/runs" / new.name / "model").glob("*.safetensors")).write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        ModelRegistry(home).roll_back(new.name)


@pytest.mark.slow
def test_a_broken_feed_is_kept_out_until_it_is_accepted_as_the_verdict_says(home, brief_settings, tmp_path):
    def retrained(rows, gates):
        table = customers(rows).assign(**dict.fromkeys(load_model(old).needed_columns[:1]))
        return retrain(retraining_settings(brief_settings, tmp_path, table), home, gates, train_locally)

    old = current_run(home)
    verdict = retrained(800, LENIENT)
    assert (verdict.outcome, current_run(home)) == ("rejected", old)
    assert read_json(tmp_path / "home/runs" / verdict.run / "verdict.json")["reasons"] == verdict.reasons
    assert f"{load_model(old).needed_columns[0]!r} can no longer be read: it is empty." in verdict.reasons
    diwift(*shlex.split(verdict.reasons[-1].split("`")[1])[1:])
    assert current_run(home).name == verdict.run

    later = retrained(900, LENIENT.model_copy(update={"require_approval": True}))
    assert (later.outcome, current_run(home).name) == ("held", verdict.run)
    diwift("approve", home)
    assert current_run(home).name == later.run


@pytest.mark.slow
@pytest.mark.parametrize("rolled_back", [False, True], ids=["with its table", "without"])
def test_a_home_of_the_first_release_is_guarded_too(rolled_back, brief_settings, tmp_path):
    saved = Path(__file__).parents[1] / "released" / "saved"
    home = Location.of(shutil.copytree(saved / "home", tmp_path / "home"))
    if rolled_back:
        ModelRegistry(home).roll_back()
    table, data = (
        pd.read_csv(saved / "customers.csv"),
        (current_run(home) / "config.json").read_json()["settings"]["data"],
    )
    column = next(name for name in load_model(home).needed_columns if pd.api.types.is_numeric_dtype(table[name]))
    table.assign(**{column: 1000 * table[column]}).to_csv(tmp_path / "table.csv", index=False)
    settings = brief_settings.updated(
        {"data": data | {"tables": [str(tmp_path / "table.csv")]}, "engine.kind": "local"}
    )
    verdict = retrain(settings, home, LENIENT, train_locally)
    assert (verdict.outcome, verdict.reasons[0].split()[0]) == ("rejected", repr(column))


@pytest.mark.slow
def test_a_regressor_with_costs_is_retrained_and_scored_in_its_own_terms(brief_settings, tmp_path):
    def retrained(rows):
        table = customers(rows).eval("label = 1000 + 50 * x7 + 20 * x8 + 5 * x6")
        settings = retraining_settings(brief_settings, tmp_path, table).updated(changes)
        return settings, retrain(settings, home, LENIENT, train_locally)

    home, costs = Location.of(tmp_path / "home"), tmp_path / "costs.csv"
    changes = {"data.task": "regression", "selection.costs": str(costs)}
    costs.write_text("column,cost\n*,2\n")
    retrained(600)
    costs.write_text("column,cost\n*,3\n")
    settings, verdict = retrained(600)
    assert (verdict.outcome, verdict.figures["current_r2"] > 0.9) == ("promoted", True)
    assert verdict.figures["rmse"] == pytest.approx((current_run(home) / "metrics.json").read_json()["test"]["rmse"])
    assert verdict.figures["current_cost_per_row"] >= 6
    batch = score_batch(settings, home, [], DriftLimits(), lambda *_: nullcontext(SerialExecutor()), interval=0.8)
    assert pd.read_parquet(batch.predictions.path).eval("lower < prediction < upper").all()
    assert batch.drifted == []


@pytest.mark.slow
def test_no_id_or_unread_value_reaches_the_model_the_metrics_or_the_log(brief_settings, tmp_path, caplog):
    rows = pd.RangeIndex(600)
    table = customers(600).assign(
        ticket=[f"secret{row}" if row % 7 == 0 else str(row * 31) for row in rows],
        email=[f"{'Secret' if row % 2 else 'secret'}{row // 6}@example.org" for row in rows],
    )
    settings = retraining_settings(brief_settings, tmp_path, table).updated({"selection.max_columns": 1})
    with caplog.at_level("INFO", "diwift_dist"):
        verdict = retrain(settings, Location.of(tmp_path / "home"), LENIENT, train_locally)
    run = tmp_path / "home/runs" / verdict.run
    assert "'ticket'" in caplog.text
    assert "email" not in load_model(Location.of(run)).needed_columns
    for text in (caplog.text, *(file.read_text() for file in (*run.glob("*.json"), *run.glob("model/*.json")))):
        assert "secret" not in text.lower()


def test_a_run_folder_is_no_home(grown):
    with pytest.raises(InputError, match="would hide"):
        retrain(grown, Location.of(Path(__file__).parents[1] / "released/saved/binary"), LENIENT, None)


@pytest.mark.slow
def test_two_schedules_on_unchanged_data_each_run_once(home, grown):
    schedules = [
        grown.updated({"selection.objective": "none"}),
        grown.updated({"selection.objective": "none", "seed": 1}),
    ]
    runs = [retrain(settings, home, LENIENT, train_locally).run for settings in schedules]
    assert runs[0] != runs[1]
    assert [retrain(settings, home, LENIENT, None).run for settings in schedules] == runs


@pytest.mark.slow
def test_an_interrupted_retraining_resumes_alone_and_yields_to_a_rollback(home, grown):
    old, folders = current_run(home), []

    def interrupted(settings, folder):
        folders.append(folder.location)
        with pytest.raises(FolderBusyError):
            retrain(grown, home, LENIENT, train_locally)
        raise KeyboardInterrupt

    def overtaken(settings, folder):
        folders.append(folder.location)
        train_locally(settings, folder)
        other = shutil.copytree(old.path, old.path + "0")
        ModelRegistry(home).roll_back(Location.of(other).name)

    with pytest.raises(KeyboardInterrupt):
        retrain(grown, home, LENIENT, interrupted)
    assert current_run(home) == old
    verdict = retrain(grown, home, LENIENT, overtaken)
    assert folders[0] == folders[1]
    assert (verdict.outcome, current_run(home).name) == ("rejected", old.name + "0")


@pytest.mark.slow
def test_a_time_split_that_moves_back_over_seen_rows_is_refused(brief_settings, tmp_path):
    home, split = Location.of(tmp_path / "home"), {"time_column": "day", "drop": ["id"]}
    retrain(retraining_settings(brief_settings, tmp_path, customers(700), **split), home, LENIENT, train_locally)
    with pytest.raises(InputError, match="trained or validated on"):
        retrain(retraining_settings(brief_settings, tmp_path, customers(500), **split), home, LENIENT, train_locally)
    later = retrain(
        retraining_settings(brief_settings, tmp_path, customers(900), **split), home, LENIENT, train_locally
    )
    assert "current_auc" in later.figures


@pytest.mark.parametrize(
    "split",
    [
        {},
        {"group_column": "id"},
        {"id_column": "id", "test": "t.csv"},
        {"id_column": "email"},
        {"time_column": "day"},
        {"id_column": "id", "task": "regression"},
    ],
)
def test_a_split_under_which_rows_change_sides_is_refused(split):
    current = {"settings": {"data": DataSettings(id_column="id").model_dump()}}
    require_lasting_split(DataSettings(id_column="id"), current)
    with pytest.raises(InputError, match=r"id_column|task"):
        require_lasting_split(DataSettings(**split), current)
