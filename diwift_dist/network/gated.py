"""A selector that routes with a network, which sees only the cells that are already open."""

import torch
from torch import Tensor, nn

from diwift_dist.model import flat_arrays, selectors
from diwift_dist.model.selectors import ATTENTION_HEADS, Turn
from diwift_dist.network.features import Features, as_arrays

_SHUT = -4.0
"""A harmful cell would push its logit down for ever."""
_HIDDEN = 64
_EMBEDDING = 16


def draw_gates(logits: Tensor, temperature: float) -> Tensor:
    """Open with probability sigmoid(logits / temperature), the paper's Eq. 11."""
    return torch.rand_like(logits) < (logits / temperature).sigmoid()


def gate_gradient(logits: Tensor, values: Tensor) -> Tensor:
    """The gradient of softplus(logit) + value * softplus(-logit), where a value is in units of its cell's price.

    That loss is convex and least at logit = log E[value], so a gate opens exactly where the cell earns its price,
    and one that is wrongly open or shut never loses its gradient.
    """
    gradient = logits.sigmoid() - values * (-logits).sigmoid()
    return gradient.masked_fill((logits < _SHUT) & (gradient > 0), 0.0)


class MlpBody(nn.Module):
    def __init__(self, features: Features) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            nn.Linear(features.width, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU()
        )
        self.output = nn.Linear(_HIDDEN, features.column_count)

    def forward(self, view: Tensor) -> Tensor:
        return self.output(self.hidden(view))


class AttentionBody(nn.Module):
    """The paper's Eq. 8 to 10: multi-head self-attention over column embeddings, then a ReLU network."""

    owner: Tensor

    def __init__(self, features: Features) -> None:
        super().__init__()
        present, owner = features.column.cpu().unique(return_inverse=True)
        self.tokens = len(present)
        self.register_buffer("owner", owner, persistent=False)
        self.embedding = nn.Parameter(torch.randn(features.width, _EMBEDDING))
        self.attention = nn.MultiheadAttention(_EMBEDDING, ATTENTION_HEADS, batch_first=True)
        self.hidden = nn.Sequential(nn.Flatten(), nn.Linear(self.tokens * _EMBEDDING, _HIDDEN), nn.ReLU())
        self.output = nn.Linear(_HIDDEN, features.column_count)

    def forward(self, view: Tensor) -> Tensor:
        placed = nn.functional.one_hot(self.owner, self.tokens)[:, :, None] * self.embedding[:, None, :]
        tokens = (view @ placed.flatten(1)).unflatten(1, (self.tokens, _EMBEDDING))
        attended = self.attention(tokens, tokens, tokens, need_weights=False)[0]
        return self.output(self.hidden(tokens + attended))


BODIES: dict[str, type[MlpBody] | type[AttentionBody]] = {"mlp": MlpBody, "attention": AttentionBody}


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
        """As a model keeps it."""
        return flat_arrays.selector({"kind": "gated"}, self.features.fitted, as_arrays(self.state_dict()))
