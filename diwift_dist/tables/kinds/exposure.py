"""A row's exposure: the years, miles or people that its count or amount is in proportion to."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.tables.kinds.column import LARGEST_CELL, Column
from diwift_dist.tables.kinds.number import NumberColumn
from diwift_dist.tables.kinds.sample import Sample
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Masks

LEAST_EXPOSURE = 1e-12  # as a cell; smaller ones would make rates that float32 cannot square


class ExposureColumn(NumberColumn, kind="exposure"):
    """Its cell is the value over the mean of training, and multiplies the prediction. It is never missing."""

    exposure = True

    @classmethod
    def infer(cls, sample: Sample, name: str, array: pa.Array, notation: Notation) -> Column:
        """Kept even if it is constant. Its scale is set with the target's, from weighted rows."""
        return cls(name, "exposure", notation=notation, unit="")

    def encode(self, array: pa.Array, notation: Notation | None = None) -> tuple[NDArray, Masks]:
        cells, _ = super().encode(array, notation)
        bad = ~((cells > LEAST_EXPOSURE) & (cells < LARGEST_CELL))
        return np.where(bad, math.nan, cells), bad

    def encode_one(self, value: object) -> float:
        cell = super().encode_one(value)
        return cell if LEAST_EXPOSURE < cell < LARGEST_CELL else self._parsed_cell(value)

    def refusal(self, cell: pa.Array, python: bool) -> str:
        value, unreadable = self.parse(cell, self.notation)
        if np.isnan(value[0]) and not unreadable[0]:
            return "the exposure is missing, and every row needs one"
        return super().refusal(cell, python)

    def why_refused(self, cell: pa.Array, python: bool) -> str:
        value = self.parse(cell, self.notation)[0][0]
        if value <= 0:
            return "is not above 0, as an exposure must be"
        if np.isfinite(value):
            return "is too far from the mean exposure of training: a million times above, or a trillion times below"
        return super().why_refused(cell, python)
