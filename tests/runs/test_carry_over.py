import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

from diwift_dist.cli import app
from diwift_dist.config import Settings
from diwift_dist.config.flags import FLAGS, flattened
from diwift_dist.flags import RUN_FLAGS
from diwift_dist.runs.carry_over import previous_warnings
from diwift_dist.runs.folder import RunFolder
from diwift_dist.storage import Location

SAVED = Path(__file__).parents[1] / "released" / "saved"
FIRST = {"data.target": "y", "data.drop": ["sex", "post code"], "decision.false_negative_cost": 5, "effort": 0.5}


@pytest.fixture
def first(tmp_path):
    config = {"settings": Settings().updated(FIRST).model_dump(mode="json")}
    with RunFolder.open(Location.of(tmp_path)) as run:
        run.publish(lambda model: (model / "model.json").write_json({}), {}, "", config)
    return tmp_path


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


def test_another_table_seed_or_engine_is_no_difference(first):
    same = FIRST | {"data.drop": ["post code", "sex"], "data.tables": ["new.csv"], "seed": 3, "engine.kind": "local"}
    assert warnings_for(first, same) == []


def test_a_model_saved_from_python_is_compared_by_its_parameters(tmp_path):
    warnings = warnings_for(shutil.copytree(SAVED / "parameters", tmp_path / "copy"), {})
    assert any("--max-columns" in warning for warning in warnings)


def test_every_flag_that_is_advised_exists():
    assert {flag.key for flag in RUN_FLAGS} <= flattened(Settings()).keys()
    assert set(FLAGS.values()) <= {flag for option in get_command(app).commands["run"].params for flag in option.opts}
