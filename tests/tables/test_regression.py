import json

import numpy as np
import pandas as pd
import pytest

from diwift_dist.cli.tables import describe
from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables import limits
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.ingest import from_files
from diwift_dist.tables.ingest.plan import make_plan
from diwift_dist.tables.rows import BootstrapSource, Rows, sample
from diwift_dist.tasks import Regression
from diwift_dist.tasks.scaling import quantile_edges
from tests.tables.samples import from_frame, ingested, rows_of

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=600).round(3)})
TARGETS = {
    "normal": RNG.normal(size=600),
    "skewed": np.exp(2 * RNG.normal(size=600)),
    "heavy-tailed": RNG.standard_cauchy(600),
    "counts": RNG.poisson(3, 600).astype(float),
    "zero-inflated": (RNG.random(600) < 0.03) * RNG.gamma(2, 900, 600).round(2),
    "capped": np.minimum(RNG.normal(size=600), -1),
    "two values": RNG.integers(0, 2, 600).astype(float),
}


def regression(y, X=X, **options):
    return dataset_from_frames(X, y, task="regression", **options)


def every_row(data):
    rows = Rows.concatenate([rows_of(source) for source in (data.train, data.valid, data.test) if source])
    return rows.take(np.argsort(rows.ids))


@pytest.mark.parametrize("name", TARGETS)
def test_labels_are_standardised_and_do_not_depend_on_the_units(name):
    y = TARGETS[name]
    data = regression(y)
    train = data.train.shard(0)
    assert (data.encoder.task, train.labels.dtype) == (Regression(), np.float32)
    assert (train.labels.mean(), train.labels.std()) == pytest.approx((0, 1), abs=1e-5)
    np.testing.assert_array_equal(train.targets, y[train.ids])
    for changed in (y * 1000, y + 1e9, y * 1e-30):
        before, after = rows_of(data.train), rows_of(regression(changed).train)
        for field in ("ids", "labels", "bins"):
            np.testing.assert_array_equal(getattr(after, field), getattr(before, field))


def test_labels_give_back_the_target_to_within_half_a_step():
    data = regression(TARGETS["normal"] * 50 + 7)
    encoder, rows = Encoder.from_json(json.loads(json.dumps(data.encoder.to_json()))), data.valid.shard(0)
    assert np.abs(encoder.decode_targets(rows.labels) - rows.targets).max() < 0.51 * 50 / 64
    np.testing.assert_array_equal(encoder.encode_labels(rows.targets), rows.labels)


def test_a_wild_value_is_clipped_for_training_only():
    data = regression(np.r_[1e12, TARGETS["normal"][1:]], X_val=X, y_val=TARGETS["normal"])
    rows = data.train.shard(0)
    assert rows.labels[1:].std() > 0.8
    assert rows.targets[0] == 1e12
    assert any("no column explains, in 1 of the training rows" in notice for notice in data.notices)


def test_strata_are_quantile_bins_that_keep_ties_together():
    assert quantile_edges(np.arange(40.0), np.ones(40)) == (10, 20, 30)
    assert quantile_edges(np.r_[np.zeros(97), 5, 6, 7], np.ones(100)) == (5,)
    assert quantile_edges(np.r_[1, 2, np.full(98, 9.0)], np.ones(100)) == (9,)
    data = regression(TARGETS["skewed"])
    assert (data.train.stratum_counts.tolist(), data.valid.stratum_counts.tolist()) == ([48] * 10, [12] * 10)
    bag = BootstrapSource(data.train, 0).shard(0)
    assert np.bincount(bag.strata, bag.weights).tolist() == [48] * 10


