"""A small mixed table in which `plan` decides which column matters."""

import numpy as np
import pandas as pd
from scipy.special import expit

# The usual steps: quick settings are too few to learn the switch.
ROUTING = {"influence.screen": False}


def customers(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "plan": rng.choice(["prepaid", "contract"], rows),
            "balance": rng.normal(50, 10, rows).round(2),
            "region": rng.choice(["north", "south", "east", "west"], rows),
            "shoe_size": rng.integers(35, 48, rows),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
        },
        index=pd.Index(rng.permutation(rows) + 1000, name="customer"),
    )
    log_odds = np.where(X["plan"] == "prepaid", (50 - X["balance"]) / 3, 5 * X["region"].isin(["north", "east"]) - 2.5)
    y = pd.Series(np.where(rng.random(rows) < expit(log_odds), "yes", "no"), X.index)
    X["balance"] = X["balance"].mask(rng.random(rows) < 0.03)
    return X, y
