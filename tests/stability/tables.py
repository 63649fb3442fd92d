"""Small tables for the tests of bootstraps, priors and tuning."""

import numpy as np
import pandas as pd

from benchmarks.datasets import dataset_from_table

TINY = {"pretrain.steps": 40, "selection.steps": 20, "retrain.steps": 10, "influence.screen": False}


def twins(seed=0, rows=1500, signal="3 * a"):
    """The label follows `signal`; `twin` is nearly `a`, so either will do for it."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((rows, 3)), columns=["a", "b", "noise"])
    frame["twin"] = frame["a"] + 0.05 * rng.standard_normal(rows)
    frame["colour"] = rng.choice(["red", "green"], rows)
    frame["label"] = (frame.eval(signal) + rng.logistic(size=rows) > 0).astype(int)
    frame["split"] = rng.choice(["train", "valid", "test"], rows, p=[0.6, 0.3, 0.1])
    return frame


def twins_dataset(**options):
    return dataset_from_table(twins(**options))


class Unreadable:
    """Stands where the test rows would be."""

    def __getattr__(self, name):
        raise AssertionError("the test rows were touched")
