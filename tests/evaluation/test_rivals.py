from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

from diwift_dist.evaluation.challenger import boosted_trees
from diwift_dist.evaluation.rivals import fit_rivals
from diwift_dist.executor import SerialExecutor
from diwift_dist.tables.frames import dataset_from_frames
from tests.evaluation import runs
from tests.evaluation.known import Sharded
from tests.evaluation.runs import MARKUP

pytestmark = pytest.mark.slow


def test_the_metrics_are_those_of_each_models_own_predictions():
    run = runs.marked_up()
    rows, (metrics, _) = run.data.test.shard(0), run.evaluate()
    for key, model in (("test", run.fitted.model), ("no_selection", run.rivals.no_selection)):
        probabilities, masks = model.predict_with_mask(rows.cells)
        assert metrics[key] == pytest.approx(
            {
                "auc": reference.roc_auc_score(rows.labels, probabilities[:, 1]),
                "average_precision": reference.average_precision_score(rows.labels, probabilities[:, 1]),
                "log_loss": reference.log_loss(rows.labels, probabilities),
                "columns_per_row": masks.sum(axis=1).mean(),
            }
        )
    assert metrics["rows"] == {"train": len(run.data.train), "valid": len(run.data.valid), "test": 600}
    assert metrics["challenger"]["metrics"]["auc"] > 0.85


def test_the_models_share_one_read_of_each_test_shard():
    @dataclass(frozen=True)
    class Counted(Sharded):
        reads: list = field(default_factory=list)

        def shard(self, index):
            self.reads.append(index)
            return super().shard(index)

    run = runs.marked_up()
    test = Counted(run.data.test.shard(0), 4)
    run.evaluate(test=test)
    assert test.reads == [0, 1, 2, 3]


def test_without_test_rows_the_metrics_are_labelled_as_validation_metrics():
    metrics, _ = runs.marked_up().evaluate(test=None)
    assert (metrics["evaluated_on"], metrics["rows"]["test"]) == ("valid", 0)
    assert set(metrics["test"].values()) == {None}
    assert metrics["valid"]["auc"] > 0.6


def test_choosing_the_other_positive_class_mirrors_the_listed_reasons():
    ours, theirs = (runs.marked_up().evaluate({"decision.positive": MARKUP[name]})[1] for name in ("yes", "no"))
    ours, theirs = ours["cases"][0], theirs["cases"][-1]
    assert ours["probability"] + theirs["probability"] == pytest.approx(1)
    assert ours["cells"][0]["share"] == -theirs["cells"][0]["share"] != 0


def test_monotone_directions_are_set_beside_the_same_fit_without_them():
    run = runs.marked_up()
    directed = run.settings.updated({"selection.monotone": {MARKUP["balance"]: -1}})
    assert run.rivals.unconstrained is None
    free = fit_rivals(run.data, directed, SerialExecutor(), run.stages).unconstrained
    assert free.digest == run.fitted.refitted(SerialExecutor(), run.stages).model.digest


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_challenger_takes_many_levels_and_a_class_that_its_sample_lacks(task):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": [f"s{at % 300}" for at in range(1500)], "size": rng.integers(0, 3, 1500)})
    y = 1e6 + 50 * X["size"] + (rng.normal(size=1500) if task == "regression" else 0)
    data = dataset_from_frames(X, y, task=task)
    train = data.train.shard(0)
    if task == "classification":
        data = replace(data, train=replace(data.train, rows=train.take(train.labels != 1)))
    found, valid = boosted_trees(data, data.valid, 0), data.valid.shard(0)
    if task == "regression":
        assert reference.r2_score(valid.targets, found.of(valid.ids)) > 0.95
    else:
        seen = valid.labels != 1
        np.testing.assert_array_equal(found.of(valid.ids).argmax(1)[seen], valid.labels[seen])


def test_a_refitted_challenger_learns_what_only_the_validation_rows_show():
    X = pd.DataFrame({"size": np.arange(900) % 3})
    y, seen = X["size"] == 1, X["size"] < 2
    data = dataset_from_frames(X[seen], y[seen], X, y, X_test=X, y_test=y)
    test = data.test.shard(0)
    first, refitted = (boosted_trees(data, data.test, 0, refit).of(test.ids).argmax(1) for refit in (False, True))
    assert (np.mean(first == test.labels), np.mean(refitted == test.labels)) == pytest.approx((2 / 3, 1))
