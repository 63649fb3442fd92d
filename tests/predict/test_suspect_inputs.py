"""Missing, unseen and far-out-of-range cells, alike in Python, for one row and from a file."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import diwift_dist
from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.record import with_record
from diwift_dist.model.tree import LevelSplit, Tree
from diwift_dist.predict.scorer import Scorer
from diwift_dist.predict.table import Scoring
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import Rows
from tests.evaluation.known import Sharded
from tests.model import built

X = pd.DataFrame(
    [
        ("basic", 94, None),  # debts are not read on this plan
        ("basic", 96, 0.1),
        ("gold", -500, 0.1),  # nor is age on this one
        (None, None, None),
    ],
    columns=["plan", "age", "debts"],
    index=list("abcd"),
)
FLAGS = [{}, {"age": "out_of_range"}, {"plan": "unseen"}, {"plan": "missing", "debts": "missing"}]


def model(task="binary", **review):
    """Its training ages run from 18 to 69, so those in range end at 94.5. Every missing cell is suspect."""
    tree = Tree.branch(LevelSplit(1, (1,)), Tree.leaf(np.arange(8) == 5), Tree.leaf(np.arange(8) == 0))
    fitted, ids = replace(built.model(task), selector=tree, threshold=None), np.arange(600)
    cells = fitted.encoder.encode(built.rows(600)).cells
    rows = Rows(cells, ids % 2, np.ones(600, np.float32), ids, targets=ids * 1.0 if task == "regression" else None)
    data = Dataset(fitted.encoder, Sharded(rows, 3), Sharded(rows, 2), None, "key")
    return with_record(fitted, data, Settings().updated({"review": {"suspect_share": 1} | review}), SerialExecutor())


def scored(fitted, folder):
    X.to_csv(folder / "rows.csv")
    Scoring(Scorer.of(fitted), str(folder / "rows.csv"), Location.of(folder / "out.parquet")).run()
    return pd.read_parquet(folder / "out.parquet")


def test_only_cells_that_were_read_are_named_and_every_row_is_predicted(tmp_path, caplog):
    estimator = built.estimator(model())
    flags = estimator.input_flags(X)
    assert flags.index.tolist() == list("abcd")
    assert [
        {name: kind for kind, names in row.items() for name in names}
        for row in flags.drop(columns="referred").to_dict("records")
    ] == FLAGS
    assert [estimator.predict_one(row).flags for row in X.to_dict("records")] == FLAGS
    assert not flags["referred"].any()
    assert set(estimator.predict(X)) <= {"bad", "good"}
    assert "lack 'plan', 'debts', which training nearly always had: 1" in caplog.text
    assert "'age' far outside the training range: 1" in caplog.text
    written = scored(model(), tmp_path)
    assert written["input_flags"].tolist() == ["", "age: out of range", "plan: unseen", "plan: missing; debts: missing"]
    assert "referred" not in written


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_referred_row_gets_no_prediction(task, tmp_path):
    fitted = model(task, on_suspect_input="refer", suspect_kinds=["missing", "out_of_range"])
    estimator, referred, written = built.estimator(fitted), [False, True, False, True], scored(fitted, tmp_path)
    singly = [estimator.predict_one(row) for row in X.to_dict("records")]
    assert estimator.input_flags(X)["referred"].tolist() == pd.isna(estimator.predict(X)).tolist() == referred
    assert [each.referred for each in singly] == [each.prediction is None for each in singly] == referred
    assert written["referred"].tolist() == written["prediction"].isna().tolist() == referred


def test_a_refusal_names_the_row_and_the_cell_and_writes_nothing(tmp_path):
    fitted = model(on_suspect_input="refuse")
    estimator = built.estimator(fitted)
    assert len(estimator.predict(X[:1])) == 1
    for method in (estimator.predict, estimator.predict_proba):
        with pytest.raises(InputError, match="Row 2 is refused, because 'age' is out of range"):
            method(X)
    with pytest.raises(InputError, match="'plan' is unseen"):
        estimator.predict_one(X.loc["c"].to_dict())
    with pytest.raises(InputError, match=r"ine 3.* is refused"):
        scored(fitted, tmp_path)
    assert not (tmp_path / "out.parquet").exists()


def test_the_policy_changes_without_a_fit_and_is_saved_with_the_record(tmp_path):
    estimator = built.estimator(model(reason_codes={"bureau": ("B1", "Bureau file")}))
    assert not estimator.predict_one(X.loc["b"].to_dict()).referred
    assert estimator.set_params(on_suspect_input="refer").predict_one(X.loc["b"].to_dict()).referred
    estimator.save(tmp_path / "model")
    assert diwift_dist.load(tmp_path / "model").model_.review == replace(
        estimator.model_.review, on_suspect_input="refer"
    )
    assert pickle.loads(pickle.dumps(estimator)).rules() == estimator.rules()
    with pytest.raises(InputError, match="not 'deny'"):
        estimator.set_params(on_suspect_input="deny").predict(X)


def test_a_file_of_predictions_has_the_saved_wording(tmp_path):
    codes = {name: (name.upper(), f"Your {name}", f"Your {name} is blank", f"Your {name} is new") for name in X}
    for adverse in ("bad", "good"):
        fitted = model(reason_codes=codes, adverse=adverse)
        written, reasons = scored(fitted, tmp_path).set_axis(X.index), built.estimator(fitted).reasons(X)
        for rank in range(1, 5):
            assert (
                written[f"reason_code_{rank}"].dropna().to_dict() == reasons[reasons["rank"] == rank]["code"].to_dict()
            )
        assert written["reason_1"].dropna().to_dict() == reasons[reasons["rank"] == 1]["reason"].to_dict()
