"""A routing `Tree` as training uses it: on tensors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.model import flat_arrays
from diwift_dist.model.saved import Saved, insert_arrays, separate_arrays
from diwift_dist.model.tree import Tree
from diwift_dist.networks.arrays import as_arrays, as_tensors
from diwift_dist.networks.features import Features

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class TreeSelector:
    tree: Tree
    device: torch.device = _CPU

    @classmethod
    def constant(cls, columns: Tensor) -> "TreeSelector":
        """A single leaf."""
        return cls(Tree.leaf(columns.cpu().numpy().copy()), columns.device)

    @property
    def always_read(self) -> Tensor:
        return torch.tensor(self.tree.surely_read[0], device=self.device)

    @property
    def routing(self) -> Tensor:
        return torch.tensor(self.tree.routing, device=self.device)

    @property
    def needed(self) -> Tensor:
        return torch.tensor(self.tree.needed, device=self.device)

    def masks(self, cells: Tensor) -> Tensor:
        return torch.from_numpy(self.tree.masks(cells.cpu().numpy())).to(cells.device)

    def to(self, device: torch.device) -> "TreeSelector":
        return TreeSelector(self.tree, device)

    def fitted(self) -> Tree:
        return self.tree

    def describe(self) -> Saved:
        return separate_arrays(self.tree.to_saved())[0]

    def state_dict(self) -> dict[str, Tensor]:
        return as_tensors(separate_arrays(self.tree.to_saved())[1])

    @classmethod
    def restore(cls, features: Features, description: Saved, state: dict[str, Tensor]) -> "TreeSelector":
        return cls(Tree.from_saved(insert_arrays(description, as_arrays(state))), features.device)

    def __setstate__(self, state: Saved) -> None:
        """Version 0.1.0 pickled one tensor for each field of the nodes."""
        vars(self).update(state if "tree" in state else {"tree": flat_arrays.tree(as_arrays(state))})
