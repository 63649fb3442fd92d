"""The stages that go through all the rows of a large table."""

import pickle

import numpy as np
import pytest

from diwift_dist.executor import SerialExecutor
from diwift_dist.fit import boost
from diwift_dist.fit.final_trees import TreeTraining
from diwift_dist.fit.fit import fit_model
from diwift_dist.model.boosted import BoostedHead
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.run import run_stages
from diwift_dist.runs.stages import FolderStages, MemoryStages
from diwift_dist.storage import Location
from tests.fit.large import SETTINGS, as_if_large, dataset, table

pytestmark = pytest.mark.slow


class Elsewhere(SerialExecutor):
    """Runs copies of the jobs, last first."""

    parallelism = 3

    def map(self, function, items, *, uses_device=False):
        return [pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(item))) for item in items[::-1]][::-1]


@pytest.fixture(scope="module", autouse=True)
def _large():
    with pytest.MonkeyPatch.context() as monkeypatch:
        as_if_large(monkeypatch)
        yield


@pytest.fixture(scope="module")
def draft(_large):
    return fit_model(dataset(), SETTINGS)


@pytest.fixture(scope="module")
def fitted(draft):
    return draft.refitted(SerialExecutor(), MemoryStages())


@pytest.fixture(scope="module")
def fresh(draft):
    frame, score = table(3000, 2)
    return draft.model.encoder.encode(frame).cells, (score > 0).astype(int)


def log_loss(model, cells, labels):
    return -np.log(model.predict_with_mask(cells)[0][np.arange(len(labels)), labels]).mean()


def test_boosting_grows_to_all_the_rows_while_that_pays(draft, fitted, fresh):
    steps = fitted.facts["boosting"]
    assert [(step["rows"], step["parts"]) for step in steps] == [(1000, 1), (2000, 2), (5000, 2)]
    assert fitted.facts["rows_used"]["boost"] == 5000
    assert sum(isinstance(head, BoostedHead) for head in fitted.model.predictor.heads) == 2
    assert log_loss(fitted.model, *fresh) < 0.95 * log_loss(draft.model, *fresh)
    assert fitted.before_refit.predictor is fitted.model.predictor  # it has trained on no validation row


def test_the_validation_loss_and_the_rivals_are_those_of_the_boosted_trees(draft, fitted):
    valid = dataset().valid.shard(0)
    assert fitted.facts["valid"]["loss"] == pytest.approx(log_loss(fitted.model, valid.cells, valid.labels), rel=0.01)
    assert draft.on_training_rows(SerialExecutor(), MemoryStages()).model.digest == fitted.model.digest


def test_there_are_no_more_parts_than_the_limit_on_trees_leaves_rounds_for(draft, monkeypatch):
    monkeypatch.setattr(boost, "MOST_TREES", boost.LEAST_ROUNDS)
    assert {step["parts"] for step in draft.refitted(SerialExecutor(), MemoryStages()).facts["boosting"]} == {1}


def test_boosting_stops_where_more_rows_gained_too_little(draft, monkeypatch):
    monkeypatch.setattr(boost, "LEAST_GAIN", 0.5)
    assert len(draft.refitted(SerialExecutor(), MemoryStages()).facts["boosting"]) == 1


def test_the_rare_kind_reads_its_column_and_no_unread_cell_counts(fitted, fresh):
    cells, model = fresh[0], fitted.model
    probabilities, masks = model.predict_with_mask(cells)
    rare = cells[:, 5] != np.median(cells[:, 5])
    assert masks[rare, 2].all()
    assert not masks.all()
    assert fitted.facts["rows_used"]["widen"] >= 2000
    np.testing.assert_array_equal(model.predict_with_mask(np.where(masks, cells, np.float32(7)))[0], probabilities)


def test_the_model_is_the_same_wherever_its_jobs_run(fitted):
    elsewhere = fit_model(dataset(), SETTINGS, Elsewhere()).refitted(Elsewhere(), MemoryStages())
    assert elsewhere.model.digest == fitted.model.digest


def test_a_killed_stage_keeps_its_finished_parts(draft, fitted, tmp_path, monkeypatch):
    stages, fit, calls = FolderStages(Location.of(tmp_path)), TreeTraining.fit, []

    def killed_once(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setattr(TreeTraining, "fit", killed_once)
    with pytest.raises(KeyboardInterrupt):
        draft.refitted(SerialExecutor(), stages)
    assert draft.refitted(SerialExecutor(), stages).model.digest == fitted.model.digest
    assert len(calls) == 6 + 1


def test_three_classes_are_boosted_on_all_rows():
    data = dataset(lambda score: np.digitize(score, [-1, 1]))
    draft, (frame, score) = fit_model(data, SETTINGS), table(2000, 2)
    fresh = data.encoder.encode(frame).cells, np.digitize(score, [-1, 1])
    assert log_loss(draft.refitted(SerialExecutor(), MemoryStages()).model, *fresh) < log_loss(draft.model, *fresh)


def test_a_direction_holds_for_an_amount_boosted_on_all_rows():
    settings = SETTINGS.updated({"selection.monotone": {"a": 1}, "data.task": "regression", "data.loss": "tweedie"})
    data = dataset(lambda score: score.clip(min=0), settings=settings.data)
    fitted = fit_model(data, settings).refitted(SerialExecutor(), MemoryStages())
    assert max(step["gain"] for step in fitted.facts["boosting"]) > 0
    cells = np.repeat(data.valid.shard(0).cells[:20], 30, 0)
    cells[:, 0] = np.tile(np.linspace(-2, 2, 30), 20)
    rises = np.diff(fitted.model.predict_with_mask(cells)[0].reshape(20, 30))
    assert rises.min() >= 0 < rises.max()


@pytest.mark.parametrize("changes", [{"review.challenger": True}, {"selection.agreement": 0.9}], ids=str)
def test_a_run_boosts_its_model_and_its_reference_and_reports_the_rows(tmp_path, changes):
    frame, score = table(2500, 0)
    frame.assign(label=score > 0).to_parquet(tmp_path / "table.parquet")
    settings = SETTINGS.updated({"data.tables": [str(tmp_path / "table.parquet")], "data.target": "label"} | changes)
    with RunFolder.open(Location.of(tmp_path / "run")) as folder:
        metrics = run_stages(settings, folder, Elsewhere())
    assert {"boost", "no_selection"} <= set(metrics["seconds"])
    assert metrics["no_selection"]["auc"] > 0.85
    assert metrics["rows_used"]["pretrain"] == metrics["rows"]["train"] == 1500
    assert ("challenger" in metrics) == settings.review.challenger
    assert 'Pretraining</td><td class="n">1,500' in (tmp_path / "run" / "report.html").read_text("utf-8")
