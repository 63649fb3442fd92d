"""The routed selector, which sees only the cells that it has already opened."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from diwift_dist.networks.bodies import BODIES, AttentionBody
from diwift_dist.networks.features import Features


class Selector(Protocol):
    """What a model needs from any selector."""

    @property
    def routing(self) -> Tensor:
        """The columns whose values decide the mask."""

    @property
    def needed(self) -> Tensor:
        """The columns that it, or the predictor behind it, can ever read."""

    def masks(self, cells: Tensor) -> Tensor: ...

    def describe(self) -> dict[str, Any]:
        """JSON from which an untrained selector of the same shape can be built."""

    def state_dict(self) -> dict[str, Any]: ...


class RoutingStep(nn.Module):
    """Looks at some of the `sees` columns and chooses among the `opens` columns."""

    sees: Tensor
    opens: Tensor
    members: Tensor

    def __init__(self, features: Features, sees: Tensor, opens: Tensor, body: str) -> None:
        super().__init__()
        self.features, members = features.kept(sees)
        self.register_buffer("sees", sees.clone())
        self.register_buffer("opens", opens.clone())
        self.register_buffer("members", members, persistent=False)
        self.body = BODIES[body](self.features).to(features.device)

    def forward(self, own_inputs: Tensor, shown: Tensor) -> Tensor:
        return self.body(self.features.view(own_inputs, shown))

    def choose(self, cells: Tensor, shown: Tensor) -> Tensor:
        # Hidden cells are blanked before any arithmetic, so not even their rounding can reach the result.
        return (self(self.features(cells.where(shown, 0.0)), shown) > 0) & self.opens


class RoutedSelector(nn.Module):
    """Every row opens the `first` and `fixed` columns.

    The first step sees the `first` columns, each later step sees what the step before it chose, and the mask is
    everything that was opened. With no steps it is a fixed set of columns.
    """

    first: Tensor
    fixed: Tensor

    def __init__(self, first: Tensor, fixed: Tensor, steps: list[RoutingStep], body: str = "mlp") -> None:
        super().__init__()
        self.register_buffer("first", first.clone())
        self.register_buffer("fixed", fixed.clone())
        self.chain = nn.ModuleList(steps)
        self.steps = steps
        self.body = body

    @classmethod
    def constant(cls, columns: Tensor) -> "RoutedSelector":
        return cls(torch.zeros_like(columns), columns, [])

    @property
    def routing(self) -> Tensor:
        return torch.stack([self.first, *(step.opens for step in self.steps[:-1])]).any(0)

    @property
    def needed(self) -> Tensor:
        return torch.stack([self.first, self.fixed, *(step.opens for step in self.steps)]).any(0)

    @torch.no_grad()
    def masks(self, cells: Tensor) -> Tensor:
        shown = self.first.expand(len(cells), -1)
        opened = shown | self.fixed
        for step in self.steps:
            shown = step.choose(cells, shown)
            opened = opened | shown
        return opened

    def describe(self) -> dict[str, Any]:
        return {"kind": "routed", "body": self.body, "steps": len(self.steps)}

    @classmethod
    def restore(cls, features: Features, description: dict[str, Any], state: dict[str, Tensor]) -> "RoutedSelector":
        names = [f"chain.{index}" for index in range(description["steps"])]
        body = description["body"]
        steps = [RoutingStep(features, state[f"{name}.sees"], state[f"{name}.opens"], body) for name in names]
        for step, name in zip(steps, names, strict=True):
            if body == "attention":
                tokens = state[f"{name}.body.hidden.1.weight"].shape[1] // state[f"{name}.body.embedding"].shape[1]
                step.body = AttentionBody(step.features, tokens)
        selector = cls(state["first"], state["fixed"], steps, body)
        selector.load_state_dict(state)
        return selector
