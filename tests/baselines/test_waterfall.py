from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from diwift_dist.baselines.waterfall import WaterfallSearch
from diwift_dist.config import Settings
from diwift_dist.tables.frames import dataset_from_frames

ERRORS = {"false_negative_cost": "loan", "false_positive_cost": "loan"}


def search_of(vendors, rows=4000):
    """A free score settles most rows. The first vendor's cell settles the rest, and the others sell noise."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 1 + vendors)), columns=["free", *(f"v{at}" for at in range(vendors))])
    X["loan"] = rng.choice([1.0, 100.0], rows)
    y = np.where(X["free"].abs() < 0.5, X["v0"], X["free"]) > 0
    settings = Settings().updated({"selection.costs": {"free": 0, "loan": 0, "*": 10}, "decision": ERRORS})
    return WaterfallSearch.of(dataset_from_frames(X, y), settings)


@pytest.fixture(scope="module")
def search():
    return search_of(2)


def test_it_buys_the_useful_vendor_where_the_free_score_is_unsure_and_the_stake_is_large(search):
    waterfall, cells = search.waterfall(), search.valid.cells
    assert (waterfall.bought.vendors, waterfall.floor) == ({0}, pytest.approx(100))
    unsure, large = np.abs(search.encoder.columns[0].decode(cells[:, 0])) < 0.5, waterfall.stake.amounts(cells) > 1.5
    assert np.mean(waterfall.predict_with_mask(cells)[1][:, 1] == (unsure & large)) > 0.95
    for fee, bought in ((1, {0}), (50, set())):
        costs = replace(search.limits.costs, column_cost=search.limits.costs.column_cost * fee / 10)
        assert replace(search, limits=replace(search.limits, costs=costs)).best_fixed().vendors == bought
    assert search.limits.costs.cost(search.everything.reads) == 20


@pytest.mark.parametrize(("limit", "most"), [({"max_cost": 1.0}, 1.0), ({"cost_cap": 9.0}, 0.0)])
def test_it_keeps_the_limits_on_cost(search, limit, most):
    waterfall = replace(search, limits=replace(search.limits, **limit)).waterfall()
    spent = search.limits.costs.cost(waterfall.predict_with_mask(search.valid.cells)[1]).mean()
    assert most / 2 <= spent <= most + 1e-9


def test_a_refit_learns_from_the_validation_rows_and_buys_the_same_columns(search):
    first, valid = search.everything, search.valid
    flipped = replace(search, valid=replace(valid, labels=1 - valid.labels), _refits={})
    (before, reads), (after, same) = (one.predict_with_mask(valid.cells) for one in (first, flipped.refitted(first)))
    right = np.arange(len(valid)), valid.labels
    assert after[right].mean() < before[right].mean() - 0.1
    np.testing.assert_array_equal(reads, same)


def test_twenty_vendors_take_few_fits():
    search = search_of(20, 1500)
    assert search.waterfall().bought.vendors == {0}
    assert len(search.menu) <= 20
