"""A small table with gaps and a category, in which only `signal` and `kind` matter."""

import numpy as np
import pandas as pd


def mixed(rows=900, classes=2, seed=0):
    """With no classes, the label is a number."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((rows, 5)), columns=["a", "signal", "b", "c", "d"])
    table["kind"] = rng.choice(["north", "south", "east"], rows)
    score = 3 * table["signal"] + 4 * (table["kind"] == "south") + rng.logistic(size=rows)
    table = table.mask(rng.random(table.shape) < 0.02)
    split = np.resize(["train", "train", "train", "valid", "test"], rows)
    return table.assign(
        label=50 * score + 1000 if classes is None else pd.qcut(score, classes, labels=False), split=split
    )
