"""Random models with every kind of split."""

from dataclasses import replace

import numpy as np

from diwift_dist.model.tree import ScorecardSplit, ThresholdSplit, Tree
from tests.model import built

IS_MISSING = float(np.finfo(np.float32).max)


def with_scorecards(task="binary", seed=0):
    """Two cuts of one score, above three random trees."""
    rng, model = np.random.default_rng(seed), built.model(task, seed)
    cells = model.encoder.encode(built.rows(60)).cells
    conditions = (*(built.tree(rng, 1, cells).splits[0] for _ in range(9)), ThresholdSplit(0, IS_MISSING, True))
    card = ScorecardSplit(conditions, tuple(rng.integers(-9, 10, len(conditions)).tolist()), 0)
    low, high = (replace(card, threshold=int(total)) for total in np.quantile(card.totals(cells), [0.3, 0.7]))
    first, second, third = (built.tree(rng, 3, cells) for _ in range(3))
    return replace(model, selector=Tree.branch(low, first, Tree.branch(high, second, third)))
