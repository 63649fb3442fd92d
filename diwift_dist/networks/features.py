"""Cells as network inputs. Every feature depends on one cell, and is zero where that cell is hidden."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from diwift_dist.tables.rows import Cells, Rows

_SPREAD_BY_PRODUCT_BELOW = 48


class Kind(IntEnum):
    """What a feature computes from its cell x and its two parameters. Saved models hold these numbers."""

    SMOOTH = 0  # x's normal score, interpolated between the column's knots
    RAMP = 1  # (x - a) b, held within 0 and 1
    LEVEL = 2  # whether x = a
    WAVE = 3  # sin(a + b x)
    MISSING = 4
    SHOWN = 5  # always one, so that a hidden cell differs from an average one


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
    """One entry for each feature, in the order of their columns; `knots` and `scores` have a row for each column."""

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
    def _groups(self) -> list[tuple[Kind, Tensor]]:
        return [(kind, (self.kind == kind).nonzero()[:, 0]) for kind in Kind if (self.kind == kind).any()]

    @cached_property
    def _membership(self) -> Tensor:
        return one_hot(self.column, self.column_count).T.float().contiguous()

    def __call__(self, cells: Tensor) -> Tensor:
        """The features with every cell shown, [rows, width]."""
        by_column = cells.T.contiguous()  # whole rows of the transpose copy far faster than strided columns
        missing = by_column.isnan()
        values, present = by_column.nan_to_num(0.0), (~missing).to(cells.dtype)
        inputs = cells.new_empty(self.width, len(cells))
        for kind, members in self._groups:
            columns = self.column[members]
            if kind == Kind.SHOWN:
                inputs.index_fill_(0, members, 1.0)
            elif kind == Kind.MISSING:
                inputs.index_copy_(0, members, 1 - present.index_select(0, columns))
            else:
                block = self._compute(kind, members, values.index_select(0, columns))
                block.sub_(self.centre[members, None]).mul_(present.index_select(0, columns))
                inputs.index_copy_(0, members, block)
        return inputs.T

    def _compute(self, kind: Kind, members: Tensor, values: Tensor) -> Tensor:
        a, b = self.a[members, None], self.b[members, None]
        if kind == Kind.RAMP:
            return values.sub_(a).mul_(b).clamp_(0, 1)
        if kind == Kind.LEVEL:
            return values.eq_(a)
        if kind == Kind.WAVE:
            return values.mul_(b).add_(a).sin_()
        knots, scores = self.knots[self.column[members]], self.scores[self.column[members]]
        below = torch.searchsorted(knots[:, 1:-1].contiguous(), values, right=True)
        share = (values - knots.gather(1, below)) / knots.diff().clamp(min=1e-30).gather(1, below)
        return scores.gather(1, below) + share.clamp_(0, 1) * scores.diff().gather(1, below)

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