def test_a_sorted_file_in_many_blocks_is_stratified_whatever_its_units(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ROWS", 256)
    y, found = np.sort(TARGETS["skewed"]), []
    for changed in (y, y * 1000, y + 1e9):
        data = from_frame(X.assign(label=changed), tmp_path, task="regression")
        assert data.test.stratum_counts.tolist() == [12] * 10
        np.testing.assert_array_equal(every_row(data).targets, changed)
        train = rows_of(data.train)
        found.append((train.ids.tolist(), train.labels.tolist(), train.bins.tolist()))
    assert found[0] == found[1] == found[2]


def test_a_target_is_read_as_any_column_of_numbers_is(tmp_path):
    spelled = ["1.234,50 €", "", "(7,25)", "n/a", "2.000", "-", *(f"{row},5" for row in range(594))]
    X.assign(label=spelled).to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    for data in (ingested(tmp_path / "table.csv", task="regression"), regression(spelled)):
        assert every_row(data).targets[:4].tolist() == [1234.5, -7.25, 2000, 0.5]
        assert "Left out 3 rows with no target." in data.notices


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.full(600, 2.5), "is constant: it is 2.5"),
        (np.full(600, np.nan), "is empty in every row"),
        (np.r_[np.arange(599), np.inf], r"60[01], column '\w+': 'inf' is infinite"),
        (np.r_[np.arange(599), 1e200], "too large"),
        (np.resize(["low", "high"], 600), "'low' is not a number.*DIWIFTClassifier"),
        ([*map(str, range(599)), "12 kg"], "'12 kg' is not a number, as a regression target must be$"),
    ],
)
def test_a_target_that_cannot_be_learned_is_named(y, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        regression(y)
    with pytest.raises(InputError, match=cause):
        from_frame(X.assign(label=y), tmp_path, task="regression")


@pytest.mark.parametrize("y", [TARGETS["normal"], np.arange(600), np.arange(40) * 3, [f"${n}.50" for n in range(600)]])
def test_classification_of_a_quantity_points_to_regression(y, tmp_path):
    with pytest.raises(InputError, match=r"--task regression.*DIWIFTRegressor"):
        dataset_from_frames(X[: len(y)], y)
    with pytest.raises(InputError, match="--task regression"):
        from_frame(X[: len(y)].assign(label=y), tmp_path)


def test_many_numbered_classes_get_a_notice_and_ids_no_such_advice():
    assert "--task regression" in " ".join(dataset_from_frames(X, np.arange(600) % 30).notices)
    assert not dataset_from_frames(X, np.arange(600) % 10).notices
    with pytest.raises(InputError, match="must be a class label"):
        dataset_from_frames(X, [f"order {row}" for row in range(600)])


@pytest.mark.parametrize("name", ["skewed", "zero-inflated"])
def test_a_column_that_gives_the_target_away_is_noticed(name):
    y = TARGETS[name]
    (notice,) = (
        text for text in regression(y, X.assign(tax=0.2 * y, hint=y + 3 * y.std() * X.x)).notices if "away" in text
    )
    assert notice.startswith("'tax' alone nearly gives the target away")


@pytest.mark.parametrize("small_bytes", [1 << 20, 0])
def test_inspect_shows_the_range_of_the_target(small_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(from_files, "_SMALL_BYTES", small_bytes)
    X.assign(label=np.resize(["$5", "$1,200", "$30"], 600)).to_csv(tmp_path / "table.csv", index=False)
    plan = make_plan(DataSettings(tables=[str(tmp_path / "table.csv")], target="label", task="regression"))
    text = describe(from_files.preview(plan))
    assert "5 to 1200, median 30" in text
    assert ("train: 360 rows" in text) == bool(small_bytes)


def homes_and_plants(marked):
    rng, rows = np.random.default_rng(0), 8000
    frame = pd.DataFrame({"kind": rng.choice(list("abcdefgh"), rows), "size": rng.lognormal(0, 0.3, rows)})
    plants = np.arange(rows) % 1700 == 0
    if marked == "level":
        frame.loc[plants, "kind"] = "plant"
    elif marked == "number":
        frame.loc[plants, "size"] += 5
    elif marked == "gap":
        frame.loc[plants, "size"] = np.nan
    target = np.where(plants, 200_000, 1000) * rng.lognormal(0, 0.1, rows)
    target[1] = 1e12
    return regression(target, frame, X_val=frame[2:200], y_val=target[2:200]), plants


@pytest.mark.parametrize("marked", ["level", "number", "gap"])
def test_large_values_that_a_column_marks_are_kept_beside_a_typo(marked):
    data, plants = homes_and_plants(marked)
    rows = data.train.shard(0)
    kept = data.encoder.decode_targets(rows.labels)
    np.testing.assert_allclose(kept[plants], rows.targets[plants], rtol=0.001)
    assert kept[1] < 400_000
    assert np.isin(np.flatnonzero(plants), sample(data.train, 500, seed=0).ids).all()


def test_large_values_that_no_column_marks_are_clipped():
    data, _ = homes_and_plants(None)
    assert data.encoder.decode_targets(data.train.shard(0).labels).max() < 5000
