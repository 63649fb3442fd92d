import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import d2_log_loss_score

from benchmarks.pages import page_beside
from benchmarks.stability.retrains import dealt
from benchmarks.suite import peers, prices, tables
from benchmarks.suite.__main__ import main
from benchmarks.suite.comparison import FIXED, LIGHTGBM, REFITTED, Kept, ours
from benchmarks.suite.ours import SharedStages
from benchmarks.suite.prices import Prices
from benchmarks.suite.runs import Store
from diwift_dist.errors import InputError
from diwift_dist.runs.stages import Artifact, stage_key
from tests.baselines.tables import mixed


@pytest.fixture(scope="module")
def split():
    return tables.divide(mixed(600).drop(columns="split"), "binary", 0)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """The suite, with a small stand-in for one of its tables."""
    (tmp_path / "suite").mkdir()
    mixed(400).drop(columns="split").to_parquet(tmp_path / "suite" / "hmeq.parquet")
    monkeypatch.setenv("DIWIFT_DATA", str(tmp_path))
    shutil.copy(page_beside(tables.__file__), tmp_path)
    folders = ["--results", str(tmp_path), "--page", str(tmp_path / "README.md")]
    return lambda words: main([*words.split(), *folders])


def test_a_split_is_stratified_and_its_points_are_d_squared(split):
    assert [(len(part.y), part.y.mean()) for part in (split.train, split.valid, split.test)] == [
        (360, 0.5),
        (120, 0.5),
        (120, 0.5),
    ]
    probabilities = np.random.default_rng(0).dirichlet([1, 1], 120)
    assert split.points(probabilities) == pytest.approx(100 * d2_log_loss_score(split.test.y, probabilities))


def test_a_missing_table_says_whose_it_is_and_where_it_goes(command):
    with pytest.raises(InputError, match=r"Hofmann.*\$DIWIFT_DATA/suite/german_credit.parquet"):
        tables.load("german_credit")


def test_a_row_pays_for_each_cell_and_once_for_each_group():
    listed = {"cost": [1, 5, 3, 0, 0], "group": [None, "blood", "blood", "bureau", "bureau"]}
    priced = Prices(pd.DataFrame(listed).assign(group_cost=[np.nan, 2, 2, 7, 7]))
    masks = np.array([[0, 0, 0, 0, 0], [1, 1, 0, 0, 0], [0, 1, 1, 0, 1], [1, 1, 1, 1, 1]], bool)
    assert priced.of_masks(masks).tolist() == [0, 8, 17, 18]
    assert priced.bundles() == [(0,), (1,), (2,), (3, 4)]


def test_groups_are_dealt_evenly_and_afresh_for_each_split():
    first, again, second = (prices.load("adult", pd.RangeIndex(12), seed).table["group"] for seed in (0, 0, 1))
    assert first.value_counts().tolist() == [2] * 6
    assert first.equals(again)
    assert not first.equals(second)


@pytest.mark.parametrize("width", [5, 30])
def test_the_column_search_finds_a_pair_that_matters_only_together(width):
    def scout(columns):
        paired = {1, 3} <= set(columns)
        gains = np.array([{0: 1, 1: 5 * paired, 3: 5 * paired}.get(column, 0.1) for column in columns])
        return -gains.sum(), gains

    assert peers.best_columns(scout, Prices.unit(pd.RangeIndex(width)), 3) == (0, 1, 3)


def test_cegb_keeps_to_its_limit_and_uses_only_the_cells_counted(split):
    outcome = peers.cegb(split, Prices.unit(split.train.X.columns), 2.5)
    assert 1 < outcome.masks.sum(1).mean() < 2.7
    assert split.points(outcome.prediction) > 30

    boosting = peers.Boosting(split)
    booster, cells = boosting.fit(range(split.width))[0], boosting.test
    read = peers.first_reads(booster, cells) < 3
    scrambled = np.where(read, cells, np.roll(cells, 1, 0))
    assert not read.all()
    np.testing.assert_array_equal(boosting.predict(booster, scrambled, 3), boosting.predict(booster, cells, 3))


def test_gaps_are_paired_by_split_before_they_are_averaged():
    points = {ours("budget"): {"a": [50, 60], "b": [10]}, FIXED: {"a": [49, 57, 0], "b": [12, 99], "c": [5]}}
    runs = [
        contender._asdict() | {"table": table, "split": number, "points": value}
        for contender, by_table in points.items()
        for table, values in by_table.items()
        for number, value in enumerate(values)
    ]
    assert Kept(pd.DataFrame(runs)).mean_gaps(ours("budget"), FIXED).to_dict() == {"a": 2, "b": -2}


def test_a_fit_is_charged_once_for_a_stage_that_an_earlier_one_computed():
    stages = SharedStages({stage_key("pretrain", {}): Artifact(seconds=3.0)})
    for name in ("pretrain", "select") * 2:
        stages.run(name, {}, Artifact)
    assert (stages.saved, len(stages.done)) == (3.0, 2)


def test_the_noisy_tables_are_those_on_which_the_kept_lightgbm_scores_little():
    kept = Kept(Store().frame()).only([name for name, entry in tables.TABLES.items() if entry.task == "binary"])
    points = kept.means(LIGHTGBM)
    assert set(points.index[points < tables.NOISY_POINTS]) == set(tables.NOISY)
    assert kept.gaps(LIGHTGBM._replace(label=REFITTED), LIGHTGBM).mean() > 0


def test_disjoint_parts_share_no_row(split):
    parts = dealt(split.train, 4)
    assert [(len(part.y), part.y.mean()) for part in parts] == [(90, 0.5)] * 4
    assert sorted(row for part in parts for row in part.X.index) == list(range(360))


@pytest.mark.slow
def test_runs_are_kept_compared_and_discarded(command, tmp_path, capsys):
    chosen = "--tables hmeq --splits 0 --settings budget none --methods"
    assert command("page") == 0
    assert command(f"{chosen} lightgbm_all lightgbm_fixed") == 0
    for effort in (0.01, 0.02):
        assert command(f"{chosen} diwift --settings budget --label quick --set effort={effort}") == 0
    store = Store(tmp_path)
    (own,), (fixed,) = store.ours.records(), store.peers.records(method="lightgbm_fixed")
    assert own["overrides"] == {"effort": 0.02}
    assert {"signal", "kind"} < set(fixed["chosen"])
    assert f"**{own['points'] - fixed['points']:+.2f}**" in capsys.readouterr().out

    assert command("page") == 0
    assert f"| hmeq | 6 | 3 | {fixed['points']:.1f} |" in (tmp_path / "README.md").read_text()
    assert (tmp_path / "suite.png").exists()
    command("discard --label quick")
    assert (len(store.ours.records()), len(store.peers.records())) == (0, 2)


def test_a_failed_run_is_named_and_the_others_go_on(command, tmp_path, capsys):
    assert command("--tables magic hmeq --splits 0 --methods lightgbm_all") == 1
    assert "magic 0 lightgbm_all none: No copy of magic" in capsys.readouterr().err
    assert [record["table"] for record in Store(tmp_path).peers.records()] == ["hmeq"]


def test_a_page_leaves_out_splits_that_only_peers_have_and_a_failed_cegb_search():
    runs = [("diwift", 0, 3), ("lightgbm_fixed", 0, 3), ("lightgbm_fixed", 1, 3), ("cegb", 0, 0)]
    kept = Kept(pd.DataFrame(runs, columns=["method", "split", "columns"])).comparable()
    assert kept.runs.index.tolist() == [0, 1]
