"""Does a method's mask tell the truth about what its prediction rests on? Both measures fit any method.

The second is a judge: a separate network, trained on random masks, that is shown only the method's cells. It has
agreed no code with the selector, so a label smuggled in the mask's pattern is lost on it.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from diwift_dist.baselines.data import MaskedPredictor
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tasks import Regression, Task

Judge = Callable[[Cells, Masks], NDArray[np.float64]]
"""Predictions from the cells that the masks show."""

_NUMERIC_FLIP = 0.1  # standard deviations of the target


def flip_rate(task: Task, scorer: MaskedPredictor, cells: Cells, seed: int = 0, repeats: int = 3) -> float:
    """The share of rows whose answer changes when their unselected cells are taken from another row.

    The answer is the likeliest class. A number changes if it moves by a tenth of the target's standard deviation.
    """
    rng = np.random.default_rng(derive_seed(seed, "swap"))
    before, masks = scorer.predict_with_mask(cells)

    def flips() -> NDArray[np.bool_]:
        after = scorer.predict_with_mask(np.where(masks, cells, rng.permutation(cells)))[0]
        if isinstance(task, Regression):
            return np.abs(after - before)[:, 0] > _NUMERIC_FLIP
        return after.argmax(1) != before.argmax(1)

    return float(np.mean([flips() for _ in range(repeats)]))
