"""The published selector (the paper's section 4.2.1). It reads the whole row, so it gives no guarantee."""

from typing import Any

import torch
from torch import Tensor, nn

from diwift_dist.model import flat_arrays, selectors
from diwift_dist.networks.arrays import as_arrays
from diwift_dist.networks.bodies import AttentionBody
from diwift_dist.networks.features import Features


class PublishedSelector(nn.Module):
    """Takes features that lie in [0, 1]. A column's features share one gate."""

    always: Tensor

    def __init__(self, features: Features, always: Tensor) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("always", always.clone())
        self.body = AttentionBody(features).to(features.device)

    @property
    def needed(self) -> Tensor:
        return torch.ones_like(self.always)

    @property
    def routing(self) -> Tensor:
        return self.needed

    def forward(self, inputs: Tensor, temperature: float) -> Tensor:
        """Eq. 11: each cell's probability of being selected."""
        return (self.body(inputs) / temperature).sigmoid().masked_fill(self.always, 1.0)

    @torch.no_grad()
    def masks(self, cells: Tensor) -> Tensor:
        """Eq. 11 at temperature zero. As in Eq. 1, a cell that is encoded as zeros counts as not selected."""
        inputs = self.features(cells).contiguous()
        return ((self.body(inputs) > 0) & (self.features.column_sums(inputs) > 0)) | self.always

    def fitted(self) -> selectors.Selector:
        return flat_arrays.selector(self.describe(), self.features.fitted, as_arrays(self.state_dict()))

    def describe(self) -> dict[str, Any]:
        return {"kind": "published"}

    @classmethod
    def restore(cls, features: Features, description: dict[str, Any], state: dict[str, Tensor]) -> "PublishedSelector":
        selector = cls(features, state["always"])
        selector.load_state_dict(state)
        return selector
