import logging
import os
import pty
import queue
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from diwift_dist.cli import app, console, run
from diwift_dist.cli.settings import build_settings
from diwift_dist.config.method import DEFAULT_TRIALS
from diwift_dist.errors import InputError, StorageError
from diwift_dist.influence.table import in_row_order
from diwift_dist.runs.tracking import TrackedStages
from diwift_dist.storage import Location
from tests.flow_support import QUICK_FLAGS, customers, diwift, read_json


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = customers(200)
    table.to_csv("table.csv", index=False)
    table.assign(label=1).to_csv("one-class.csv", index=False)
    (tmp_path / "empty.csv").touch()
    (tmp_path / "broken.yaml").write_text("selection: [")
    (tmp_path / "costs.csv").write_text("column,cost\nx77,2\n*,1\n")
    (tmp_path / "folder").mkdir()
    table.to_parquet("folder/part.parquet")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("table.csv --target lable", "lable"),
        ("table.csv", "--target"),
        ("one-class.csv --target label", "class"),
        ("empty.csv --target label", "empty.csv"),
        ("absent.csv --target label", "absent.csv"),
        ("table.csv --target label --set selection.prize=1", "selection.prize"),
        ("table.csv --target label --set price", "section.key=value"),
        ("table.csv --target label --price dear", "selection.price"),
        ("table.csv --target label --price 0.1 --max-columns 3", "not both"),
        ("table.csv --target label --always x77", "did you mean 'x7'"),
        ("table.csv --target label --always x7 --drop x7", "'x7' cannot always be read"),
        ("table.csv --target label --always x7 --always x8 --max-columns 1", "than max_columns = 1 allows"),
        ("table.csv --target label --costs costs.csv", "costs name 'x77'.*did you mean 'x7'"),
        ("table.csv --target label --increasing x77", "'x77' cannot be monotone.*did you mean 'x7'"),
        ("table.csv --target label --previous nowhere", "--previous"),
        ("table.csv --target label --config broken.yaml", "broken.yaml"),
        ("table.csv --target label --config absent.yaml", "absent.yaml"),
        ("table.csv --target label --tune --engine local", "--tune"),
        ("table.csv --target label --out table.csv", "is a file"),
        ("folder --target label --out folder/run", "inside the table"),
        ("table.csv --target label --out s3://key:secret@bucket/run", "keep keys out"),
    ],
)
def test_bad_input_is_refused_by_name_and_writes_nothing(here, arguments, cause):
    before = set(here.rglob("*"))
    with pytest.raises(InputError, match=cause):
        diwift("run", "--out", "run", *arguments.split())
    assert set(here.rglob("*")) == before


@pytest.mark.slow
def test_a_refusal_is_one_line_and_status_2_before_any_heavy_library_loads(here):
    command = [sys.executable, "-X", "importtime", "-m", "diwift_dist", "run", "table.csv", "--target", "label"]
    done = subprocess.run([*command, "--always", "x77", "--out", "run"], capture_output=True, text=True)
    lines = done.stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time")}
    assert (done.returncode, done.stdout, sum(not line.startswith("import time") for line in lines)) == (2, "", 1)
    assert "pyarrow" in imported
    assert not imported & {"torch", "ray", "prefect"}


@pytest.mark.parametrize(
    ("arguments", "trials"),
    [("t.csv", 0), ("t.csv --tune", DEFAULT_TRIALS), ("--tune t.csv", DEFAULT_TRIALS), ("--tune 3 t.csv", 3)],
)
def test_the_number_after_tune_is_optional(monkeypatch, arguments, trials):
    def execute(settings, out, verbose):
        raise InputError(settings)

    monkeypatch.setattr(run, "execute", execute)
    (settings,) = CliRunner().invoke(app, ["run", "--out", "run", *arguments.split()]).exception.args
    assert (settings.tuning.trials, settings.data.tables) == (trials, ("t.csv",))


