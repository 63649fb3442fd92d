import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray.data

from diwift_dist import DIWIFTRegressor
from diwift_dist.distributed.ray_data import BatchScorer, fit_dataset, score_dataset
from diwift_dist.errors import InputError
from tests.model import built

ROWS = built.rows(200).assign(ref=np.arange(200))


def test_a_batch_is_scored_as_a_frame_is(tmp_path):
    estimator, batch = built.estimator(built.model()), pa.Table.from_pandas(ROWS)
    estimator.save(tmp_path)
    out = BatchScorer.of(tmp_path, keep="ref").score(batch).to_pandas()
    assert out["ref"].tolist() == ROWS["ref"].tolist()
    np.testing.assert_array_equal(out.filter(regex="^p_"), estimator.predict_proba(ROWS))
    with pytest.raises(InputError, match="keep names 'order'"):
        BatchScorer.of(estimator, keep=["order"]).score(batch)
    with pytest.raises(InputError, match="the output has a column of that name"):
        BatchScorer.of(estimator, keep=["prediction"])


@pytest.mark.engine
def test_a_dataset_trains_a_model_that_scores_one(ray_executor, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc")).assign(ref=range(600))
    table["price"] = 100 + 20 * table["a"] + rng.normal(size=600)
    dataset = ray.data.from_pandas([table[:250], table[250:]])
    settings = {"data.task": "regression", "data.drop": ["ref"], "effort": 0.1, "influence.chains": 1}
    model = fit_dataset(dataset, "price", tmp_path / "run", settings=settings)
    assert isinstance(model, DIWIFTRegressor)
    assert json.loads((tmp_path / "run" / "config.json").read_text())["settings"]["data"]["target"] == "price"
    out = score_dataset(tmp_path / "run", dataset, keep=["ref"]).to_pandas().sort_values("ref")
    np.testing.assert_allclose(out["prediction"], model.predict(table), rtol=1e-6)
    assert model.score(table, table["price"]) > 0.8
