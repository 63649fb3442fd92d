"""The commands on a real PostgreSQL server."""

import json
import sqlite3

import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from diwift_dist.cli import app
from diwift_dist.errors import InputError
from tests.flow_support import customers
from tests.support import BRIEF

QUERY = "SELECT * FROM applications ORDER BY id"
OPTIONS = ["--target", "label", "--engine", "local", *(f"--set={key}={value}" for key, value in BRIEF.items())]


def diwift(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.mark.slow
@pytest.mark.usefixtures("short_teacher")
def test_a_run_and_its_predictions_are_those_of_the_file_and_hold_no_password(postgres, tmp_path):
    table, file, run = (
        customers(400).drop(columns="day").assign(id=range(400)),
        tmp_path / "t.parquet",
        tmp_path / "sql",
    )
    table.to_parquet(file)
    postgres.load("applications", pa.table(table))
    shown = diwift("inspect", postgres.uri, "--query", QUERY)
    diwift("run", file, *OPTIONS, "--drop", "x6", "--out", tmp_path / "file")
    shown += diwift("run", postgres.uri, "--query", QUERY, *OPTIONS, "--drop", "x6", "--out", run)
    diwift("predict", tmp_path / "file", file, "--keep", "id", "--out", tmp_path / "file.csv")
    shown += diwift("predict", run, postgres.uri, "--query", QUERY, "--keep", "id", "--out", tmp_path / "sql.csv")
    assert (tmp_path / "sql.csv").read_text() == (tmp_path / "file.csv").read_text()
    assert len(pd.read_csv(tmp_path / "sql.csv")) == 400

    held_out = ["--query", f"{QUERY} LIMIT 300", "--test-query", f"{QUERY} OFFSET 300", "--audit-column", "x7"]
    shown += diwift("run", postgres.uri, *held_out, *OPTIONS, "--previous", run, "--out", tmp_path / "next")
    data = json.loads((tmp_path / "next/config.json").read_text())["settings"]["data"]
    assert (data["tables"], data["test"], data["drop"]) == ([postgres.address], postgres.address, ["x6"])
    assert postgres.address in shown
    assert "s3cret" not in shown
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_a_job_takes_no_password():
    with pytest.raises(InputError, match="set PGPASSWORD"):
        diwift("submit", "--dashboard", "none", "--", "run", "t.csv", "--valid=postgresql://a:s3cret@localhost/b")


def test_an_output_cannot_replace_the_database(tmp_path):
    sqlite3.connect(file := tmp_path / "a.csv").close()
    with pytest.raises(InputError, match="would overwrite or join the input"):
        diwift("predict", tmp_path / "run", f"sqlite:///{file}", "--query", "SELECT 1", "--out", file)
