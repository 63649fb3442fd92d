"""A selector that routes by rules: each question reads one cell, and the leaf names the rest."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from diwift_dist.networks.features import Features

LEVEL_CODES = 256


@dataclass(frozen=True)
class TreeSelector:
    """One entry for each node. The root comes first, and a leaf is its own child.

    A leaf's mask includes every column asked about on the way to it, so no other cell can change the way.
    """

    column: Tensor
    threshold: Tensor  # a greater number goes right; NaN where the column is a category
    levels: Tensor  # [nodes, LEVEL_CODES]: the categories that go right
    missing: Tensor  # whether a missing cell goes right
    children: Tensor  # [nodes, 2]
    reads: Tensor  # [nodes, columns]; empty except at leaves

    @classmethod
    def constant(cls, columns: Tensor) -> "TreeSelector":
        """A single leaf."""
        zero, no = torch.zeros(1, dtype=torch.long), torch.zeros(1, dtype=torch.bool)
        return cls(zero, zero.float(), no.repeat(1, LEVEL_CODES), no, zero.repeat(1, 2), columns[None]).to(
            columns.device
        )

    @property
    def always_read(self) -> Tensor:
        return self.reads[~self._inner].all(0)

    @property
    def _inner(self) -> Tensor:
        return self.children[:, 0] != self.children[:, 1]

    @property
    def routing(self) -> Tensor:
        return torch.zeros_like(self.reads[0]).index_fill_(0, self.column[self._inner], True)

    @property
    def needed(self) -> Tensor:
        return self.reads.any(0)

    def masks(self, cells: Tensor) -> Tensor:
        node, inner = torch.zeros(len(cells), dtype=torch.long, device=cells.device), self._inner
        while inner[node].any():
            value = cells.gather(1, self.column[node, None])[:, 0]
            right = goes_right(value, self.threshold[node], self.levels[node, level_codes(value)], self.missing[node])
            node = self.children[node, right.long()]
        return self.reads[node]

    def to(self, device: torch.device) -> "TreeSelector":
        return TreeSelector(**{name: tensor.to(device) for name, tensor in self.state_dict().items()})

    def describe(self) -> dict[str, Any]:
        return {"kind": "tree"}

    def state_dict(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restore(cls, features: Features, description: dict[str, Any], state: dict[str, Tensor]) -> "TreeSelector":
        return cls(**state).to(features.device)


def level_codes(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0).clamp(0, LEVEL_CODES - 1).long()


def goes_right(values: Tensor, threshold: Tensor, level_goes_right: Tensor, missing_goes_right: Tensor) -> Tensor:
    return torch.where(values.isnan(), missing_goes_right, (values > threshold) | level_goes_right)
