"""Other units, new codes and empty columns: one rule in Python, from a file and on Ray, and no alarm on sound rows."""

import pickle
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray

import diwift_dist
from diwift_dist import DIWIFTClassifier
from diwift_dist.config import Settings
from diwift_dist.distributed.ray_data import BatchScorer, score_dataset
from diwift_dist.errors import ChangedInputError, ChangedInputWarning, InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.record import with_record
from diwift_dist.model.saved import NO_RECORD
from diwift_dist.model.tree import LevelSplit, Tree
from diwift_dist.network.runtime import one_thread
from diwift_dist.predict.scorer import Scorer
from diwift_dist.predict.suspect_input import Tally, changes
from diwift_dist.predict.table import Scoring
from diwift_dist.storage import Location
from diwift_dist.tables import limits
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import MemorySource, Rows
from tests.flow_support import diwift
from tests.model import built
from tests.support import BRIEF

INCOME = 'net "income"'
pytestmark = pytest.mark.filterwarnings("error::diwift_dist.errors.ChangedInputWarning")


def loans(count, seed):
    """Ages are often missing, incomes heavy-tailed, branches often new, and debts mostly 0. Rows come by date."""
    rng = np.random.default_rng(seed)
    values = {
        "age": np.where(rng.random(count) < 0.3, np.nan, rng.integers(18, 70, count)),
        "plan": rng.choice(["basic", "Plus"], count),
        INCOME: (5_000 * (1 + rng.pareto(1.5, count))).round(),
        "branch": rng.integers(100, 440, count),
        "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 400, count)), "D"),
        "debts": np.where(rng.random(count) < 0.7, 0, rng.exponential(20, count)),
        "owner": rng.random(count) < 0.5,
    }
    return pd.DataFrame(values)


@cache
def model(special=()):
    """It reads `owner` on the basic plan only. `special` are codes among the ages, for a tenth of the rows."""
    tree = Tree.branch(LevelSplit(1, (1,)), Tree.leaf(np.arange(8) < 6), Tree.leaf(np.arange(8) < 7))
    columns = (replace(built.COLUMNS[0], special_values=special), *built.COLUMNS[1:])
    fitted = replace(built.model(), selector=tree, encoder=replace(built.encoder(), columns=columns))

    def source(count, seed):
        rows, ids = loans(count, seed), np.arange(count)
        if special:
            rows.loc[::10, "age"] = special[0]
        cells = fitted.encoder.encode(rows, needed=()).cells
        return MemorySource(Rows(cells, ids % 2, np.ones(count, np.float32), ids), 2)

    data = Dataset(fitted.encoder, source(1600, 0), source(400, 1), None, "key")
    return with_record(fitted, data, Settings(), SerialExecutor())


def estimator(**parameters):
    return built.estimator(model()).set_params(**parameters)


def flagged(X):
    return estimator().input_flags(X).drop(columns="referred").map(bool).any(axis=1)


def write(scorer, X, folder):
    X.to_csv(folder / "rows.csv", index=False)
    Scoring(scorer, str(folder / "rows.csv"), Location.of(folder / "out.csv"), reasons=False).run()
    return pd.read_csv(folder / "out.csv")


X = loans(200, 2)
THOUSANDS = X.assign(**{INCOME: X[INCOME] / 1000})
FAULTS = {
    "thousands": (INCOME, X[INCOME] / 1000, "small"),
    "cents": (INCOME, X[INCOME] * 100, "large"),
    "share for percent, among zeros": ("debts", X["debts"] / 100, "small"),
    "percent for share, among zeros": ("debts", X["debts"] * 100, "large"),
    "zero": (INCOME, 0, "zero"),
    "zero where that is usual": ("debts", 0, "zero"),
    "-1": ("debts", -1, "code"),
    "-999 in most rows": (INCOME, X[INCOME].mask(X.index < 140, -999), "code"),
    "9999 within the range": (INCOME, X[INCOME].mask(X.index < 140, 9999), "code"),
    "empty": (INCOME, np.nan, "missing"),
    "empty where gaps are usual": ("age", np.nan, "missing"),
    "constant": ("age", 41, "constant"),
    "a new text": ("plan", "unknown", "unseen"),
    "a new text where those are usual": ("branch", "unknown", "unseen"),
    "a date for none": ("joined", pd.Timestamp("1900-01-01"), "out_of_range"),
}


