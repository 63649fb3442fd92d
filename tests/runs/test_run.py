"""Resuming, and real faults, on the local engine."""

import os
import resource
import shutil
import subprocess
import sys

import pytest

from diwift_dist.config.flags import load_settings
from diwift_dist.errors import InputError, StorageError
from diwift_dist.executor import SerialExecutor
from diwift_dist.model.format import load_model
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.run import run_stages
from diwift_dist.storage import Location
from tests.flow_support import BRIEF_FLAGS, customers, diwift, model_bytes, read_json

pytestmark = pytest.mark.slow

STAGES = ["ingest", "pretrain", "influence", "select", "retrain", "refit", "no_selection", "evaluate"]
FLAGS = [*BRIEF_FLAGS, "--set=influence.screen=true", "--set=selection.influence_weight=1"]  # work for every stage


def command(table, out, *more):
    return ["run", table, "--target", "label", "--engine", "local", "--out", out, "--verbose", *FLAGS, *more]


def computed(progress):
    return [line.partition(":")[0] for line in progress.splitlines() if line.endswith(": started")]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    table = customers(500).assign(region=lambda frame: frame["day"].map(lambda day: "nsew"[day % 4]))
    table.to_csv(folder / "table.csv", index=False)
    diwift(*command(folder / "table.csv", folder / "run"))
    return folder


@pytest.fixture
def table(original):
    return original / "table.csv"


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original / "run", tmp_path / "run")


def test_the_folder_holds_what_is_documented(out):
    metrics, config = read_json(out / "metrics.json"), read_json(out / "config.json")
    assert metrics["test"].keys() >= {"auc", "average_precision", "log_loss", "columns_per_row"}
    assert metrics.keys() >= {"format_version", "no_selection", "routing_columns", "withheld_columns"}
    assert "details" not in metrics
    assert (list(metrics["seconds"]), sum(metrics["rows"].values())) == (STAGES, 500)
    assert config.keys() >= {"format_version", "settings", "inputs", "versions"}
    assert "<html" in (out / "report.html").read_text()


def test_a_runs_config_repeats_it_and_redoes_nothing(original, out):
    _, progress = diwift("run", "--config", out / "config.json", "--out", out, "--verbose")
    assert computed(progress) == ["publish"]
    assert model_bytes(out) == model_bytes(original / "run")
    assert read_json(out / "metrics.json") == read_json(original / "run/metrics.json")


def test_a_changed_setting_redoes_only_what_depends_on_it(table, out):
    _, progress = diwift(*command(table, out, "--alert-budget", 0.1))
    assert computed(progress) == ["evaluate", "publish"]
    assert load_model(Location.of(out)).threshold == read_json(out / "metrics.json")["decision"]["threshold"] > 0


def test_a_table_changed_in_place_reuses_nothing_whatever_its_size_and_date(table, tmp_path):
    copy = shutil.copy2(table, tmp_path / "table.csv")
    diwift(*command(copy, tmp_path / "run", "--objective", "none"))
    copy.write_text(copy.read_text().replace(",0,c1", ",1,c1"))
    shutil.copystat(table, copy)
    _, progress = diwift(*command(copy, tmp_path / "run", "--objective", "none"))
    assert "reused" not in progress


def test_truncated_shards_and_weights_are_rebuilt(original, table, out):
    for pattern in ("stages/ingest-*/train*", "stages/retrain-*/*.safetensors", "model/*.safetensors"):
        os.truncate(next(out.glob(pattern)), 100)
    with pytest.raises(InputError, match="damaged"):
        load_model(Location.of(out))
    _, progress = diwift(*command(table, out))
    assert computed(progress) == ["ingest", "retrain", "publish"]
    assert model_bytes(out) == model_bytes(original / "run")


@pytest.mark.parametrize(("stage", "change"), [("ingest", {"seed": 1}), ("draft", {"decision.alert_budget": 0.2})])
def test_a_write_that_fails_is_one_message_and_keeps_the_finished_result(original, out, stage, change):
    """A limit on file size fails writes as a full disk does. Only the report is larger than the second limit."""
    largest_stage = max(file.stat().st_size for file in out.glob("stages/*/*"))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    settings = load_settings(str(out / "config.json"), change)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000 if stage == "ingest" else largest_stage + 2000, before[1]))
    try:
        with pytest.raises(StorageError, match=f"{stage}.*File too large"), RunFolder.open(Location.of(out)) as folder:
            run_stages(settings, folder, SerialExecutor())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert model_bytes(out) == model_bytes(original / "run")
    assert read_json(out / "metrics.json") == read_json(original / "run/metrics.json")


@pytest.mark.usefixtures("short_teacher")
def test_a_run_may_replace_its_own_previous(table, out):
    diwift(*command(table, out, "--previous", out))
    assert read_json(out / "metrics.json")["stability"]["between"] == "previous"


# Forks one driver after another, to import only once. Each is killed with its stage's files written but not sealed.
KILLED_DRIVERS = """
import gc, os, signal, sys
import diwift_dist.runs.run
import lightgbm
from diwift_dist.cli import main
from diwift_dist.storage import Location

write = Location.write_bytes

def write_or_die(file, data):
    if f"/stages/{stage}" in file.path and file.name in ("manifest.json", "metrics.json"):
        os.kill(os.getpid(), signal.SIGKILL)
    write(file, data)

Location.write_bytes = write_or_die
gc.freeze()
for stage in [*sys.argv.pop().split(), "draft", "nothing"]:
    if not os.fork():
        main()
    print("status", os.waitstatus_to_exitcode(os.wait()[1]), file=sys.stderr, flush=True)
"""


def test_a_driver_killed_in_each_stage_resumes_to_the_same_model_under_another_hash_seed(original, table, tmp_path):
    arguments = [sys.executable, "-c", KILLED_DRIVERS, *command(table, tmp_path), " ".join(STAGES)]
    log = subprocess.run(arguments, env=os.environ | {"PYTHONHASHSEED": "271"}, capture_output=True, text=True).stderr
    assert (log.count("status -9"), log.splitlines()[-1]) == (len(STAGES) + 1, "status 0"), log
    expected = [stage for stage in (*STAGES, "publish") for _ in ("killed", "finished")]
    expected.insert(expected.index("evaluate"), "refit")  # that of the model without selection
    assert computed(log) == expected
    assert model_bytes(tmp_path) == model_bytes(original / "run")
