"""NumPy adds eight or more terms of one row in another order than it adds columns of many. Reasons must not show it."""

from dataclasses import replace

import numpy as np

from diwift_dist.model.tree import ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.review.reasons import adverse_reasons, read_reason_codes, routed_shares
from diwift_dist.tables.encoder import Column
from tests.evaluation.known import ENCODER, hand_made

NAMES = [f"x{at}" for at in range(13)]
CARD = ScorecardSplit(tuple(ThresholdSplit(at, 0.0) for at in range(12)), tuple(range(1, 13)), 30)
TREE = Tree.branch(CARD, Tree.leaf([False] * 13), Tree.leaf([True] * 13))
MODEL = hand_made(replace(ENCODER, columns=tuple(Column(name, "number") for name in NAMES)), TREE, lambda c: c[:, 0])
CELLS = np.random.default_rng(0).normal(size=(60, 13)).astype(np.float32)
SHARES = np.random.default_rng(1).random(CELLS.shape) * TREE.masks(CELLS)


def test_a_wide_scorecard_credits_a_row_alone_as_in_a_batch():
    alone = [routed_shares(MODEL, CELLS[[row]], SHARES[[row]])[0].tolist() for row in range(len(CELLS))]
    assert alone == routed_shares(MODEL, CELLS, SHARES).tolist()


def test_a_code_of_many_columns_has_the_same_share_for_a_row_alone_as_in_a_batch():
    model, codes = (
        replace(MODEL, selector=Tree.leaf([True] * 13)),
        read_reason_codes(dict.fromkeys(NAMES, ("A", "All"))),
    )

    def shares(rows):
        return adverse_reasons(model, CELLS[rows], SHARES[rows], 1, 1, codes).shares.tolist()

    assert [share for row in range(len(CELLS)) for share in shares([row])] == shares(slice(None))
