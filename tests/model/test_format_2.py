"""tests/runs/format-2/ holds models with boosted trees, scorecards and costs, and their answers. Never rewrite them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from diwift_dist import load

SAVED = Path(__file__).parents[1] / "runs" / "format-2"


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_saved_models_still_read_cost_and_predict_what_they_did(task):
    model, rows = load(SAVED / task), pd.read_parquet(SAVED / "rows.parquet")
    expected = pd.read_csv(SAVED / f"{task}.csv")
    values = model.predict(rows) if task == "regression" else model.predict_proba(rows)[:, -1]
    np.testing.assert_array_equal(model.select(rows), expected[rows.columns])
    np.testing.assert_allclose(model.cost(rows), expected["cost"])
    np.testing.assert_allclose(values, expected["value"], rtol=1e-5, atol=1e-5)
