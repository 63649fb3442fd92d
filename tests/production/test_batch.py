from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from diwift_dist.config import Settings
from diwift_dist.errors import ChangedInputError, InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.predict.histograms import Histograms
from diwift_dist.predict.table import Summary
from diwift_dist.production.batch import score_batch
from diwift_dist.production.drift import DriftLimits, Profile, drift, population_stability_index
from diwift_dist.storage import Location
from tests.flow_support import customers


def score(home, folder, table, allowed=(), **options):
    table.to_csv(folder / "batch.csv", index=False)
    settings = Settings().updated({"data.tables": [str(folder / "batch.csv")], "review.allow_changed": allowed})
    return score_batch(settings, home, ["id"], DriftLimits(), lambda *_: nullcontext(SerialExecutor()), **options)


@pytest.mark.slow
def test_a_batch_is_scored_without_what_is_down_and_not_judged_for_drift(home, tmp_path):
    table = customers(100, seed=1)
    assert "x9" in {found.column for found in score(home, tmp_path, table).columns}
    batch = score(home, tmp_path, table, unavailable=["x9"])
    assert (batch.rows, batch.unchanged, batch.columns, batch.answers) == (100, False, [], [])
    assert not pd.read_parquet(batch.predictions.path)["columns_used"].str.contains("x9").any()


@pytest.mark.slow
def test_a_batch_is_scored_once_and_only_changed_columns_drift(home, tmp_path):
    table = customers(400, seed=1)
    batch = score(home, tmp_path, table)
    assert (batch.rows, batch.drifted, batch.unchanged) == (400, [], False)
    assert pd.read_parquet(batch.predictions.path)["id"].tolist() == table["id"].tolist()
    again = score(home, tmp_path, table)
    assert (again.unchanged, again.predictions) == (True, batch.predictions)
    (batch.predictions.parent / "drift.json").write_bytes(b'{"rows": 4')
    assert score(home, tmp_path, table) == batch

    moved = score(home, tmp_path, table.assign(x9=table["x9"] + 2, x7=table["x7"].mask(table.index % 2 == 0)))
    columns = {record.column: record for record in moved.columns}
    assert {name for name, record in columns.items() if record.input_drift} == {"x7", "x9"}
    assert (columns["x7"].missing_before, columns["x7"].missing_now) == (0, 0.5)
    assert score(home, tmp_path, table.head(8)).drifted == []  # a large index, but by chance
    assert score(home, tmp_path, table.head(0)).rows == 0


@pytest.mark.slow
def test_a_batch_with_an_empty_column_is_written_only_when_that_is_allowed(home, tmp_path):
    table = customers(100, seed=2).assign(x9=None)
    before = set(Path(home.path).rglob("*.parquet"))
    with pytest.raises(ChangedInputError, match=r"allow_changed: \['x9'\]"):
        score(home, tmp_path, table)
    assert set(Path(home.path).rglob("*.parquet")) == before
    assert "x9" in score(home, tmp_path, table, ["x9"]).drifted


def test_a_column_read_more_often_drifts_though_its_values_do_not():
    counts = Histograms({"age": np.array([500, 500, 0])})
    baseline = Profile(edges={"age": [0.0]}, counts={"age": [500, 500, 0]}, reads={"age": 300}, rows=1000)
    for reads, drifted in ((350, False), (500, True)):
        (record,) = drift(baseline, Summary(1000, Counter(age=reads), histograms=counts), DriftLimits())
        assert (record.input_drift, record.read_drift) == (False, drifted)


def test_the_index_matches_its_formula():
    index = population_stability_index(np.array([500_000, 500_000, 0]), np.array([250_000, 750_000, 0]))
    assert index == pytest.approx(np.log(3) / 4, rel=1e-4)


def test_scoring_before_any_model_is_current_says_so(tmp_path):
    with pytest.raises(InputError, match="no current model"):
        score(Location.of(tmp_path), tmp_path, customers(10))
