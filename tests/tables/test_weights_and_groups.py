import numpy as np
import pytest

from diwift_dist.config import Settings
from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.runs.stages import FolderStages
from diwift_dist.runs.tracking import ingested
from diwift_dist.storage import Location
from diwift_dist.tables import limits
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.ingest.plan import groups_of, read_groups
from diwift_dist.tables.rows import Rows
from tests.tables.samples import customers, from_frame, rows_of


def test_a_weight_column_weights_every_split_and_is_no_feature(tmp_path):
    table = customers(120).assign(weight=np.resize(["0", "0,5", "2", "3,5"], 120))
    from_file = from_frame(table, tmp_path, weight_column="Weight")
    in_memory = dataset_from_frames(
        table.drop(columns="label"), table.label, settings=DataSettings(weight_column="weight")
    )
    for data in (from_file, in_memory):
        rows = Rows.concatenate([rows_of(source) for source in (data.train, data.valid, data.test) if source])
        np.testing.assert_array_equal(rows.weights, np.array([0, 0.25, 1, 1.75])[rows.ids % 4])
        assert len(rows) == 90
        assert "Left out 30 rows of weight zero." in data.notices
        assert "weight" not in data.encoder.names


def test_a_weighted_target_has_weighted_mean_zero_and_variance_one():
    table = customers(100)
    train = dataset_from_frames(table[["age"]], table.visits, sample_weight=table.visits, task="regression").train
    rows = train.shard(0)
    moments = [np.average(rows.labels**power, weights=rows.weights) for power in (1, 2)]
    assert moments == pytest.approx([0, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("weight", "cause"), [("-1", "is negative"), ("", "is missing"), ("inf", "is infinite"), ("x", "is not a number")]
)
def test_a_bad_weight_is_refused_by_line(weight, cause, tmp_path):
    with pytest.raises(InputError, match=f"line 61, column 'weight': .* {cause}"):
        from_frame(customers().assign(weight=["1"] * 59 + [weight]), tmp_path, weight_column="weight")


def test_auditing_a_column_that_was_left_out_reuses_the_dataset(tmp_path):
    customers().assign(shop=np.arange(60) % 20).to_csv(tmp_path / "table.csv", index=False)

    def dataset(**data):
        given = {"tables": [str(tmp_path / "table.csv")], "target": "label", "group_column": "shop", **data}
        return ingested(Settings(data=given), FolderStages(Location.of(tmp_path / "stages")), SerialExecutor())

    first = dataset(drop=["city", "age"])
    for later in (dataset(audit_columns=["AGE", "city", "shop"]), dataset(drop=["city", "age"], audit_columns=["age"])):
        assert (later.key, later.facts["ingest_key"]) == (first.key, first.facts["ingest_key"])
    assert "visits" not in dataset(audit_columns=["visits"]).encoder.names
    with pytest.raises(InputError, match="no column 'sex' for --audit-column"):
        dataset(audit_columns=["sex"])


def test_groups_are_read_for_the_rows_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ROWS", 256)
    table, ids = customers(700), np.r_[699, 3, 3, 255, 256, np.arange(0, 700, 7)]
    table[:600].to_csv(tmp_path / "train.csv", index=False)
    table[600:].to_parquet(tmp_path / "test.parquet")
    paths = {"tables": [str(tmp_path / "train.csv")], "test": str(tmp_path / "test.parquet")}
    data = DataSettings(**paths, target="label", audit_columns=["City", "age"])
    groups = read_groups(data, ids)
    assert np.array(groups["city"].names)[groups["city"].codes].tolist() == table["city"][ids].tolist()
    ages = groups_of("age", table["age"][ids])
    assert (groups["age"].names, groups["age"].codes.tolist()) == (ages.names, ages.codes.tolist())
    assert len(set(ages.codes)) == 5
    with pytest.raises(InputError, match="fewer rows"):
        read_groups(data, np.array([700]))
