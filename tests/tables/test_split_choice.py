"""The split that the ingest chooses by itself, for copies, entities and time."""

import numpy as np
import pandas as pd
import pytest

from diwift_dist.config import Settings
from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.estimates import mean, proportion
from diwift_dist.executor import SerialExecutor
from diwift_dist.production.retrain import require_later_test_rows
from diwift_dist.runs.checks import check_settings
from diwift_dist.storage import Location
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.ingest import split_choice
from diwift_dist.tables.ingest.from_files import ingest, open_dataset
from diwift_dist.tables.rows import in_memory


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.integers(18, 80, rows), "tenure": rng.integers(0, 200, rows)})
    return table.assign(income=rng.normal(40, 9, rows).round(1), y=rng.random(rows) < 0.2)


def visits(entities=200, each=5):
    rng = np.random.default_rng(1)
    table = people(entities).assign(who=1000 + np.arange(entities)).loc[np.repeat(range(entities), each)]
    return table.assign(amount=rng.lognormal(size=len(table))).sample(frac=1, random_state=0).reset_index(drop=True)


def categories(rows, columns, levels):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abcdefghijklmnopqrst")[:levels], (rows, columns))).add_prefix("c")
    return table.assign(y=rng.random(rows) < 0.3)


def days(count):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(count) // 3, "D")


def of_frame(table, **arguments):
    return dataset_from_frames(table.drop(columns="y"), table["y"], **arguments)


def of_files(table, folder, files=1, **settings):
    paths = [str(folder / f"{at}.csv") for at in range(files)]
    for path, rows in zip(paths, np.array_split(np.arange(len(table)), files), strict=True):
        table.iloc[rows].to_csv(path, index=False)
    out = Location.of(folder / "out")
    out.make_folder()
    ingest(DataSettings(tables=paths, target="y", **settings), 0, out, SerialExecutor())
    return open_dataset(out)


def ids(data):
    return [in_memory(source).ids for source in (data.train, data.valid, data.test) if source is not None]


def kept_apart(data, values):
    sides = [set(np.asarray(values)[each]) for each in ids(data)]
    return all(sides) and sum(map(len, sides)) == len(set().union(*sides))


@pytest.mark.parametrize("table", [people(300), categories(300, 12, 4)], ids=["numbers", "categories"])
@pytest.mark.parametrize("row_id", [False, True])
def test_one_of_each_row_is_kept_across_files(table, row_id, tmp_path):
    originals = np.random.default_rng(0).permutation(np.repeat(range(300), 2 + np.arange(300) % 4))
    copied = table.iloc[originals].assign(**({"ref": [f"r{at}" for at in range(len(originals))]} if row_id else {}))
    data = of_files(copied, tmp_path, files=3)
    assert sorted(originals[np.concatenate(ids(data))]) == list(range(300))
    assert (in_memory(data.train).weights == 1).all()
    assert f"Left out {len(copied) - 300} copies" in " ".join(data.notices)


def test_oversampling_is_undone_and_given_validation_rows_stay():
    table, valid = people(400), people(100, seed=1)
    more = table[table["y"]].sample(240, replace=True, random_state=0)
    data = of_frame(pd.concat([table, more]), X_val=valid.drop(columns="y"), y_val=valid["y"])
    assert data.train.stratum_counts.tolist() == np.bincount(table["y"]).tolist()
    assert len(data.valid) == 100


def test_rows_that_differ_in_their_label_alone_are_kept_in_one_split():
    table = people(300)
    data = of_frame(pd.concat([table, table.assign(y=~table["y"])]))
    assert len(data.train) + len(data.valid) == 600
    assert kept_apart(data, np.tile(range(300), 2))


@pytest.mark.parametrize("shape", [(3000, 3, 3), (3000, 2, 20), (3000, 6, 4), (1000, 10, 2), (500, 1, 20)])
def test_rows_that_are_equal_by_chance_are_no_copies(shape):
    data = of_frame(categories(*shape))
    assert (data.facts["split"], len(data.train) + len(data.valid)) == ("stratified", shape[0])


@pytest.mark.parametrize("case", ["named", "unnamed", "dropped", "absent", "with row ids"])
def test_an_entity_keeps_its_rows_together_and_its_id_is_no_feature(case, tmp_path):
    table = visits()
    given = table.rename(columns={"who": "who" if case == "unnamed" else "CustomerID"})
    settings = {"dropped": {"drop": ["CustomerID"]}, "with row ids": {"id_column": "line"}}.get(case, {})
    given = given.drop(columns="CustomerID") if case == "absent" else given.assign(line=range(len(table)))
    data = of_files(given, tmp_path, files=2, **settings)
    assert kept_apart(data, table["who"])
    assert data.encoder.names == ["age", "tenure", "income", "amount"]
    test = in_memory(data.test)
    assert len(np.unique(test.groups)) == table["who"][test.ids].nunique()
    assert data.facts["split_reason"].startswith("Split by group")
    assert data.facts["split_reason"] in data.notices


def test_a_table_too_large_to_deal_splits_its_entities_by_hash(tmp_path, monkeypatch):
    monkeypatch.setattr(split_choice, "_MOST_ROWS_DEALT", 10)
    table = visits()
    assert kept_apart(of_files(table, tmp_path, files=2), table["who"])


