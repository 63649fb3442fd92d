import shutil

import pytest

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.production.gates import Gates, require_lasting_split
from diwift_dist.production.home import roll_back
from diwift_dist.production.retrain import retrain
from diwift_dist.runs.lock import FolderBusyError
from diwift_dist.runs.model_format import load_model
from diwift_dist.runs.registry import RegistryState, current_run
from diwift_dist.storage import Location
from tests.flow_support import LENIENT, customers, diwift, read_json, retraining_settings, train_locally


@pytest.fixture
def grown(quick_settings, tmp_path):
    return retraining_settings(quick_settings, tmp_path, customers(1000))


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
    assert [line.split()[:2] for line in diwift("history", home)[0].splitlines()] == [
        ["current", old.name],
        [new.name, "promoted"],
    ]
    with pytest.raises(InputError, match="no earlier model"):
        roll_back(home)
    with pytest.raises(InputError, match="no finished run"):
        roll_back(home, "..")
    next((tmp_path / "home/runs" / new.name / "model").glob("*.safetensors")).write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        roll_back(home, new.name)


@pytest.mark.slow
def test_a_worse_model_is_kept_out_with_its_reasons_until_promoted_by_hand(home, grown, tmp_path):
    old = current_run(home)
    verdict = retrain(grown.updated({"selection.max_columns": 1}), home, Gates(min_stability=0.9), train_locally)
    assert (verdict.outcome, current_run(home)) == ("rejected", old)
    reasons = read_json(tmp_path / "home/runs" / verdict.run / "verdict.json")["reasons"]
    assert "below the current model" in reasons[-2]
    assert "stability" in reasons[-1]
    diwift("rollback", home, "--to", verdict.run)
    assert RegistryState.read(home) == RegistryState(run=verdict.run, earlier=[old.name], judged=[verdict.run])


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
        roll_back(home, Location.of(other).name)

    with pytest.raises(KeyboardInterrupt):
        retrain(grown, home, LENIENT, interrupted)
    assert current_run(home) == old
    verdict = retrain(grown, home, LENIENT, overtaken)
    assert folders[0] == folders[1]
    assert (verdict.outcome, current_run(home).name) == ("rejected", old.name + "0")


@pytest.mark.slow
def test_a_time_split_that_moves_back_over_seen_rows_is_refused(quick_settings, tmp_path):
    home, split = Location.of(tmp_path / "home"), {"time_column": "day", "drop": ["id"]}
    retrain(retraining_settings(quick_settings, tmp_path, customers(700), **split), home, LENIENT, train_locally)
    with pytest.raises(InputError, match="trained or validated on"):
        retrain(retraining_settings(quick_settings, tmp_path, customers(500), **split), home, LENIENT, train_locally)
    later = retrain(
        retraining_settings(quick_settings, tmp_path, customers(900), **split), home, LENIENT, train_locally
    )
    assert "current_auc" in later.figures


@pytest.mark.parametrize(
    "split",
    [{}, {"group_column": "id"}, {"id_column": "id", "test": "t.csv"}, {"id_column": "email"}, {"time_column": "day"}],
)
def test_a_split_under_which_rows_change_sides_is_refused(split):
    current = {"settings": {"data": DataSettings(id_column="id").model_dump()}}
    require_lasting_split(DataSettings(id_column="id"), current)
    with pytest.raises(InputError, match="id_column"):
        require_lasting_split(DataSettings(**split), current)


@pytest.mark.parametrize(
    ("figures", "failed"),
    [
        ({"auc": 0.8}, 0),
        ({"auc": 0.52}, 1),
        ({"auc": None}, 1),
        ({"auc": 0.8, "current_auc": 0.804, "stability": None}, 0),
        ({"auc": 0.8, "current_auc": 0.806, "stability": 0.59}, 2),
        ({"auc": 0.8, "classes_changed": True}, 1),
    ],
)
def test_each_failed_gate_gives_a_reason(figures, failed):
    assert len(Gates().failures(figures)) == failed
