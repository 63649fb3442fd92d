"""Selector bodies: from a view of a row to one logit for each column."""

import torch
from torch import Tensor, nn

from diwift_dist.model.neural_selectors import ATTENTION_HEADS
from diwift_dist.networks.features import Features

_HIDDEN = 64
_EMBEDDING = 16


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
