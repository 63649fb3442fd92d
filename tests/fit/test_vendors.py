"""Fitted trees keep the limits on rounds and routes, and read every priced cell that they order."""

import numpy as np
import pandas as pd
import pytest

from diwift_dist import DIWIFTClassifier
from tests.support import NO_REFIT, QUICK

LINES = [("free", 0, None, None), ("a", 1, "lab", 1), ("b", 1, "lab", 1), ("c", 0, "bank", 2), ("d", 2, None, None)]
COSTS = pd.DataFrame(LINES, columns=["column", "cost", "group", "group_cost"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "goal",
    [
        {"max_cost": 4},
        {"agreement": 0.9},
        {"objective": "profit", "false_negative_cost": 40, "false_positive_cost": 40},
    ],
    ids=["routed", "agreement", "profit"],
)
@pytest.mark.usefixtures("short_teacher")
def test_every_objective_keeps_the_limits_on_calls(goal):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2500, 5)), columns=COSTS["column"].tolist())
    y = rng.logistic(size=len(X)) < X @ [6, 5, 3, 2, 2]
    fitted = DIWIFTClassifier(costs=COSTS, max_rounds=2, max_routes=6, settings=QUICK | NO_REFIT, **goal).fit(X, y)
    model = fitted.model_
    cells = model.encoder.encode(X).cells
    assert 1 < model.selector.is_leaf.sum() <= 6
    assert 1 <= model.calls.rounds(cells).max() <= 2
    np.testing.assert_array_equal(fitted.cost(X), model.cost_model.cost(fitted.select(X).to_numpy()))
