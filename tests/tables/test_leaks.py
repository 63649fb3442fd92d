import numpy as np
import pandas as pd
import pytest

from benchmarks.datasets import dataset_from_table
from diwift_dist.synthetic import generate

TABLE = generate("syn2", rows=1000).table
NOISE = np.random.default_rng(0).random(1000)


def test_an_ordinary_table_gets_no_warning():
    assert dataset_from_table(TABLE).notices == ()


@pytest.mark.parametrize(
    "leak",
    [TABLE["label"] + NOISE, np.where(TABLE["label"], "closed", "open"), np.where(TABLE["label"], NOISE, np.nan)],
    ids=["number", "category", "missing"],
)
def test_a_column_that_gives_the_label_away(leak):
    (notice,) = dataset_from_table(TABLE.assign(outcome=leak)).notices
    assert notice.startswith("'outcome' alone nearly gives the label away")


def test_copied_rows_in_a_given_split():
    (notice,) = dataset_from_table(pd.concat([TABLE, TABLE[:50].assign(split="test")])).notices
    assert "of test rows repeat a training row, where chance would give 0." in notice


def test_repeats_that_few_values_make_likely_are_no_warning():
    coarse = (TABLE.filter(like="x") > 0).assign(copy=TABLE["x1"] > 0, label=TABLE["label"], split=TABLE["split"])
    features = coarse.drop(columns=["label", "split"])
    assert features.duplicated()[800:].mean() > 0.2
    assert dataset_from_table(coarse).notices == ()