def test_a_placeholder_id_is_not_one_entity():
    table = people(1000).assign(customer_id=np.where(np.arange(1000) < 400, 0, np.arange(1000) // 3))
    data = of_frame(table)
    assert data.facts["split"] == "group"
    assert all(0.3 < (each < 400).mean() < 0.5 for each in ids(data))


@pytest.mark.parametrize("name", ["region", "shop_id", "product_code", "x7"])
def test_a_code_of_many_levels_is_no_id(name):
    level = np.random.default_rng(2).integers(0, 150, 1500)
    table = people(1500).assign(**{name: [f"k{at}" for at in level]}, wider=level // 10 % 7, widest=level % 3)
    if name == "product_code":
        table = table.assign(price=np.sin(level), grams=np.cos(7 * level))
    data = of_frame(table)
    assert data.facts["split"] == "stratified"
    assert name in data.encoder.names


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%d/%m/%Y", "%Y%m%d", "%b %d, %Y"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_table_nearly_in_date_order_is_split_by_time(pattern, step, tmp_path):
    order = np.argsort(np.arange(600) + np.random.default_rng(0).normal(0, 20, 600))[::step]
    data = of_files(people(600).assign(applied=days(600).strftime(pattern)[order]), tmp_path, files=2)
    train, valid, test = (order[each] for each in ids(data))
    assert train.max() < valid.min()
    assert valid.max() < test.min()
    assert len(np.unique(in_memory(data.test).periods)) >= 10


@pytest.mark.parametrize(
    "column",
    [{"date_of_birth": days(600)}, {"applied": np.random.default_rng(0).permutation(days(600))}, {"debt": range(600)}],
)
def test_a_date_of_birth_a_shuffled_date_and_a_sorted_amount_are_not_the_time(column):
    assert of_frame(people(600).assign(**column)).facts["split"] == "stratified"


def test_entities_that_come_and_go_are_held_out_latest_first():
    table = visits().sort_values("who").assign(day=days(1000))
    train, valid = (table["who"].to_numpy()[each] for each in ids(of_frame(table)))
    assert train.max() < valid.min()


def test_entities_that_span_the_period_are_split_by_group_without_the_date():
    table = visits().assign(day=days(1000))
    data = of_frame(table)
    assert kept_apart(data, table["who"])
    assert "day" not in data.encoder.names


def test_random_split_turns_the_choice_off():
    data = of_frame(visits().assign(day=days(1000)), settings=DataSettings(random_split=True))
    assert data.facts["split_reason"] == "Split at random, as asked."
    assert data.facts["split"] == "stratified"
    assert "who" in data.encoder.names


def test_five_given_groups_are_enough():
    groups = np.arange(300) % 5
    assert kept_apart(of_frame(people(300), groups=groups), groups)


def test_validation_rows_take_weights_and_need_them():
    table, valid = people(200), people(50, seed=1)
    given = {"X_val": valid.drop(columns="y"), "y_val": valid["y"], "sample_weight": 1 + 3 * table["y"]}
    with pytest.raises(InputError, match="sample_weight_val"):
        of_frame(table, **given)
    weights = of_frame(table, **given, sample_weight_val=1 + 3 * valid["y"]).valid.shard(0).weights
    np.testing.assert_allclose(weights / weights.min(), 1 + 3 * valid["y"], rtol=1e-6)


@pytest.mark.parametrize("blank", [np.nan, 0])
def test_a_column_filled_for_one_outcome_alone_is_named_as_a_leak(blank):
    table, rng = people(1000), np.random.default_rng(3)
    table["recovered"] = np.where(table["y"] & (rng.random(1000) < 0.6), 1 + rng.random(1000), blank)
    (notice,) = of_frame(table).notices
    assert "'recovered'" in notice
    assert "leak" in notice


def test_copies_within_clusters_narrow_no_interval():
    values = np.random.default_rng(0).random(400) < 0.3
    repeated = np.repeat(values, 8), np.ones(3200), np.repeat(range(400), 8)
    assert mean(*repeated).interval() == pytest.approx(mean(values, np.ones(400)).interval(), abs=1e-3)
    assert proportion(*repeated)[1] == pytest.approx(proportion(values, np.ones(400))[1], abs=1e-3)


def test_a_retrain_is_refused_once_its_rows_are_grouped_otherwise():
    with pytest.raises(InputError, match="now kept together by 'customer_id'"):
        require_later_test_rows({"split": {"grouped_by": ["customer_id"]}}, {"split": {}})


@pytest.mark.parametrize(
    ("role", "why"),
    [({"weight_column": "age"}, "weights the rows"), ({"drop": ["age"]}, "dropped"), ({"target": "age"}, "the target")],
)
def test_a_column_with_another_role_says_why_it_cannot_be_read(role, why, tmp_path):
    people(300).assign(age=1 + np.arange(300) % 3).to_csv(tmp_path / "t.csv", index=False)
    data = {"tables": [str(tmp_path / "t.csv")], "target": "y", **role}
    with pytest.raises(InputError, match=f"'age' cannot always be read: .*{why}"):
        check_settings(Settings().updated({"data": data, "selection.always": ["age"]}))


@pytest.mark.parametrize(("first_held_out", "grouped"), [(0, False), (100, True)])
def test_an_id_is_an_ordinary_category_where_a_given_split_shares_its_entities(first_held_out, grouped):
    def visits(first, seed):
        rng = np.random.default_rng(seed)
        customers = first + rng.integers(0, 100, 600)
        return pd.DataFrame({"customer": [f"c{one}" for one in customers], "x": rng.normal(size=600)}), customers % 2

    data = dataset_from_frames(*visits(0, 0), *visits(first_held_out, 1))
    assert (data.train.shard(0).groups is not None) == grouped
