"""A `FeatureMap` as training uses it: on tensors, with soft masks, and in batches."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from diwift_dist.model.features import FeatureMap, Kind
from diwift_dist.tables.rows import Cells, Rows

__all__ = ["Batch", "Features", "Kind"]  # pickles of version 0.1.0 look for Kind here

_SPREAD_BY_PRODUCT_BELOW = 48


@dataclass(frozen=True)
class Batch:
    """Rows as the networks take them, with every cell shown."""

    cells: Tensor
    inputs: Tensor
    labels: Tensor
    weights: Tensor  # of mean one, or of expectation one

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: slice | Tensor) -> "Batch":
        return Batch(self.cells[rows], self.inputs[rows], self.labels[rows], self.weights[rows])

    def mean(self, values: Tensor) -> float:
        return float(values @ self.weights / self.weights.sum())


@dataclass(frozen=True)
class Features:
    """The fields of a `FeatureMap`, on the device that trains."""

    column: Tensor
    kind: Tensor
    a: Tensor
    b: Tensor
    centre: Tensor
    knots: Tensor
    scores: Tensor

    @property
    def width(self) -> int:
        return len(self.column)

    @property
    def column_count(self) -> int:
        return len(self.knots)

    @property
    def device(self) -> torch.device:
        return self.column.device

    @cached_property
    def spans(self) -> list[slice]:
        """Where each column's features lie."""
        counts = torch.bincount(self.column, minlength=self.column_count).tolist()
        return [slice(start, stop) for start, stop in pairwise(accumulate(counts, initial=0))]

    @cached_property
    def fitted(self) -> FeatureMap:
        """The same features as NumPy data, which computes them and which a model keeps."""
        return FeatureMap(**{field.name: getattr(self, field.name).cpu().numpy() for field in fields(self)})

    @cached_property
    def _membership(self) -> Tensor:
        return one_hot(self.column, self.column_count).T.float().contiguous()

    def __call__(self, cells: Tensor) -> Tensor:
        """The features with every cell shown, [rows, width]."""
        return torch.from_numpy(self.fitted(cells.cpu().numpy())).to(cells.device)

    def view(self, inputs: Tensor, masks: Tensor) -> Tensor:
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

    def tensor(self, cells: Cells) -> Tensor:
        return torch.tensor(cells, device=self.device)

    def batch(self, rows: Rows) -> Batch:
        cells = self.tensor(rows.cells)
        labels, weights = (torch.tensor(values, device=self.device) for values in (rows.labels, rows.weights))
        return Batch(cells, self(cells).contiguous(), labels, weights)

    def kept(self, columns: Tensor) -> tuple["Features", Tensor]:
        """Only the features of the marked columns, and where they lay before."""
        members = columns[self.column].nonzero()[:, 0]
        per_feature = {name: getattr(self, name)[members] for name in ("column", "kind", "a", "b", "centre")}
        return replace(self, **per_feature), members

    def to(self, device: torch.device) -> "Features":
        return Features(*(getattr(self, field.name).to(device) for field in fields(self)))

    def to_tensors(self, prefix: str = "features") -> dict[str, Tensor]:
        return {f"{prefix}.{field.name}": getattr(self, field.name).cpu().clone() for field in fields(self)}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], prefix: str = "features") -> "Features":
        return cls(*(tensors[f"{prefix}.{field.name}"] for field in fields(cls)))
