from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.datasets import dataset_from_table
from diwift_dist.baselines import NAMES, TRIALS
from diwift_dist.baselines.comparison import compare
from diwift_dist.baselines.data import BenchmarkData
from diwift_dist.baselines.methods import METHODS, Method, measure, tune
from diwift_dist.baselines.selectors import relaxed_subset
from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.network.runtime import seeded
from diwift_dist.synthetic import generate, recovery
from diwift_dist.tables.rows import in_memory
from tests.baselines.tables import mixed

BASELINES = [name for name, method in METHODS.items() if not (method.is_diwift or method.needs_costs)]


def task_for(table, **changes):
    data = dataset_from_table(table, task="regression" if table["label"].dtype == float else "classification")
    return BenchmarkData(data, Settings().updated({"effort": 0.04, "selection.max_columns": 2, **changes}))


def first_trial(name, task):
    """Fitted with the test rows taken away, so that a method that looked at them would fail."""
    blind = replace(task, data=replace(task.data, test=None))
    return tune(METHODS[name], blind, METHODS[name].trials(task)[:1])


@pytest.fixture(scope="module", params=[2, 3, None], ids=["two classes", "three classes", "regression"])
def task(request):
    return task_for(mixed(classes=request.param))


def test_the_command_line_names_every_method():
    assert tuple(METHODS) == NAMES


@pytest.mark.slow
@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_learns_a_table_with_gaps_and_categories(name, task):
    regression = task.task.name == "regression"
    if regression and METHODS[name].classes_only:
        with pytest.raises(InputError, match=f"{METHODS[name].title}: it cannot do regression"):
            compare(task, [name], 1)
        return
    if name == "tabnet":  # it needs more steps than the others to learn at all reliably
        task = replace(task, settings=task.settings.updated({"effort": 0.15}))
    tuned, test = first_trial(name, task), in_memory(task.data.test)
    probabilities, masks = tuned.scorer.predict_with_mask(test.cells)
    metrics = measure(tuned, test, None, 0)
    if regression:
        assert metrics["r2"] > 0.4
        assert metrics["rmse"] == pytest.approx(((1 - metrics["r2"]) * test.targets.var()) ** 0.5)
    else:
        assert metrics["auc"] > 0.75
        np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    if name in ("lasso", "tree", "lightgbm-fixed"):
        assert (masks == np.isin(task.data.encoder.names, ["signal", "kind"])).all()
    if name in ("l2x", "cl2x"):
        assert (masks.sum(1) == 2).all()


@pytest.mark.parametrize("bound", [None, 2, 50])
def test_every_baseline_has_the_same_number_of_different_trials(bound):
    task = task_for(mixed(100), **{"selection.max_columns": bound})
    for name in [*BASELINES, "paper"]:
        assert len({str(trial) for trial in METHODS[name].trials(task)[:3]}) == 3 >= TRIALS


def test_a_baseline_depends_on_its_seed_and_not_on_what_ran_before():
    def scores(*names, seed=0):
        task = task_for(mixed(300), seed=seed, effort=0.01)
        return [first_trial(name, task) for name in names][-1].scorer.predict_with_mask(task.valid.cells)[0]

    np.testing.assert_array_equal(scores("invase"), scores("l2x", "invase"))
    assert not np.array_equal(scores("invase"), scores("invase", seed=1))


def test_tuning_keeps_the_trial_with_the_lowest_validation_loss():
    @dataclass
    class Constant:
        rate: float

        def predict_with_mask(self, cells):
            return np.tile([1 - self.rate, self.rate], (len(cells), 1)), np.zeros(cells.shape, bool)

    table = mixed(500)
    table.loc[table["split"] == "valid", "label"] = np.resize([1, 1, 1, 1, 0], 100)
    method = Method("Constant", lambda task, rate: Constant(rate))
    assert tune(method, task_for(table), [{"rate": rate} for rate in (0.5, 0.8, 0.99)]).trial == {"rate": 0.8}


def test_thinning_a_common_class_keeps_every_rare_row_and_the_probabilities():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(60_000)
    split = np.resize(["train", "train", "train", "valid", "test"], len(x))
    task = task_for(pd.DataFrame({"x": x, "label": 2 * x - 7 > rng.logistic(size=len(x)), "split": split}), effort=0.2)
    kept = np.bincount(task.train.labels)
    assert kept[1] == task.data.train.stratum_counts[1]
    assert kept[0] == pytest.approx(10_000, rel=0.05)
    train = in_memory(task.data.train)
    predicted = first_trial("lasso", task).scorer.predict_with_mask(train.cells)[0][:, 1].mean()
    assert predicted == pytest.approx(train.labels.mean(), rel=0.3)


def test_relaxed_subsets_follow_the_logits():
    with seeded(0):
        drawn = relaxed_subset(torch.tensor([6.0, 6.0, -6.0]).expand(2000, 3), count=8).mean(0)
    assert drawn[:2].min() > 0.9
    assert drawn[2] < 0.01


@pytest.fixture(scope="module")
def syn1():
    known = generate("syn1", rows=15_000)
    return known, task_for(known.table, effort=0.6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["l2x", "invase", "lightgbm-fixed"])
def test_the_two_columns_that_matter_only_together_are_found(name, syn1):
    """L2X and INVASE both report a TPR of 100 on this table."""
    known, task = syn1
    test = in_memory(task.data.test)
    masks = first_trial(name, task).scorer.predict_with_mask(test.cells)[1]
    tpr, fdr = recovery(pd.DataFrame(masks, index=test.ids, columns=task.data.encoder.names), known)
    assert tpr > 97
    assert fdr < 5


def test_lightgbm_still_splits_a_tiny_table():
    task = task_for(mixed(60))
    assert first_trial("lightgbm", task).scorer.predict_with_mask(task.valid.cells)[1].any()
