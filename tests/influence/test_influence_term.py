"""Where a column does harm, and the sign with which that reaches selection."""

import numpy as np
import pandas as pd
import pytest

from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_model
from diwift_dist.influence.screen import Harm, Region, harmful_regions, screen
from diwift_dist.influence.term import InfluenceTerm
from diwift_dist.network.runtime import seeded
from diwift_dist.tables.frames import dataset_from_frames
from tests.support import pretrained_context

RNG = np.random.default_rng(0)
CELLS = np.c_[RNG.integers(2, size=400), RNG.normal(size=400)].astype(np.float32)
BOTH = np.ones(2, bool)


def regions(inside, outside, noise=0.0):
    """Column 1's harm in the rows where column 0 is one, and in the others."""
    values = np.c_[np.zeros(400), np.where(CELLS[:, 0], inside, outside) + noise * RNG.normal(size=400)] / 400
    harm = Harm(CELLS, values.astype(np.float32))
    return harmful_regions(harm, harm, BOTH, ~BOTH, least_gain=0.01)


def test_the_harmful_side_is_found_and_survives_saving():
    (region,) = regions(inside=0.5, outside=-0.5)
    assert (region.column, region.gain) == (1, pytest.approx(0.5 * CELLS[:, 0].mean()))
    np.testing.assert_array_equal(Region.from_saved(region.to_saved()).holds(CELLS), CELLS[:, 0] == 1)


@pytest.mark.parametrize(("inside", "outside", "noise"), [(0.5, 0.5, 0), (-0.5, -0.5, 0), (0.1, -0.1, 2)])
def test_harm_everywhere_nowhere_or_within_noise_makes_no_region(inside, outside, noise):
    assert regions(inside, outside, noise) == []


def table(rows, seed, reversed_in_the_north):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["feed", "other"])
    frame["area"] = rng.choice(["north", "south", "west"], rows)
    labels = rng.logistic(size=rows) < 3 * frame["feed"] + frame["other"]
    if reversed_in_the_north:
        frame["feed"] *= np.where(frame["area"] == "north", -1, 1)
    return frame, labels


def screened(settings, shifted):
    data = dataset_from_frames(*table(2000, 0, False), *table(800, 1, shifted))
    context, surrogate = pretrained_context(data, settings)
    with seeded(0):
        return context, screen(context, settings.influence, surrogate, ~context.every_column, True, SerialExecutor())


def test_training_cells_that_mislead_have_the_higher_influence(quick_settings):
    context, found = screened(quick_settings.updated({"influence": {"screen": False, "steps": 30}}), shifted=True)
    term = InfluenceTerm.of(context, found.predictor, np.ones(3, bool), found.direction)
    areas = pd.Series(term.values[:, 0]).groupby(context.train_sample.cells[:, 2].numpy()).mean()
    north = dataset_from_frames(*table(2000, 0, False), *table(800, 1, True)).encoder.columns[2].levels.index("north")
    assert areas.idxmax() == north + 1
    assert areas.max() > 0


def test_without_a_shift_the_term_is_left_out(quick_settings):
    found = screened(quick_settings, shifted=False)[1]
    assert (found.direction, found.regions, found.withheld) == (None, [], [])


@pytest.mark.slow
def test_the_column_that_marks_a_region_stays_although_it_misleads_a_little(quick_settings):
    frame, _ = table(4000, 0, False)
    lift = frame["area"].map({"north": 0, "south": -1, "west": 1})  # in the training rows only
    labels = np.random.default_rng(2).logistic(size=len(frame)) < 3 * frame["feed"] + frame["other"] + lift
    context, surrogate = pretrained_context(dataset_from_frames(frame, labels, *table(800, 1, True)), quick_settings)
    with seeded(0):
        found = screen(context, quick_settings.influence, surrogate, ~context.every_column, True, SerialExecutor())
    assert [(region.column, region.split.columns) for region in found.regions] == [(0, (2,))]
    assert found.withheld == []


@pytest.mark.slow
def test_a_column_is_withheld_only_where_it_does_harm(quick_settings):
    frame, labels = table(800, 1, True)
    fitted = fit_model(dataset_from_frames(*table(2000, 0, False), frame, labels), quick_settings)
    masks = fitted.model.masks(fitted.model.encoder.encode(frame).cells)
    np.testing.assert_array_equal(masks[:, 0], frame["area"] != "north")
    assert [(one["column"], one["by"]) for one in fitted.facts["withheld_in_part"]] == [("feed", "area")]
