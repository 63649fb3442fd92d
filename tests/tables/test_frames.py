import numpy as np
import pandas as pd
import pytest

from benchmarks.datasets import dataset_from_table
from diwift_dist.errors import InputError
from diwift_dist.synthetic import generate
from diwift_dist.tables.frames import dataset_from_frames
from tests.tables.samples import customers

Y = np.tile([0, 1], 200)


def schema(**columns):
    rng = np.random.default_rng(0)
    return dataset_from_frames(pd.DataFrame({"x": rng.normal(size=len(Y)), **columns}), Y)


def test_object_string_and_category_give_the_same_dataset():
    frame = customers().drop(columns="label")
    keys = {dataset_from_frames(frame.astype({"city": kind}), Y[:60]).key for kind in (object, "string", "category")}
    assert len(keys) == 1


def test_useless_columns_are_set_aside_with_a_notice():
    rng = np.random.default_rng(1)
    data = schema(
        constant=1.5,
        word="same",
        empty=np.nan,
        blank="",
        counter=np.arange(400) + 1,
        customer_id=rng.permutation(10_000)[:400],
        note=[f"call back {number}" for number in range(400)],
    )
    assert data.encoder.names == ["x"]
    assert all(repr(name) in " ".join(data.notices) for name in data.encoder.set_aside)


def test_real_features_are_not_taken_for_ids():
    rng = np.random.default_rng(1)
    data = schema(
        weight=rng.permutation(10**6)[:400],
        seconds=np.cumsum(rng.integers(1, 9, 400)),
        heat_index=rng.normal(size=400),
        paid=rng.permutation(10**6)[:400],
        store_id=rng.integers(0, 20, 400),
        ticked=np.where(Y * rng.random(400) > 0.5, 1, np.nan),
    )
    assert not data.encoder.set_aside
    assert dataset_from_frames(np.arange(400)[:, None], Y).encoder.names == ["x0"]


def test_every_level_that_repeats_is_kept():
    codes = np.random.default_rng(0).zipf(1.2, 30_000) % 100_000
    data = dataset_from_frames(pd.DataFrame({"shop": [f"s{code}" for code in codes]}), np.tile([0, 1], 15_000))
    levels = data.encoder.columns[0].levels
    counts = pd.Series(codes[data.train.shard(0).ids]).value_counts()
    assert set(levels) == {f"s{code}" for code in counts.index[counts > 1]}
    assert levels[:2] == ("s1", "s2")


def test_a_few_numbers_and_a_word_are_categories_but_a_typo_is_refused():
    assert schema(doors=np.tile(["2", "3", "4", "5more"], 100)).encoder.columns[1].kind == "category"
    with pytest.raises(InputError, match="row 400, column 'age': '4o' is not a number"):
        schema(age=[*map(str, np.arange(399) % 50), "4o"])


def test_numbers_with_many_words_among_them_are_set_aside_for_that_reason():
    data = schema(dose=[f"{row / 7}" if row % 8 else "<0.1" for row in range(400)])
    assert data.encoder.set_aside == {"dose": "it mixes numbers with text such as '<0.1'"}


def test_less_common_types():
    data = schema(
        month=pd.period_range("2020-01", periods=400, freq="M"),
        zoned=pd.date_range("2020", periods=400, freq="7h", tz="Europe/Paris"),
        wait=pd.to_timedelta(Y, "h"),
        count=pd.array([None, *Y[1:]], "Int64"),
        flag=pd.array([None, *Y[1:]], "boolean"),
        broken=pd.Series(["a\udc80", "b"] * 200, dtype=object),
    )
    assert [column.kind for column in data.encoder.columns[1:]] == ["date"] * 2 + ["number"] * 2 + ["category"] * 2


def test_infinity_is_refused_by_column():
    with pytest.raises(InputError, match=r"column 'ratio'.*infinite"):
        schema(ratio=np.r_[np.ones(399), np.inf])


@pytest.mark.parametrize("factor", [1e-200, 1000, 1e200])
def test_units_do_not_change_the_cells(factor):
    values = np.exp(2 * np.random.default_rng(0).normal(size=400))
    cells = schema(plain=values, scaled=values * factor).train.shard(0).cells
    np.testing.assert_allclose(cells[:, 1], cells[:, 2], rtol=1e-6)
    assert len(np.unique(cells[:, 1])) == len(cells)


def test_the_encoder_sees_training_rows_only():
    frame = customers(200).drop(columns="label")
    first = dataset_from_frames(frame, Y[:200], frame[:50], Y[:50])
    second = dataset_from_frames(frame, Y[:200], frame[:50].assign(age=500, city="Oslo"), Y[:50])
    assert first.encoder.columns == second.encoder.columns
    assert first.key != second.key
    assert any("50 cells of 'city'" in notice for notice in second.notices)


def test_three_positives_reach_training_and_validation():
    X, y = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) < 3
    data = dataset_from_frames(X, y)
    assert (data.train.stratum_counts.tolist(), data.valid.stratum_counts.tolist()) == ([157, 2], [40, 1])
    with pytest.raises(InputError, match="no row of class 'True'"):
        dataset_from_frames(X, np.arange(200) < 1)


def test_rows_without_weight_or_label_are_left_out():
    X = np.random.default_rng(0).normal(size=(12, 2))
    X.flags.writeable = False
    data = dataset_from_frames(X, [None, *"ababababab", "c"], sample_weight=[1] * 11 + [0])
    assert sorted([*data.train.shard(0).ids, *data.valid.shard(0).ids]) == list(range(1, 11))
    assert data.encoder.classes.tolist() == ["a", "b"]
    assert any("Left out 1 row" in notice for notice in data.notices)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (np.eye(6), np.ones(6), "only one class"),
        (np.eye(6), np.linspace(0, 1, 6), "continuous"),
        (np.eye(6), [0, 1], "6 rows, but 2 labels"),
        (np.ones((6, 2)), Y[:6], "no column to learn from"),
        (np.arange(6), Y[:6], "Reshape"),
        (np.eye(6) * 1j, Y[:6], "Complex"),
        (np.zeros((0, 2)), [], "0 sample"),
        (pd.DataFrame(np.eye(6)[:, :2], columns=["a", "a"]), Y[:6], "2 columns are named 'a'"),
        (np.zeros((2, 50_001)), Y[:2], "the limit is 50,000"),
    ],
)
def test_bad_input_is_named(X, y, cause):
    with pytest.raises(InputError, match=cause):
        dataset_from_frames(X, y)


def test_ids_are_positions_in_a_split_table():
    table = generate("syn1", rows=200).table.sample(frac=1, random_state=0)
    data = dataset_from_table(table)
    for split in ("train", "valid", "test"):
        rows = getattr(data, split).shard(0)
        assert rows.ids.tolist() == np.flatnonzero(table["split"] == split).tolist()
        np.testing.assert_array_equal(rows.cells, data.encoder.encode(table.iloc[rows.ids]).cells)
