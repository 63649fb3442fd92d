"""Does a method's mask tell the truth about what its prediction rests on? Both measures fit any method."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from diwift_dist.evaluation.metrics import classification_metrics
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.rows import Cells, Masks, Rows

Judge = Callable[[Cells, Masks], NDArray[np.float64]]


class Scorer(Protocol):
    def score(self, cells: Cells) -> tuple[NDArray[np.float64], Masks]:
        """Each class's probability, and the cells that the method says it used."""


def flip_rate(scorer: Scorer, cells: Cells, seed: int = 0, repeats: int = 3) -> float:
    """The share of rows whose likeliest class changes when their unselected cells are taken from another row."""
    rng = np.random.default_rng(derive_seed(seed, "swap"))
    probabilities, masks = scorer.score(cells)
    swapped = (np.where(masks, cells, rng.permutation(cells)) for _ in range(repeats))
    return float(np.mean([scorer.score(other)[0].argmax(1) != probabilities.argmax(1) for other in swapped]))


def judged_auc(judge: Judge, rows: Rows, masks: Masks) -> float | None:
    """The AUC of a separate network that was trained on random masks and is shown these.

    The judge has agreed no code with the selector, so a label smuggled in the mask's pattern is lost on it.
    """
    return classification_metrics(rows.labels, judge(rows.cells, masks), rows.weights)["auc"]
