"""Tables in which some cells were never fetched."""

import numpy as np
import pandas as pd
import pytest

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.storage import Location
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.ingest.from_files import ingest, open_dataset
from diwift_dist.tables.log_columns import EXPLORED, UNFETCHED, listing
from diwift_dist.tables.rows import Rows, in_memory, is_unfetched
from diwift_dist.tables.scorable import scorable, whole_dataset

ODD = 'Größe, "net"; [x]'


def logged(table, unfetched, explore=0.0, seed=0):
    """`unfetched` is a frame of bools for some of the table's columns."""
    explored = np.random.default_rng(seed).random(len(table)) < explore
    unfetched = unfetched & ~explored[:, None]
    names = unfetched.columns.to_numpy()
    lists = [listing(names[row].tolist()) for row in unfetched.to_numpy()]
    blanked = table.mask(unfetched.reindex(columns=table.columns, fill_value=False))
    return blanked.assign(**{UNFETCHED: lists, EXPLORED: np.where(explored, explore, np.nan)})


def applicants(rows=400, explore=0.1):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"age": rng.normal(size=rows), ODD: rng.normal(size=rows), "plan": rng.choice([*"abc"], rows)})
    table[ODD] = table[ODD].mask(rng.random(rows) < 0.2)
    log = logged(table, pd.DataFrame({ODD: table["age"] < 0, "plan": True}), explore)
    return log, (table["age"] > rng.logistic(size=rows)).astype(int)


def every_row(data):
    rows = Rows.concatenate([in_memory(source) for source in (data.train, data.valid, data.test) if source])
    return rows.take(np.argsort(rows.ids))


def from_files(folder, **tables):
    for name, table in tables.items():
        path = folder / name.replace("_", ".")
        table.to_csv(path, index=False) if name.endswith("csv") else table.to_parquet(path)
    settings = DataSettings(tables=[str(folder / name.replace("_", ".")) for name in tables], target="y")
    ingest(settings, 0, Location.of(folder / "data"), SerialExecutor())
    return open_dataset(Location.of(folder / "data"))


@pytest.mark.parametrize("form", ["frame", "log_csv", "log_parquet", "lists", "lists_csv", "lists_parquet"])
def test_a_cell_that_was_not_fetched_stays_apart_from_a_missing_one(form, tmp_path):
    log, y = applicants()
    explored = log[EXPLORED].notna().to_numpy()
    if form.startswith("lists"):
        log[UNFETCHED] = [[name for name in (ODD, "plan") if listing([name])[1:-1] in text] for text in log[UNFETCHED]]
    data = from_files(tmp_path, **{form: log.assign(y=y)}) if "_" in form else dataset_from_frames(log, y)
    rows = every_row(data)
    assert data.encoder.names == ["age", ODD, "plan"]
    expected = np.c_[np.zeros(len(log), bool), (log["age"] < 0) & ~explored, ~explored]
    np.testing.assert_array_equal(is_unfetched(rows.cells), expected)
    np.testing.assert_array_equal(np.isnan(rows.cells), log.iloc[:, :3].isna())
    np.testing.assert_allclose(rows.explored, 0.1 * explored)
    assert data.facts["log"]["explored"] == explored.sum()


def test_what_stands_in_an_unfetched_cell_changes_nothing():
    log, y = applicants()
    junk = log.assign(plan=log["plan"].fillna("none"))
    junk.loc[log[UNFETCHED].str.contains("net"), ODD] = 1e9
    assert dataset_from_frames(junk, y).key == dataset_from_frames(log, y).key


def test_a_whole_history_may_come_before_a_log(tmp_path):
    (log, y), (whole, _) = applicants(), applicants(200, explore=1)
    data = from_files(tmp_path, old_csv=whole.iloc[:, :3].assign(y=y), new_csv=log.assign(y=y))
    gaps = is_unfetched(every_row(data).cells).any(axis=1)
    assert not gaps[:200].any()
    assert gaps[200:].sum() == log[EXPLORED].isna().sum()


def test_empty_log_columns_make_no_log():
    log, y = applicants(explore=1)
    data, plain = dataset_from_frames(log, y), dataset_from_frames(log.iloc[:, :3], y)
    assert "log" not in data.facts
    assert data.train.rows.arrays().keys() == plain.train.rows.arrays().keys()
    np.testing.assert_array_equal(data.train.rows.cells, plain.train.rows.cells)


def test_a_column_that_was_never_fetched_stays_in_the_schema():
    data = dataset_from_frames(*applicants(explore=0))
    assert data.encoder.names[-1] == "plan"
    assert data.facts["log"]["never_fetched"] == ["plan"]
    assert whole_dataset(data) is None


@pytest.mark.parametrize(("column", "value"), [(UNFETCHED, "plan; age"), (EXPLORED, 5), (EXPLORED, "yes")])
def test_an_unreadable_log_column_is_refused(column, value):
    log, y = applicants()
    with pytest.raises(InputError, match=f"{column} must"):
        dataset_from_frames(log.assign(**{column: value}), y)


def test_a_renamed_column_is_pointed_out():
    log, y = applicants()
    assert any(
        "'plan', which the table lacks" in notice
        for notice in dataset_from_frames(log.rename(columns={"plan": "tariff"}), y).notices
    )


def test_explored_rows_stand_in_for_those_that_cannot_be_scored():
    log, y = applicants(6000, explore=0.05)
    rows = every_row(dataset_from_frames(log, y))
    kept = scorable(rows, np.array([True, True, False]))
    assert not is_unfetched(kept.cells[:, 1]).any()
    assert kept.cells[:, 0].mean() > 0.6
    assert np.average(kept.cells[:, 0], weights=kept.weights) == pytest.approx(rows.cells[:, 0].mean(), abs=0.07)
    assert np.ptp(kept.weights[kept.cells[:, 0] > 0.2]) < 1e-6  # no row there was left out
