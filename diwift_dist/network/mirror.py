"""A torch selector to and from the tensors that stages save."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from diwift_dist.model import flat_arrays, selectors
from diwift_dist.model.predictors import Blend
from diwift_dist.model.saved import Saved, insert_arrays, separate_arrays
from diwift_dist.model.tree import Tree
from diwift_dist.network.features import Features, as_arrays, as_tensors
from diwift_dist.network.gated import GatedSelector
from diwift_dist.network.runtime import seeded
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.paper.selector import PublishedSelector

_CPU = torch.device("cpu")


class Selector(Protocol):
    @property
    def routing(self) -> Tensor:
        """The columns whose values decide the mask."""

    @property
    def needed(self) -> Tensor:
        """The columns that it, or the predictor behind it, can ever read."""

    def masks(self, cells: Tensor) -> Tensor: ...

    def fitted(self) -> selectors.Selector:
        """As a model keeps it."""

    def describe(self) -> dict[str, Any]:
        """JSON that names its kind and, with `state_dict`, restores it."""

    def state_dict(self) -> dict[str, Any]: ...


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


@dataclass(frozen=True)
class Ensemble:
    """The heads' outputs times their shares, plus an intercept. Both carry the calibration."""

    heads: tuple[Surrogate, ...]
    shares: Tensor
    intercept: Tensor

    def __call__(self, view: Tensor) -> Tensor:
        outputs = [share * head(view) for share, head in zip(self.shares, self.heads, strict=True)]
        return torch.stack(outputs).sum(0) + self.intercept

    def fitted(self, features: Features) -> Blend:
        """As a model keeps it: a blend with one head, which holds these networks and the features that they take."""
        arrays = {"shares": self.shares, "intercept": self.intercept}
        for index, head in enumerate(self.heads):
            arrays |= head.to_tensors(str(index))
        return flat_arrays.blend(features.fitted, as_arrays(arrays))


_KINDS: dict[str, Callable[..., Selector]] = {
    "tree": TreeSelector.restore,
    "gated": GatedSelector.restore,
    "published": PublishedSelector.restore,
}


def selector_tensors(selector: Selector) -> dict[str, Tensor]:
    return {f"selector.{name}": value.cpu().contiguous() for name, value in selector.state_dict().items()}


def restore_selector(features: Features, description: Mapping[str, object], tensors: Mapping[str, Tensor]) -> Selector:
    state = {name.removeprefix("selector."): value for name, value in tensors.items() if name.startswith("selector.")}
    with seeded(0):  # building a module draws weights that are then overwritten
        return _KINDS[str(description["kind"])](features, description, state)