def test_fresh_rows_are_seldom_flagged_and_no_batch_of_them_is_refused():
    fresh = loans(5000, 3).sample(frac=1, random_state=0)
    assert flagged(fresh).mean() < 0.01
    scorer = estimator().scorer()
    for size in (1, 2, 3, 5, 10, 30, 5000):
        for start in range(0, min(10 * size, len(fresh)), size):
            assert len(scorer.predict(fresh[start : start + size]).values) == size


@pytest.mark.parametrize("fault", FAULTS)
def test_a_changed_column_is_named_and_nothing_is_written(fault, tmp_path):
    name, values, sign = FAULTS[fault]
    changed = X.assign(**{name: values})
    with pytest.warns(ChangedInputWarning, match=f"in '{name}'") as caught:
        assert len(estimator().predict_proba(changed)) == len(X)
    assert caught[0].filename == __file__
    with pytest.raises(InputError, match=name):
        estimator(on_suspect_input="refuse").predict(changed)
    with pytest.raises(ChangedInputError) as refusal:
        BatchScorer.of(estimator()).score(pa.Table.from_pandas(changed))
    assert refusal.value.columns == [name]
    with pytest.raises(ChangedInputError, match="--allow-changed"):
        write(Scorer.of(model()), changed, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["rows.csv"]

    scorer = Scorer.of(model())
    whole = scorer.read(changed)
    (found,) = changes(model(), scorer.screen(whole, model().masks(whole.cells))[1])
    blocks = (scorer.read(changed[start : start + 33]) for start in range(0, len(X), 33))
    tallies = [scorer.screen(block, model().masks(block.cells))[1] for block in blocks]
    assert found.sign == sign
    assert changes(model(), sum(reversed(tallies), Tally())) == [found]


@pytest.mark.parametrize("income", [36.5, 0, -1, -999, 9999, None])
def test_one_changed_row_is_flagged_and_scored(income, tmp_path):
    row = X[:1].assign(**{INCOME: income})
    kind = "missing" if income is None else "out_of_range"
    assert estimator().input_flags(row)[kind][0] == [INCOME]
    assert estimator().predict_one(row.iloc[0].to_dict()).flags == {INCOME: kind}
    assert len(write(Scorer.of(model()), row, tmp_path)) == 1


def test_a_block_of_changed_rows_does_not_refuse_a_sound_table(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ROWS", 64)
    written = write(Scorer.of(model()), pd.concat([THOUSANDS[:70], X]), tmp_path)
    assert written["input_flags"].notna().tolist() == [True] * 70 + flagged(X).tolist()


def test_unread_cells_raise_no_flag_warning_or_refusal(tmp_path):
    unread = ~estimator().select(X)["owner"]
    rows = pd.concat([X[unread], X[~unread][:20]], ignore_index=True)
    changed = rows.assign(owner=rows["owner"].astype(object).mask(rows.index < unread.sum()), email="none")
    assert flagged(changed).equals(flagged(rows))
    assert estimator().predict(changed).tolist() == estimator().predict(rows).tolist()
    pd.testing.assert_frame_equal(*(write(Scorer.of(model()), each, tmp_path) for each in (changed, rows)))


def test_special_values_are_sound_and_widen_no_range_until_they_fill_a_column():
    coded = built.estimator(model(special=(-9.0, -8.0)))
    flags = coded.input_flags(X[:4].assign(age=[-9, -8, -7, 400]))
    assert ["age" in names for names in flags["out_of_range"]] == [False, False, True, True]
    with pytest.warns(ChangedInputWarning, match="'age'.* hold a code"):
        coded.predict(X.assign(age=-9))


def test_a_later_day_and_one_segment_are_scored(tmp_path):
    assert len(write(Scorer.of(model()), X.assign(joined=pd.Timestamp("2027-03-01")), tmp_path)) == len(X)
    with pytest.warns(ChangedInputWarning, match="'plan'.* hold one value"):
        estimator().predict(X.assign(plan="basic"))
    assert len(write(Scorer.of(model()), X.assign(plan="basic"), tmp_path)) == len(X)


def test_only_the_columns_that_are_allowed_pass_and_that_is_saved(tmp_path):
    allowing = estimator(allow_changed=INCOME)
    allowing.save(tmp_path / "model")
    for each in (allowing, diwift_dist.load(tmp_path / "model"), pickle.loads(pickle.dumps(allowing))):
        assert each.model_.review.usual == model().review.usual
        assert len(each.predict(THOUSANDS)) == len(X)
    scorer = Scorer.load(Location.of(tmp_path / "model"))
    assert write(scorer, THOUSANDS, tmp_path)["input_flags"].notna().all()
    with pytest.raises(ChangedInputError, match="'age'"):
        write(scorer, THOUSANDS.assign(age=None), tmp_path)
    with pytest.raises(InputError, match="no column 'wage'"):
        estimator(allow_changed=["wage"]).predict(X)


def test_the_command_writes_nothing_unless_told_to(tmp_path):
    estimator().save(tmp_path / "model")
    THOUSANDS.to_csv(tmp_path / "rows.csv", index=False)
    command = ("predict", tmp_path / "model", tmp_path / "rows.csv", "--no-reasons", "--out", tmp_path / "out.csv")
    with pytest.raises(ChangedInputError, match="200 of 200 cells read are under a tenth of the usual size"):
        diwift(*command)
    assert not (tmp_path / "out.csv").exists()
    diwift(*command, "--allow-changed", "*")
    assert len(pd.read_csv(tmp_path / "out.csv")) == len(X)


def test_referring_is_enough_only_where_it_stops_the_changed_rows(tmp_path):
    scorer = Scorer.of(model(), on_suspect_input="refer")
    assert write(scorer, THOUSANDS, tmp_path)["prediction"].isna().all()
    for changed in (X.assign(age=None), X.assign(age=41), X.assign(debts=X["debts"] / 100)):
        with pytest.raises(ChangedInputError):
            write(scorer, changed, tmp_path)


def test_parameters_set_after_the_fit_reach_ray_and_a_saved_model(tmp_path):
    rows = X.assign(**{INCOME: X[INCOME].mask(X.index < 5, 12_345)})
    changed, batch = estimator(missing={INCOME: [12_345]}, on_suspect_input="refer"), pa.Table.from_pandas(rows)
    changed.save(tmp_path / "model")
    outputs = [BatchScorer.of(each).score(batch).to_pandas() for each in (changed, tmp_path / "model")]
    for out in (*outputs, write(Scorer.load(Location.of(tmp_path / "model")), rows, tmp_path)):
        np.testing.assert_allclose(out.filter(regex="^p_"), changed.predict_proba(rows))
        assert out["referred"][:5].all()
    with pytest.raises(InputError, match="Row 1 of a batch is refused"):
        BatchScorer.of(changed.set_params(on_suspect_input="refuse")).score(batch)


def test_a_model_without_counts_warns_of_an_empty_column_and_still_scores(tmp_path):
    old = replace(model(), review=NO_RECORD)
    with warnings.catch_warnings(action="error"):
        built.estimator(old).predict(X)
    with pytest.warns(ChangedInputWarning, match="'age'"):
        built.estimator(old).predict(X.assign(age=None))
    assert len(write(Scorer.of(old), X.assign(age=None), tmp_path)) == len(X)


@pytest.mark.engine
def test_a_ray_dataset_is_judged_as_a_whole(ray_executor):
    with pytest.raises(ChangedInputError, match="200 of 200"):
        score_dataset(estimator(), ray.data.from_pandas([THOUSANDS[:2], THOUSANDS[2:]]))
    assert len(score_dataset(estimator(), ray.data.from_pandas([THOUSANDS[:70], X])).to_pandas()) == 270


def test_a_columns_usual_zeros_are_in_range_where_denormals_are_flushed():
    """Runs and Ray's workers flush them, and a mostly zero column's zero is the cell 0."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"gain": rng.uniform(100, 9000, 600) * (rng.random(600) < 0.1), "age": rng.normal(40, 9, 600)})
    with one_thread():
        model = DIWIFTClassifier("none", settings=BRIEF).fit(X, X["gain"] > 0)
        flushed = model.input_flags(X)["out_of_range"]
    assert not flushed.map(len).any()
    assert not model.input_flags(X)["out_of_range"].map(len).any()
    assert model.input_flags(X.head(1).assign(gain=-5.0))["out_of_range"].item() == ["gain"]
