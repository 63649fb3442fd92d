import json
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from sklearn import metrics as reference

from diwift_dist.tables.rows import MemorySource
from tests.evaluation import runs
from tests.evaluation.known import Sharded
from tests.evaluation.runs import MARKUP

pytestmark = pytest.mark.slow


def as_saved(metrics):
    return json.loads(json.dumps(metrics, allow_nan=False))


@pytest.fixture(scope="module")
def metrics():
    return as_saved(runs.marked_up().evaluate())


def test_the_figures_are_those_of_each_models_own_predictions(metrics):
    run = runs.marked_up()
    rows = run.data.test.shard(0)
    for key, fitted in (("test", run.fitted), ("no_selection", run.reference)):
        probabilities, masks = fitted.model.score(rows.cells)
        assert metrics[key] == pytest.approx(
            {
                "auc": reference.roc_auc_score(rows.labels, probabilities[:, 1]),
                "average_precision": reference.average_precision_score(rows.labels, probabilities[:, 1]),
                "log_loss": reference.log_loss(rows.labels, probabilities),
                "columns_per_row": masks.sum(axis=1).mean(),
            }
        )
    assert metrics["rows"] == {"train": len(run.data.train), "valid": len(run.data.valid), "test": 600}


def test_the_switch_is_found_and_described(metrics):
    assert metrics["routing_columns"] == [MARKUP["plan"]]
    assert metrics["never_read_columns"] == [MARKUP["shoe_size"], "joined"]
    sets = {each["columns"][-1]: each["description"] for each in metrics["details"]["column_sets"]}
    for column, plan in (("balance", MARKUP["prepaid"]), ("region", "contract")):
        condition = {"column": MARKUP["plan"], "relation": "is", "values": [plan], "or_missing": False}
        assert sets[MARKUP[column]] == {"rules": [[condition]], "precision": 1, "coverage": 1}


def test_each_test_shard_is_read_once():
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


def test_without_test_rows_the_figures_are_labelled_as_validation_figures():
    metrics = as_saved(runs.marked_up().evaluate(test=None))
    assert (metrics["evaluated_on"], metrics["rows"]["test"]) == ("valid", 0)
    assert set(metrics["test"].values()) == {None}
    assert metrics["valid"]["auc"] > 0.8


def test_one_test_row_gives_nulls():
    run = runs.marked_up()
    metrics = as_saved(run.evaluate(test=MemorySource(run.data.test.shard(0).take(slice(1)), 2)))
    assert metrics["test"]["auc"] is None
    assert metrics["test"]["log_loss"] > 0


def test_choosing_the_other_positive_class_mirrors_the_listed_reasons(metrics):
    mirrored = runs.marked_up().evaluate({"decision.positive": MARKUP["no"]})
    assert mirrored["test"]["auc"] == pytest.approx(metrics["test"]["auc"])
    ours, theirs = (each["details"]["sample"][0] for each in (metrics, mirrored))
    assert ours["probability"] + theirs["probability"] == pytest.approx(1)
    assert ours["cells"][0]["share"] == -theirs["cells"][0]["share"] != 0


def test_several_classes_with_segments():
    run = runs.three_classes()
    rows = run.data.test.shard(0)
    test = MemorySource(replace(rows, segments=(rows.labels == 2).astype(np.int32)), 3)
    metrics = as_saved(run.evaluate(test=test, segment_names=("small", "large")))
    probabilities, _ = run.fitted.model.score(rows.cells)
    assert metrics["test"]["auc"] == pytest.approx(
        reference.roc_auc_score(rows.labels, probabilities, multi_class="ovr")
    )
    assert [(each["segment"], each["auc"] is None) for each in metrics["segments"]] == [
        ("small", False),
        ("large", True),
    ]
    assert len(metrics["details"]["curves"]) == 3
