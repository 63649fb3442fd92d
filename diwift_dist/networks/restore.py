"""A torch selector to and from the tensors that stages save."""

from collections.abc import Callable, Mapping

from torch import Tensor

from diwift_dist.networks.features import Features
from diwift_dist.networks.gated import GatedSelector
from diwift_dist.networks.paper import PublishedSelector
from diwift_dist.networks.runtime import seeded
from diwift_dist.networks.selector import Selector
from diwift_dist.networks.tree import TreeSelector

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
