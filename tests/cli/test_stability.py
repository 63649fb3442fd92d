import json
import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from diwift_dist.cli import app, run
from diwift_dist.config import Settings
from diwift_dist.config.flags import command_line
from diwift_dist.errors import InputError
from tests.stability.tables import twins
from tests.support import BRIEF

TARGET = "it's $(the) label"


def diwift(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "my table; one.csv"
    twins(rows=600).rename(columns={"label": TARGET}).to_csv(path, index=False)
    return [path, "--target", TARGET, "--split-column", "split", "--engine", "local", "--out", tmp_path / "the front"]


@pytest.mark.slow
@pytest.mark.usefixtures("short_teacher")
def test_a_points_command_makes_its_model_from_the_kept_bootstraps(table, tmp_path):
    quick = [word for key, value in BRIEF.items() for word in ("--set", f"{key}={value}")]
    sweep = ["--bootstraps", 2, "--alpha", 0, "--alpha", 2, "--max-columns", 2]
    printed, out = diwift("stability", *table, *quick, *sweep).stdout, table[-1]
    free, steadied = json.loads((out / "front.json").read_text())["points"]
    assert (free["given_prior"], steadied["given_prior"]) == (False, True)
    assert steadied["accuracy"]["mean"] > 0.85
    assert steadied["disjoint"] is not None
    assert steadied["command"] in printed
    assert (out / "front.png").read_bytes().startswith(b"\x89PNG")

    kept = set(out.glob("stages/bootstrap-*"))
    diwift(*shlex.split(steadied["command"])[1:])
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["stability"]["alpha"] == 2
    assert metrics["stability"]["per_row"] == free["stability"]["mean"]
    assert len(metrics["front"]["points"]) == 2
    assert set(out.glob("stages/bootstrap-*")) == kept


@pytest.mark.slow
def test_the_rfe_front_and_a_points_model(table):
    frame = pd.read_csv(table[0]).drop(columns="twin")
    frame[TARGET] = np.where(frame["a"] + 2 * (frame["colour"] == "red") > 1, "yes", "no")
    frame.assign(a=100 + 10 * frame["a"].mask(frame.index < 5)).to_csv(table[0], index=False)
    diwift("stability", *table, "--method", "rfe", "--keep", 3, "--bootstraps", 4, "--shape", "inf", "--shape", 1)
    unbiased, biased = json.loads((table[-1] / "front.json").read_text())["points"]
    assert (unbiased["label"], biased["label"]) == ("unbiased", "shape 1")
    assert unbiased["stability"]["mean"] == 1

    assert "colour = red" in diwift(*shlex.split(unbiased["command"])[1:]).stdout
    model, rows = json.loads((table[-1] / "rfe.json").read_text()), pd.read_csv(table[0]).dropna()
    log_odds = model["intercepts"][0]
    for feature in model["features"]:
        column = rows[feature["column"]]
        value = column == feature["level"] if "level" in feature else (column - feature["center"]) / feature["scale"]
        log_odds += feature["coefficients"][0] * value
    assert (np.where(log_odds > 0, *model["classes"][::-1]) == rows[TARGET]).mean() > 0.95


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--alpha", -1], "stability.alpha"),
        (["--price", 0.01, "--price", -1], "selection.price"),
        (["--price", 0.01, "--max-columns", 3], "not both"),
        (["--shape", 1], "no meaning"),
        (["--set", "selection.objective=none"], "no prices"),
        (["--method", "rfe", "--alpha", 1], "no meaning"),
        (["--method", "rfe", "--shape", "nan"], "above zero"),
        (["--method", "rfe", "--fit"], "exactly one"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(table, arguments, cause):
    with pytest.raises(InputError, match=cause):
        diwift("stability", *table, *arguments)
    assert not table[-1].exists()


def test_a_printed_command_gives_back_its_settings(monkeypatch):
    data = {
        "tables": ["a b.csv", "`c`.csv"],
        "target": "[y]",
        "time_column": "--when",
        "drop": ["no", "007", 'say "é"'],
        "names": ["a,b", "null"],
        "header": False,
        "decimal": ",",
    }
    changes = {"data": data, "seed": 3, "selection.price": 1e-05, "network.l2": 1e-06, "stability.previous": "old run"}
    settings, received = Settings().updated(changes), []
    monkeypatch.setattr(run, "execute", lambda settings, *_: received.append(settings))
    monkeypatch.setattr(run, "show_run", lambda *_: None)
    diwift(*shlex.split(command_line("run", settings, ["--out", "x"]))[1:])
    assert received == [settings]
