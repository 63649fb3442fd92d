"""The two-sample test, and the work that it saves."""

import numpy as np
import pandas as pd
import pytest

from diwift_dist.fit.fit import fit_model
from diwift_dist.influence.shift import rows_differ
from diwift_dist.tables.frames import dataset_from_frames


def table(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["feed", "other", "noise"])
    frame["shop"] = [f"shop {number}" for number in rng.geometric(0.2, rows)]
    return frame, (rng.logistic(size=rows) < 2 * frame["feed"] + frame["other"] - 2).to_numpy()


def test_rows_of_one_kind_seldom_differ():
    alarms = [rows_differ(dataset_from_frames(*table(900, seed), *table(300, 100 + seed)), 0) for seed in range(20)]
    assert sum(alarms) <= 1


SHIFTS = {
    "a column moves": lambda X, y: (X.assign(noise=X["noise"] + 0.5), y),
    "a column has gaps": lambda X, y: (X.assign(noise=X["noise"].mask(X.index < 40)), y),
    "only its tie to the label changes": lambda X, y: (X.assign(feed=X["feed"].to_numpy()[::-1]), y),
    "only the label's rate changes": lambda X, y: (X[y | (X.index % 3 == 0)], y[y | (X.index % 3 == 0)]),
}


@pytest.mark.parametrize("shift", SHIFTS)
def test_a_shift_is_found(shift):
    assert rows_differ(dataset_from_frames(*table(1500, 0), *SHIFTS[shift](*table(500, 1))), 0)


def test_the_solve_runs_only_where_the_rows_differ(brief_settings):
    settings, (X, y) = brief_settings.updated({"influence.screen": True}), table(300, 1)
    alike, shifted = (
        fit_model(dataset_from_frames(*table(600, 0), X.assign(noise=X["noise"] + move), y), settings).facts
        for move in (0, 2)
    )
    assert (alike["rows_differ"], "influence" in alike, alike["influence_skipped"]) == (False, False, True)
    assert (shifted["rows_differ"], "influence" in shifted) == (True, True)
