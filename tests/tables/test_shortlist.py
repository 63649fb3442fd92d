import numpy as np
import pandas as pd
import pytest
from scipy import stats

from diwift_dist.config import Settings
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.ingest.shortlist import association, data_to_ingest


def deviate(statistic, freedom):
    return pytest.approx(stats.norm.isf(stats.chi2.sf(statistic, freedom)), abs=0.1)


def test_the_association_is_the_usual_test_for_each_pair_of_kinds():
    rng = np.random.default_rng(0)
    classes, levels = rng.integers(0, 3, (2, 200))
    number = rng.normal(size=200) + 0.2 * classes + 0.2 * levels
    target = rng.normal(size=200) + 0.15 * number
    cells, categories = np.c_[number, levels].astype(np.float32), np.array([False, True])

    def kruskal(values, groups):
        return stats.kruskal(*(values[groups == group] for group in range(3))).statistic

    table = stats.chi2_contingency(pd.crosstab(levels, classes)).statistic
    assert association(cells, categories, classes).tolist() == [deviate(kruskal(number, classes), 2), deviate(table, 4)]
    spearman = 199 * stats.spearmanr(number, target).statistic ** 2
    assert association(cells, categories, target).tolist() == [
        deviate(spearman, 1),
        deviate(kruskal(target, levels), 2),
    ]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_short_and_wide_table_keeps_its_strongest_columns_by_training_rows_alone(task):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 520))).add_prefix("g")
    y = X.g7 - X.g300 if task == "regression" else X.g7 > X.g300
    X.loc[70:, "g1"] = y[70:].astype(float)

    def kept(changes, X_val=X[70:]):
        settings = data_to_ingest(Settings().updated({"data.task": task, **changes}))
        return dataset_from_frames(X[:70], y[:70], X_val, y[70:], settings=settings).encoder.names

    names = kept({})
    assert len(names) == 70
    assert {"g7", "g300"} <= set(names)
    assert kept({}, X[70:] * 0) == names
    assert dataset_from_frames(X[:70].astype(str), y[:70], X[70:], y[70:], task=task).encoder.names == names
    cut = next(name for name in X if name not in names)
    assert set(kept({"selection.always": [cut]})) == {*names, cut}
    assert len(kept({"data.shortlist": False})) == 520
