"""What a model needs from any part of its predictor."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.saved import Saved
from diwift_dist.tables.rows import Cells, Masks

BLOCK_ROWS = 1536
"""Rows that pass through the predictor together: few enough for the processor's cache."""


class Head(ABC):
    """A function of the cells that a mask shows. No bit of a row's result may depend on hidden cells or other rows."""

    @abstractmethod
    def raw_predict(self, cells: Cells, masks: Masks) -> NDArray:
        """[rows, outputs], before the task's link. Hidden cells hold zero; missing ones NaN."""

    def coalition_predict(self, cells: Cells, columns: NDArray[np.int64], coalitions: Masks) -> NDArray:
        """[rows, coalitions, outputs], for Shapley values. A head overrides this where it has a faster way.

        columns: [rows, k], those that each row shows. coalitions: [coalitions, k], subsets of those k places.
        """
        rows, count = len(cells), len(coalitions)
        masks = np.zeros((rows, count, cells.shape[1]), bool)
        np.put_along_axis(masks, columns[:, None, :], coalitions, axis=2)
        shown = np.where(masks, cells[:, None], 0).reshape(rows * count, -1)
        return self.raw_predict(shown, masks.reshape(shown.shape)).reshape(rows, count, -1)

    @abstractmethod
    def to_saved(self) -> Saved:
        """Its "kind", and all else that restores it."""


def raw_in_blocks(head: Head, cells: Cells, masks: Masks, outputs: int) -> NDArray[np.float64]:
    """`raw_predict` on any number of rows, whose hidden cells are blanked first."""
    raw = np.empty((len(cells), outputs))
    for start in range(0, len(cells), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        raw[rows] = head.raw_predict(np.where(masks[rows], cells[rows], 0), masks[rows])
    return raw
