"""Small tables and commands for the tests of runs, schedules and flows."""

import json

from typer.testing import CliRunner

from diwift_dist.cli import app
from diwift_dist.executor import SerialExecutor
from diwift_dist.production.gates import Gates
from diwift_dist.runs.run import run_stages
from diwift_dist.synthetic import generate
from tests.support import BRIEF, QUICK

QUICK_FLAGS = [f"--set={key}={value}" for key, value in QUICK.items()]
BRIEF_FLAGS = [f"--set={key}={value}" for key, value in BRIEF.items()]
LENIENT = Gates(max_auc_drop=0.1, max_r2_drop=0.1, min_stability=0)


def customers(rows=900, seed=0):
    """The first rows of one long table, so that a larger one is the same table, grown."""
    table = generate("syn2", seed, 3000).table.drop(columns=["split", "x1", "x2", "x3", "x4", "x5"])
    return table.assign(id=[f"c{number}" for number in table.index], day=table.index // 10).head(rows)


def diwift(*arguments):
    """Run a command in this process; return its standard output and error."""
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout, result.stderr


def train_locally(settings, folder):
    run_stages(settings, folder, SerialExecutor())


def retraining_settings(settings, folder, table, **split):
    table.to_parquet(folder / "table.parquet")
    data = {"tables": [str(folder / "table.parquet")], "target": "label"}
    return settings.updated({"data": data | (split or {"id_column": "id", "drop": ["day"]}), "engine.kind": "local"})


def model_bytes(run):
    return {file.name: file.read_bytes() for file in (run / "model").iterdir()}


def read_json(file):
    return json.loads(file.read_text())
