import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

from diwift_dist.cli import app
from diwift_dist.cli.settings import build_settings
from diwift_dist.config import Settings
from diwift_dist.config.flags import FLAGS, flattened
from diwift_dist.flags import RUN_FLAGS
from diwift_dist.model.format import save_model
from diwift_dist.runs.carry_over import holds_out_the_same_rows, previous_warnings
from diwift_dist.runs.folder import RunFolder
from diwift_dist.storage import Location
from tests.model import built
from tests.released.test_0_2_1 import SAVED as SAVED_0_2_1

SAVED = Path(__file__).parents[1] / "released" / "saved"
MODEL, CLASSES = built.model(), np.array(["bad", "good"])
FIRST = {"data.target": "y", "data.drop": ["sex", "post code"], "decision.false_negative_cost": 5, "effort": 0.5}


def finished(folder, changes):
    config = {"settings": Settings().updated(changes).model_dump(mode="json")}
    with RunFolder.open(Location.of(folder)) as run:
        run.publish(
            partial(save_model, replace(MODEL, encoder=replace(MODEL.encoder, classes=CLASSES))), {}, "", config
        )
    return folder


@pytest.fixture
def first(tmp_path):
    return finished(tmp_path, FIRST)


GUARDS = {
    "data.drop": ["sex"],
    "data.audit_columns": ["race"],
    "selection.monotone": {"debt": 1},
    "decision.positive": "bad",
    "decision.false_negative_cost": 5,
}


@pytest.mark.parametrize(
    ("stated", "lapsed"),
    [
        ([], set()),
        (["data.drop=[]", "decision.false_negative_cost=null"], {"data.drop", "decision.false_negative_cost"}),
        (["decision.alert_budget=0.1"], {"decision.false_negative_cost"}),
        (["selection.always=[sex]"], {"data.drop"}),
        (["data.target=z"], {"selection.monotone", "decision.positive", "decision.false_negative_cost"}),
    ],
)
def test_safeguards_are_carried_over_unless_they_are_ended_or_cannot_apply(tmp_path, stated, lapsed):
    (tmp_path / "new.csv").write_text("sex,race,debt,y,z\nf,a,1,bad,0\nm,b,2,good,1\n")
    run = finished(tmp_path / "run", GUARDS | {"data.target": "y", "data.drop": ["sex", "gone"], "effort": 0.5})
    flags = {"data.tables": [str(tmp_path / "new.csv")], "data.target": "y", "stability.previous": str(run)}
    found, defaults = flattened(build_settings(flags, None, stated)), flattened(Settings())
    assert {key: found[key] for key in GUARDS} == GUARDS | {key: defaults[key] for key in lapsed}
    assert found["effort"] == 1


@pytest.mark.parametrize(
    ("before", "now", "same"),
    [
        ({}, {}, False),
        ({}, {"id_column": "id"}, False),
        *(({role: "a"}, {role: "a"}, True) for role in ("id_column", "time_column")),
    ],
)
def test_only_a_lasting_split_allows_a_warm_start(tmp_path, before, now, same):
    previous = str(finished(tmp_path, {"data": before}))
    assert holds_out_the_same_rows(Settings().updated({"data": now, "stability.previous": previous})) is same
    (tmp_path / "metrics.json").write_text('{"refit": {"rows": 80, "folds": 0}}')
    assert not holds_out_the_same_rows(Settings().updated({"data": now, "stability.previous": previous}))


def warnings_for(previous, changes):
    return previous_warnings(Settings().updated({"stability.previous": str(previous), **changes}))


@pytest.mark.parametrize("within", ["", "model"])
def test_each_setting_that_was_not_repeated_is_named_with_its_flags(first, within):
    effort, drop, depth, cost, everything = warnings_for(first / within, {"data.target": "y", "selection.depth": 1})
    assert "'sex', 'post code' can be read again" in drop
    assert shlex.split(drop.rpartition("give ")[2]) == ["--drop", "sex", "--drop", "post code"]
    assert cost.endswith("give --false-negative-cost 5.0")
    assert effort.endswith("give --set effort=0.5")
    assert depth.endswith("leave it out")
    assert everything.endswith(f"--config {first / 'config.json'}")


def test_a_direction_of_an_old_model_keeps_its_meaning():
    old = SAVED_0_2_1
    flags = {
        "data.tables": [str(old / "loans.csv")],
        "data.target": "status",
        "stability.previous": str(old / "binary"),
    }
    settings = build_settings(flags)
    assert (settings.decision.positive, settings.selection.monotone["late"]) == ("default", 1)


def test_another_table_seed_or_engine_is_no_difference(first):
    same = FIRST | {"data.drop": ["post code", "sex"], "data.tables": ["new.csv"], "seed": 3, "engine.kind": "local"}
    assert warnings_for(first, same) == []


def test_a_model_saved_from_python_is_compared_by_its_parameters(tmp_path):
    warnings = warnings_for(shutil.copytree(SAVED / "parameters", tmp_path / "copy"), {})
    assert any("--max-columns" in warning for warning in warnings)


def test_every_flag_that_is_advised_exists():
    assert {flag.key for flag in RUN_FLAGS} <= flattened(Settings()).keys()
    assert set(FLAGS.values()) <= {flag for option in get_command(app).commands["run"].params for flag in option.opts}
