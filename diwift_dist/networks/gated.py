"""A selector that routes with a network, which sees only the cells that are already open."""

from typing import Any

import torch
from torch import Tensor, nn

from diwift_dist.model import flat_arrays, selectors
from diwift_dist.model.neural_selectors import Turn
from diwift_dist.networks.arrays import as_arrays
from diwift_dist.networks.bodies import BODIES
from diwift_dist.networks.features import Features


class GatedSelector(nn.Module):
    """One body serves both steps: given some cells, it says which others are worth their price.

    `fixed` columns are read in every row, whatever their turn.
    """

    turn: Tensor
    fixed: Tensor

    def __init__(self, features: Features, turn: Tensor, fixed: Tensor, body: str) -> None:
        super().__init__()
        self.register_buffer("turn", turn.to(features.device, copy=True))
        self.register_buffer("fixed", fixed.to(features.device, copy=True))
        self.features = features.kept(self.routing)[0]
        self.body_name = body
        self.body = BODIES[body](self.features).to(features.device)

    @property
    def routing(self) -> Tensor:
        return self.turn < Turn.LAST

    @property
    def needed(self) -> Tensor:
        return self.fixed | (self.turn < Turn.NEVER)

    def logits(self, cells: Tensor, opened: Tensor) -> Tensor:
        # Hidden cells are blanked before any arithmetic, so not even their rounding can reach the result.
        return self.body(self.features.apply_mask(self.features(cells.where(opened, 0.0)), opened))

    @torch.no_grad()
    def masks(self, cells: Tensor) -> Tensor:
        opened = (self.turn == Turn.FIRST).expand(len(cells), -1)
        for step in (Turn.EARLY, Turn.LAST):
            opened = opened | ((self.logits(cells, opened) > 0) & (self.turn <= step))
        return opened | self.fixed

    def fitted(self) -> selectors.Selector:
        return flat_arrays.selector(self.describe(), self.features.fitted, as_arrays(self.state_dict()))

    def describe(self) -> dict[str, Any]:
        return {"kind": "gated", "body": self.body_name}

    @classmethod
    def restore(cls, features: Features, description: dict[str, Any], state: dict[str, Tensor]) -> "GatedSelector":
        selector = cls(features, state["turn"], state["fixed"], description["body"])
        selector.load_state_dict(state)
        return selector
