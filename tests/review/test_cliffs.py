from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from diwift_dist.model.tree import ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.network.runtime import one_thread
from diwift_dist.review.cliffs import measure_cliffs
from tests.evaluation.known import ENCODER, PRICES, calibrated_rows, hand_made, known_model
from tests.model import built
from tests.review.trees import with_scorecards

ROWS = calibrated_rows(300)
FIRST, BOTH = Tree.leaf([True, False]), Tree.leaf([True, True])


def test_a_split_that_opens_an_idle_cell_has_no_jump():
    (cliff,) = measure_cliffs(known_model(), ROWS)
    assert (cliff["step"], cliff["rows"]) == ("score from 0 to just above", 40)
    assert cliff["largest_jump"] < 1e-6


@pytest.mark.parametrize("positive", [0, 1])
def test_the_jump_is_what_the_opened_cell_adds_for_the_nearest_rows(positive):
    (cliff,) = measure_cliffs(hand_made(ENCODER, known_model().selector, lambda cells: cells.sum(1)), ROWS, positive)
    nearest = np.argsort(np.abs(ROWS.cells[:, 0]))[:40]
    jumps = np.abs(expit(ROWS.cells[nearest, 1].astype(float)) - 0.5)
    assert (cliff["mean_jump"], cliff["largest_jump"]) == pytest.approx((jumps.mean(), jumps.max()))
    after = expit((2 * positive - 1) * ROWS.cells[nearest, 1])
    assert (cliff["before"], cliff["after"]) == pytest.approx((0.5, after.mean()))


def test_a_split_at_zero_is_crossed_where_denormals_are_flushed():
    model = hand_made(ENCODER, known_model().selector, lambda cells: cells.sum(1))
    with one_thread():
        (flushed,) = measure_cliffs(model, ROWS)
    assert flushed["largest_jump"] == measure_cliffs(model, ROWS)[0]["largest_jump"] > 0.1


def test_a_scorecard_is_crossed_with_the_cells_unchanged_and_in_the_targets_units():
    card = ScorecardSplit((ThresholdSplit(0, -1.0), ThresholdSplit(0, 1.0)), (2, 3), 2)
    (cliff,) = measure_cliffs(hand_made(PRICES, Tree.branch(card, FIRST, BOTH), lambda cells: cells.sum(1)), ROWS)
    nearest = np.flatnonzero(np.abs(ROWS.cells[:, 0]) < 1)[:40]
    assert cliff["step"] == "Score 1 from 2 to 3"
    assert cliff["mean_jump"] == pytest.approx(10 * np.abs(ROWS.cells[nearest, 1]).mean())


@pytest.mark.parametrize("count", [10, 60])
def test_every_split_is_listed_even_if_no_row_reaches_it(count):
    model = with_scorecards("multiclass")
    rows = replace(calibrated_rows(count), cells=model.encoder.encode(built.rows(count)).cells)
    cliffs = measure_cliffs(model, rows)
    assert sorted(cliff["node"] for cliff in cliffs) == np.flatnonzero(~model.selector.is_leaf).tolist()
    assert all((cliff["largest_jump"] is None) == (cliff["rows"] < 10) for cliff in cliffs)
    assert cliffs[0]["largest_jump"] == max(cliff["largest_jump"] or 0 for cliff in cliffs) > 0
