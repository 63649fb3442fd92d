"""A `FeatureMap` as training uses it: on tensors, with soft masks, and in batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot

from diwift_dist.model.features import FeatureMap
from diwift_dist.model.flat_arrays import under
from diwift_dist.model.saved import Arrays
from diwift_dist.model.selectors import Selector
from diwift_dist.tables.rows import Rows, is_unfetched

_SPREAD_BY_PRODUCT_BELOW = 48
_CPU = torch.device("cpu")


def as_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def as_tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}


def tensor_masks(selector: Selector, cells: Tensor) -> Tensor:
    """A selector's masks, on the device of the cells."""
    return torch.from_numpy(selector.masks(cells.cpu().numpy())).to(cells.device)


@dataclass(frozen=True)
class Batch:
    """Rows as the networks take them, with every cell shown. One that was never fetched is hidden under any mask."""

    cells: Tensor
    inputs: Tensor
    labels: Tensor
    weights: Tensor  # of mean one, or of expectation one
    groups: Tensor | None = None  # as in `Rows`
    exposures: Tensor | None = None  # as in `Rows`
    guessed: Tensor | None = None  # [rows, columns]: cells of a log that were filled in without regard to the label

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: slice | Tensor) -> "Batch":
        return Batch(**{name: tensor[rows] for name, tensor in vars(self).items() if tensor is not None})

    @staticmethod
    def concatenate(parts: Sequence["Batch"]) -> "Batch":
        given = {field.name: [getattr(part, field.name) for part in parts] for field in fields(Batch)}
        return Batch(**{name: torch.cat(each) for name, each in given.items() if all(one is not None for one in each)})

    @property
    def row_weights(self) -> NDArray[np.float32]:
        """As in `Rows`."""
        return (self.weights if self.exposures is None else self.weights / self.exposures).cpu().numpy()

    def mean(self, values: Tensor) -> float:
        return float(values @ self.weights / self.weights.sum())


@dataclass(frozen=True)
class Features:
    """`fitted` computes the features, and is what a model keeps. `device` is where their tensors go."""

    fitted: FeatureMap
    device: torch.device = _CPU

    @cached_property
    def column(self) -> Tensor:
        """[width]: the column that each feature comes from."""
        return torch.tensor(self.fitted.column, device=self.device)

    @property
    def width(self) -> int:
        return self.fitted.width

    @property
    def column_count(self) -> int:
        return len(self.fitted.knots)

    @cached_property
    def spans(self) -> list[slice]:
        """Where each column's features lie."""
        counts = torch.bincount(self.column, minlength=self.column_count).tolist()
        return [slice(start, stop) for start, stop in pairwise(accumulate(counts, initial=0))]

    @cached_property
    def _membership(self) -> Tensor:
        return one_hot(self.column, self.column_count).T.float().contiguous()

    def __call__(self, cells: Tensor) -> Tensor:
        """The features with every fetched cell shown, [rows, width]."""
        values = cells.cpu().numpy()
        return torch.from_numpy(self.fitted(values, ~is_unfetched(values))).to(cells.device)

    def apply_mask(self, inputs: Tensor, masks: Tensor) -> Tensor:
        """The inputs with hidden cells zeroed. Masks are per column, for each row or for all, and may be soft."""
        masks = masks.to(inputs.dtype)
        if self.column_count < _SPREAD_BY_PRODUCT_BELOW:
            return (masks @ self._membership.to(inputs.dtype)) * inputs
        return masks.index_select(-1, self.column) * inputs

    def column_sums(self, values: Tensor) -> Tensor:
        """Add up [rows, width] values within each column."""
        if self.column_count < _SPREAD_BY_PRODUCT_BELOW:
            return values @ self._membership.to(values.dtype).T
        return values.new_zeros(self.column_count, len(values)).index_add_(0, self.column, values.T.contiguous()).T

    def tensor(self, array: NDArray) -> Tensor:
        return torch.tensor(array, device=self.device)

    def batch(self, rows: Rows, inputs: Tensor | None = None) -> Batch:
        """A row's label rates come from the other folds. A caller that has the rows' features may give them."""
        if inputs is None:
            computed = self.fitted(rows.cells, ~is_unfetched(rows.cells), self.fitted.out_of_fold(rows.units))
            inputs = torch.from_numpy(np.ascontiguousarray(computed)).to(self.device)
        cells, labels, weights = map(self.tensor, (rows.cells, rows.labels, rows.weights))
        given = {name: self.tensor(array) for name, array in rows.arrays().items() if name in ("groups", "exposures")}
        return Batch(cells, inputs, labels, weights, **given)

    def kept(self, columns: Tensor) -> tuple["Features", Tensor]:
        """Only the features of the marked columns, and where they lay before."""
        return Features(self.fitted.restricted(columns.cpu().numpy()), self.device), columns[self.column].nonzero()[
            :, 0
        ]

    def to(self, device: torch.device) -> "Features":
        return Features(self.fitted, device)

    def to_tensors(self, prefix: str = "features") -> dict[str, Tensor]:
        return as_tensors({f"{prefix}.{field.name}": getattr(self.fitted, field.name) for field in fields(FeatureMap)})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], prefix: str = "features") -> "Features":
        return cls(FeatureMap.from_saved(under(prefix, tensors)))
