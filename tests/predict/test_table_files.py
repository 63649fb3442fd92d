"""Scoring with models that are built by hand: who reads the file, a file that changes, and regression."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from diwift_dist.cli import app
from diwift_dist.errors import InputError
from diwift_dist.model.format import save_model
from diwift_dist.model.intervals import Spread
from diwift_dist.predict.incoming import IncomingBlock, IncomingSpan
from diwift_dist.predict.scorer import Scorer
from diwift_dist.predict.table import Scoring
from diwift_dist.storage import Location
from diwift_dist.tables import limits
from tests.model import built
from tests.model.test_intervals import calibrated
from tests.tables.samples import Elsewhere

MODEL = built.model()
ROWS = built.rows(2500).assign(ref=np.arange(2500))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ROWS", 256)
    (tmp_path / "in").mkdir()
    ROWS[:2400].to_parquet(tmp_path / "in" / "a.parquet", row_group_size=700)
    ROWS[2400:].to_parquet(tmp_path / "in" / "b.parquet")
    return tmp_path / "in"


def scored(table, executor=None):
    out = table.parent / "out.parquet"
    Scoring(Scorer.of(MODEL), str(table), Location.of(out), keep=["ref"], reasons=False).run(executor)
    return pd.read_parquet(out)


def test_the_output_is_the_same_whoever_reads_the_rows(folder):
    alone, seeing, blind = scored(folder), Elsewhere(), Elsewhere(hidden=folder)
    assert alone["ref"].tolist() == list(range(2500))
    for workers in (seeing, blind):
        pd.testing.assert_frame_equal(scored(folder, workers), alone, check_exact=True)
    assert [len(blocks) for blocks in seeing.results_for(IncomingSpan)] == [3, 3, 3, 1, 1]
    assert not seeing.results_for(IncomingBlock)
    assert len(blind.results_for(IncomingBlock)) == 11


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
@pytest.mark.parametrize("rows", [600, 2500])
def test_a_table_that_is_rewritten_meanwhile_is_refused_and_the_old_output_stays(name, rows, folder):
    table, out = folder / name, folder / "out.parquet"
    save = pd.DataFrame.to_csv if name.endswith(".csv") else pd.DataFrame.to_parquet

    class Interrupted(Elsewhere):
        def map(self, function, items):
            save(ROWS[::-1][:rows], table, index=False)
            return super().map(function, items)

    save(ROWS, table, index=False)
    out.write_text("yesterday's")
    with pytest.raises(InputError, match="changed while it was being read"):
        scored(table, Interrupted())
    assert out.read_text() == "yesterday's"


def test_regression_writes_numbers_intervals_and_reasons_in_the_targets_units(tmp_path):
    model, rows = built.model("regression"), ROWS[:30]
    cells = model.encoder.encode(rows).cells
    rows.to_parquet(tmp_path / "in.parquet")

    def predict(model, *options):
        save_model(model, Location.of(tmp_path / "model"))
        paths = [tmp_path / "model", tmp_path / "in.parquet", "--out", tmp_path / "out.parquet"]
        result = CliRunner().invoke(app, ["predict", *map(str, paths), *options], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return pd.read_parquet(tmp_path / "out.parquet")

    out = predict(model)
    assert list(out) == ["prediction", "columns_used", "cost", "reasons", "input_flags"]
    np.testing.assert_allclose(out["prediction"], built.estimator(model).predict(rows))
    shares = [np.array(re.findall(r"\(([-+][\d.]+)\)", text), float) for text in out["reasons"]]
    assert all((np.diff(np.abs(row)) <= 0).all() for row in shares)
    np.testing.assert_allclose([row.sum() for row in shares], out["prediction"] - model.explain(cells).base, atol=0.1)

    errors = (out["prediction"].to_numpy(), model.masks(cells), np.arange(1.0, 31), np.ones(30))
    model = replace(model, intervals=calibrated(Spread.fit(*errors), *errors))
    out = predict(model, "--interval", "0.8")
    np.testing.assert_allclose(out[["lower", "upper"]], model.predict_interval(cells, 0.8))
    with pytest.raises(InputError, match="Intervals are for regression"):
        predict(MODEL, "--interval", "0.8")
