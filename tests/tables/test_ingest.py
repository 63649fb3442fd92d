import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError, StorageError
from diwift_dist.storage import Location
from diwift_dist.tables import limits
from diwift_dist.tables.ingest import from_files
from diwift_dist.tables.ingest.from_files import check_input, fingerprint, open_dataset
from diwift_dist.tables.ingest.shards import _read
from diwift_dist.tables.rows import scan
from tests.tables.samples import Elsewhere, customers, from_frame, ingested, read_back, rows_of


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ROWS", 256)
    monkeypatch.setattr(limits, "SAMPLE_ROWS", 256)


def numbers(rows):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.integers(0, 10**5, rows), "label": (np.arange(rows) >= 0.8 * rows).astype(int)})


@pytest.mark.usefixtures("small_blocks")
def test_a_sorted_table_is_stratified_and_shuffled_across_shards(tmp_path):
    table = numbers(3000)
    data = from_frame(table, tmp_path)
    counts = [source.stratum_counts.tolist() for source in (data.train, data.valid, data.test)]
    assert counts == [[1440, 360], [480, 120], [480, 120]]
    assert data.train.shard_count >= 8
    for rows in scan(data.train):
        assert len(rows) <= 256
        assert 0.1 < rows.labels.mean() < 0.3
        assert abs(np.corrcoef(rows.ids, np.arange(len(rows)))[0, 1]) < 0.25
    pd.testing.assert_frame_equal(read_back(data)[["x", "label"]], table, check_dtype=False)
    assert not list(tmp_path.glob("shards-*/scratch"))


@pytest.mark.usefixtures("small_blocks")
def test_the_result_depends_on_the_seed_but_not_on_the_executor_or_format(tmp_path):
    table = numbers(1500)
    table.to_parquet(tmp_path / "table.parquet", row_group_size=100)
    data = from_frame(table, tmp_path)
    assert from_frame(table, tmp_path, executor=Elsewhere()).key == data.key
    assert ingested(tmp_path / "table.parquet").train.shards == data.train.shards
    assert from_frame(table, tmp_path, seed=1).key != data.key


@pytest.mark.engine
def test_ray_workers_write_the_same_shards(tmp_path, ray_executor):
    table = numbers(4 * limits.BLOCK_ROWS + 1)
    assert from_frame(table, tmp_path, executor=ray_executor).key == from_frame(table, tmp_path).key


@pytest.mark.usefixtures("small_blocks")
def test_a_rare_flag_outside_the_sample_is_kept(tmp_path):
    table = numbers(3000).assign(flag=0, split=np.tile(["train"] * 8 + ["valid", "test"], 300))
    table.loc[1234, "flag"] = 1
    assert read_back(from_frame(table, tmp_path, split_column="split"))["flag"].sum() == 1


def test_given_splits_are_kept_and_a_missing_one_is_taken_from_training(tmp_path):
    table = customers(100).assign(part=["Train"] * 80 + ["TEST"] * 20)
    found = read_back(from_frame(table, tmp_path, split_column="part"))["split"]
    assert (found[80:] == "test").all()
    assert set(found[:80]) == {"train", "valid"}
    with pytest.raises(InputError, match="line 82, column 'part': 'later' is not train, valid or test"):
        from_frame(table.replace("TEST", "later"), tmp_path, split_column="part")


def test_other_tables_may_be_saved_differently(tmp_path):
    table = customers(120)
    table[40:80].to_parquet(tmp_path / "valid.parquet")
    table[80:][table.columns[::-1]].to_csv(tmp_path / "test.csv", sep=";", decimal=",", index=False)
    found = read_back(
        from_frame(table[:40], tmp_path, valid=str(tmp_path / "valid.parquet"), test=str(tmp_path / "test.csv"))
    )
    assert found["split"].tolist() == ["train"] * 40 + ["valid"] * 40 + ["test"] * 40
    np.testing.assert_array_equal(found["balance"], table["balance"])
    with pytest.raises(InputError, match="given twice"):
        from_frame(table, tmp_path, test=str(tmp_path / "table.csv"))


def test_a_group_stays_in_one_split(tmp_path):
    table = customers(300).assign(customer=np.arange(300) % 60)
    data = from_frame(table, tmp_path, group_column="customer")
    assert (read_back(data)["split"].groupby(table["customer"]).nunique() == 1).all()
    assert "customer" not in data.encoder.names


def test_a_row_keeps_its_split_as_the_table_grows(tmp_path):
    table = customers(400).assign(key=np.arange(400))
    before = read_back(from_frame(table[:200], tmp_path, id_column="key"))["split"]
    grown = table[::-1].astype({"key": float})
    after = read_back(from_frame(grown, tmp_path, id_column="key", seed=5))["split"].set_axis(grown.index).sort_index()
    assert after[:200].tolist() == before.tolist()
    # Saved models depend on this hash.
    assert before[:8].tolist() == ["train", "train", "valid", "train", "train", "train", "train", "train"]


