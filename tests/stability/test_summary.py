import json

import numpy as np
import pytest
from scipy import stats

from diwift_dist.stability import summary

NAMES = ["switch", "a", "b", "never"]


@pytest.fixture
def masks():
    """Three runs that agree on every row but the last, where the third reads b for a."""
    masks = np.tile([True, True, False, False], (3, 10, 1))
    masks[2, 9] = [True, False, True, False]
    return masks


def test_routing_columns_inflate_phi(masks):
    facts = summary.agreement(masks, NAMES, {"switch"})
    assert facts["per_row"] == pytest.approx(1 - (1 / 6) / (10 / 4))
    assert facts["per_row_without_routing"] == pytest.approx(1 - (2 / 9) / (10 * 2 / 9))
    assert facts["columns_per_row"] == 2


def test_undefined_figures_are_null_in_json(masks):
    nothing = summary.agreement(np.zeros_like(masks), NAMES, NAMES)
    assert [nothing[name] for name in ("per_row", "per_row_without_routing", "global")] == [None] * 3
    two_runs = json.loads(json.dumps(summary.agreement(masks[1:], NAMES, ()), allow_nan=False))
    assert two_runs["per_row"] < 1
    assert two_runs["per_row_interval"] is None


def test_only_rows_that_differ_are_listed(masks):
    (row,) = summary.least_stable_rows(masks, NAMES, np.arange(100, 110))
    assert row["row"] == 109
    assert row["sets"] == [{"columns": ["switch", "a"], "runs": 2}, {"columns": ["switch", "b"], "runs": 1}]


def test_frequencies_by_run_and_by_cell(masks):
    assert summary.column_frequencies(masks, NAMES)[2] == pytest.approx({"column": "b", "runs": 1 / 3, "cells": 1 / 30})


def test_the_interval_of_a_mean_is_students():
    values = [0.8, 0.9, 0.86, 0.83]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert summary.mean_with_interval([*values, None])["interval"] == pytest.approx(list(expected))
    assert summary.mean_with_interval([None]) is None
