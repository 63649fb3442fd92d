import numpy as np

from diwift_dist.influence.table import most_influential
from tests.evaluation.known import ENCODER, calibrated_rows


def test_columns_are_summed_across_shards_and_later_shards_are_not_computed(monkeypatch):
    monkeypatch.setattr("diwift_dist.influence.table.ENOUGH_CELLS", 400)
    rows = calibrated_rows(300)
    influence = np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32) * [1, 3]
    shards = ((rows.take(part), influence[part]) for part in np.split(np.arange(300), 3))
    found = most_influential(ENCODER, shards)
    assert found["rows"] == 200
    assert len(list(shards)) == 1
    assert [each["column"] for each in found["columns"]] == ["extra", "score"]
    np.testing.assert_allclose([each["mean"] for each in found["columns"]], influence[:200].mean(axis=0)[::-1])
