"""How closely two columns go together, whatever their kinds, units or codes: Pearson's chi-square over a few bins."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.stats.contingency import expected_freq

from diwift_dist.estimates import Floats

Bins = NDArray[np.int8]
"""[rows]. From zero, or -1 for a row that is left out."""

_QUANTILES = (0.25, 0.5, 0.75)
_SMALLEST_SHARE = 0.05
_FEWEST_ROWS = 10  # in each bin, for a test to be made
_KEPT = 0.25  # an association is lost below this share of its strength


def bins_of(values: Floats, is_category: bool) -> Bins:
    """Quartiles or common categories. Missing cells are left out, and so are bins too small to be steady."""
    known = ~np.isnan(values)
    bins = np.full(len(values), -1, np.int8)
    if not known.any():
        return bins
    codes: np.ndarray = values[known]
    if not is_category:  # a value that is itself a quartile has its own bin
        edges = np.unique(np.quantile(codes, _QUANTILES, method="lower"))
        codes = np.searchsorted(edges, codes) + np.searchsorted(edges, codes, "right")
    _, index, counts = np.unique(codes, return_inverse=True, return_counts=True)
    common = counts >= _SMALLEST_SHARE * len(codes)
    if common.sum() > 1:
        bins[known] = np.where(common, common.cumsum() - 1, -1)[index]
    elif common.any():
        bins[known] = common[index]
    return bins


class Association(BaseModel):
    """chi_square on `rows` rows, with `freedom` degrees of freedom."""

    chi_square: float
    freedom: int
    rows: int

    @classmethod
    def of(cls, first: Bins, second: Bins) -> "Association | None":
        """None where a bin has too few rows to tell."""
        shape, both = (int(first.max()) + 1, int(second.max()) + 1), (first >= 0) & (second >= 0)
        if min(shape) < 2:
            return None
        counts = np.bincount(np.ravel_multi_index((first[both], second[both]), shape), minlength=shape[0] * shape[1])
        counts = counts.reshape(shape)
        if min(counts.sum(axis=0).min(), counts.sum(axis=1).min()) < _FEWEST_ROWS:
            return None
        expected = expected_freq(counts)
        chi_square = float((np.square(counts - expected) / expected).sum())
        return cls(chi_square=chi_square, freedom=(shape[0] - 1) * (shape[1] - 1), rows=int(both.sum()))

    @property
    def strength(self) -> float:
        """Phi squared, less what chance alone gives."""
        return max(self.chi_square - self.freedom, 0.0) / self.rows

    @property
    def evidence(self) -> float:
        """Standard errors above chance. The root of a chi-square has a deviation of at most one."""
        return sqrt(self.chi_square) - sqrt(self.freedom)

    def loss_since(self, before: "Association") -> float:
        """Standard errors by which this falls short of what it was; zero unless most of its strength is gone."""
        if self.freedom != before.freedom or self.strength > _KEPT * before.strength:  # other bins, or no loss
            return 0.0
        expected = sqrt(self.rows * before.strength + self.freedom)
        return max(expected - sqrt(self.chi_square), 0.0) / sqrt(1 + self.rows / before.rows)