def test_set_overrides_flags_which_override_the_file_and_names_stay_text(tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_text("seed: 1\nworkers: 2\ndata: {drop: [no, on], header: false}\nnetwork: {hidden: 7, l2: 1e-3}")
    flags = {"seed": 0, "workers": None, "network.hidden": 8}
    settings = build_settings(flags, str(file), ["network.hidden=9", "data.target=007", "selection.always=[a, b]"])
    assert (settings.seed, settings.workers, settings.network.hidden, settings.network.l2) == (0, 2, 9, 0.001)
    assert (settings.data.drop, settings.data.header, settings.data.target) == (("no", "on"), False, "007")
    assert settings.selection.always == ("a", "b")


@pytest.mark.slow
@pytest.mark.usefixtures("short_teacher")
def test_the_demo_scores_itself_and_its_influence_is_listed_by_source_row(tmp_path):
    out = tmp_path / "demo"
    results, progress = diwift("demo", "--rows", 2000, "--engine", "local", "--out", out, *QUICK_FLAGS)
    assert f"AUC {read_json(out / 'metrics.json')['test']['auc']:.4f} (ceiling 0." in results
    assert all(word in results for word in ("TPR", "FDR", "report.html"))
    assert "select: " not in progress
    assert "select: done" in (out / "logs/diwift.log").read_text()

    diwift("influence", out, "--out", tmp_path / "influence.csv")
    influence = pd.read_csv(tmp_path / "influence.csv")
    assert list(influence) == ["row", *(f"x{number}" for number in range(1, 12))]
    assert influence["row"].tolist() == list(range(1200))
    assert np.isfinite(influence).all(axis=None)
    assert influence["x9"].std() > 0

    next(out.glob("stages/ingest-*/train*")).write_bytes(b"")
    with pytest.raises(StorageError, match="repeat the run"):
        diwift("influence", out, "--out", tmp_path / "influence.csv")


def test_shuffled_shards_come_back_in_row_order():
    ids = np.random.default_rng(0).permutation(100)[:70]
    shards = [(part, part[:, None] * np.float32([1, 2])) for part in np.array_split(ids, 4)]
    ordered, values = (np.concatenate(parts) for parts in zip(*in_row_order(shards, 9), strict=True))
    assert ordered.tolist() == sorted(ids)
    assert (values[:, 1] == 2 * ordered).all()


@pytest.mark.parametrize("verbose", [False, True])
def test_stage_lines_are_shown_on_request_and_always_logged(tmp_path, capsys, verbose):
    with console.console_log(Location.of(tmp_path), verbose):
        TrackedStages(None).step("select", lambda: logging.getLogger("diwift_dist.x").info("a notice"))
    shown = [line.partition(" in ")[0] for line in capsys.readouterr().err.splitlines()]
    assert shown == (["select: started", "a notice", "select: done"] if verbose else ["a notice"])
    assert len((tmp_path / "logs/diwift.log").read_text().splitlines()) == 3


def test_a_long_stage_shows_signs_of_life_in_a_pipe(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr(console, "FIRST_SIGN_SECONDS", 0.01)
    monkeypatch.setattr(console._Progress, "write", lambda self, line: lines.put(line))

    def wait_for_a_sign():
        return next(line for line in iter(lambda: lines.get(timeout=60), None) if "Starting" not in line)

    with console.console_log(None):
        assert re.fullmatch(
            r"Pretraining \(0:\d\d:\d\d so far\)", TrackedStages(None).step("pretrain", wait_for_a_sign)
        )


NOISY_WORK = """
import logging, os, sys
from diwift_dist.cli.console import console_log
from diwift_dist.storage import Location

with console_log(Location.of(sys.argv[1])):
    logging.getLogger("diwift_dist.x").info("column %s", "[red]\\x1b]0;title")
    os.system("echo chatter; echo chatter >&2")
print("result")
"""


@pytest.mark.slow
def test_a_terminal_gets_a_spinner_and_inert_text_while_chatter_goes_to_the_log(tmp_path):
    ours, terminal = pty.openpty()
    command, variables = [sys.executable, "-c", NOISY_WORK, tmp_path], os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, text=True, env=variables)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(terminal)
    assert done.stdout == "result\n"
    assert "0:00:00" in shown
    assert r"column [red]\x1b]0;title" in shown
    assert "chatter" not in shown
    assert (tmp_path / "logs/diwift.log").read_text().count("chatter") == 2