@pytest.mark.usefixtures("small_blocks")
def test_a_later_test_split_holds_no_row_that_an_earlier_model_saw(tmp_path):
    table = customers(900).sort_values("joined", ignore_index=True)
    old = from_frame(table[:700], tmp_path, time_column="joined")
    shuffled = table.sample(frac=1, random_state=0, ignore_index=True)
    new = from_frame(shuffled, tmp_path, time_column="joined")
    times = shuffled["joined"].groupby(read_back(new)["split"])
    assert times.max()["train"] < times.min()["valid"] <= times.max()["valid"] < times.min()["test"]
    assert times.size().to_dict() == pytest.approx({"train": 540, "valid": 180, "test": 180}, abs=4)
    assert old.facts["seen_until"] < old.facts["test_from"] < new.facts["test_from"]


def test_segments(tmp_path):
    table = customers(100)
    data = from_frame(table, tmp_path, segment_column="city", drop=["city"])
    rows = rows_of(data.test)
    assert np.array(data.segment_names)[rows.segments].tolist() == table["city"][rows.ids].tolist()
    data = from_frame(table, tmp_path, segment_column="balance")
    rows = rows_of(data.train)
    assert len(set(rows.segments)) == 6
    np.testing.assert_array_equal(
        np.array(data.segment_names)[rows.segments] == "(missing)", table["balance"][rows.ids].isna()
    )


def test_rows_without_a_label_are_counted_and_keep_their_place(tmp_path):
    table = customers().astype({"age": object})
    table.loc[[3, 7], ["label", "age"]] = [["", "junk"], ["?", 30]]
    data = from_frame(table, tmp_path)
    assert "Left out 2 rows with no label." in data.notices
    assert read_back(data).index.tolist() == [row for row in range(60) if row not in (3, 7)]


@pytest.mark.parametrize("labels", [[3, 7], [False, True], ["007", "010"], ["a", "b", "c"]])
def test_labels_in_text_get_their_type(labels, tmp_path):
    classes = from_frame(customers().assign(label=np.resize(labels, 60)), tmp_path).encoder.classes.tolist()
    assert [(label, type(label)) for label in classes] == [(label, type(label)) for label in labels]


def test_three_positives_reach_every_split_and_two_are_refused(tmp_path):
    data = from_frame(customers(200).assign(label=np.arange(200) < 3), tmp_path)
    assert [source.stratum_counts[1] for source in (data.train, data.valid, data.test)] == [1, 1, 1]
    with pytest.raises(InputError, match="the test split has no row of class 'True'"):
        from_frame(customers(200).assign(label=np.arange(200) < 2), tmp_path)


def test_options_overrule_the_inferred_kind(tmp_path):
    table = customers(200).assign(order_id=np.arange(200))
    data = from_frame(table, tmp_path, categorical=["age"], numeric=["order_id"], drop=["Visits"])
    kinds = {column.name: column.kind for column in data.encoder.columns}
    assert kinds == {"age": "category", "balance": "number", "city": "category", "joined": "date", "order_id": "number"}


def test_a_wide_table(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 99, (20, 1000))).add_prefix("g")
    np.testing.assert_array_equal(
        read_back(from_frame(table.assign(label=[0, 1] * 10), tmp_path, shortlist=False))[table.columns], table
    )


def test_a_damaged_shard_is_noticed(tmp_path):
    data = from_frame(customers(), tmp_path)
    shard = next(tmp_path.glob("shards-0/test-*"))
    shard.write_bytes(shard.read_bytes()[::-1])
    _read.cache_clear()
    with pytest.raises(StorageError, match="damaged"):
        data.test.shard(0)
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(StorageError, match="missing or truncated"):
        open_dataset(Location.of(shard.parent))


def test_the_fingerprint_follows_content_alone(tmp_path):
    for name, text in {"a": "x\n1\n", "b": "x\n1\n", "c": "x\n2\n"}.items():
        (tmp_path / name).write_text(text)
    a, b, c = (fingerprint(DataSettings(tables=[str(tmp_path / name)])) for name in "abc")
    assert a == b != c


@pytest.mark.usefixtures("small_blocks")
def test_a_large_table_is_checked_by_its_beginning(tmp_path, monkeypatch):
    monkeypatch.setattr(from_files, "_SMALL_BYTES", 0)
    data, table = DataSettings(tables=[str(tmp_path / "t.csv")], target="label"), numbers(1000)
    table.assign(late=table["label"]).to_csv(data.tables[0], index=False)
    assert check_input(data)[0] == ["x", "late"]
    for faulty, cause in ((table.assign(label=1), "only one class"), (table.assign(x=np.inf), "line 2, column 'x'")):
        faulty.to_csv(data.tables[0], index=False)
        with pytest.raises(InputError, match=cause):
            check_input(data)


@pytest.mark.slow
def test_another_process_gives_the_same_shards_without_torch(tmp_path):
    script = (
        "import pathlib, sys; from tests.tables.samples import Elsewhere, ingested; "
        "print(ingested(pathlib.Path(sys.argv[1])).key, 'torch' in sys.modules)"
    )
    key = from_frame(customers(), tmp_path).key
    command = [sys.executable, "-c", script, tmp_path / "table.csv"]
    options = {"env": os.environ | {"PYTHONHASHSEED": "123"}, "cwd": Path(__file__).parents[2]}
    assert subprocess.check_output(command, text=True, **options).split() == [key, "False"]
