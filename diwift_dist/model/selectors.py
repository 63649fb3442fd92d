"""What a model needs from any selector, and the selectors that route with a network."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.head import Affine, Layer, Network, product
from diwift_dist.model.saved import Saved, by_kind
from diwift_dist.model.tree import Tree
from diwift_dist.tables.rows import Cells, Masks

ATTENTION_HEADS = 2
_BLOCK_VALUES = 2**22


class Turn(IntEnum):
    """When a column can first be opened. Saved models hold these numbers."""

    FIRST = 0  # a routing column, open in every row
    EARLY = 1  # a routing column that the first ones may call for
    LAST = 2
    NEVER = 3


@dataclass(frozen=True, eq=False)
class Attention:
    """The paper's Eq. 8 to 10: multi-head self-attention over one token for each column, added to those tokens.

    embedding: [width, size]. to_heads: from a token to its query, key and value. from_heads: back to a token.
    """

    embedding: Float32s
    to_heads: Layer
    from_heads: Layer

    @cached_property
    def _affines(self) -> tuple[Affine, Affine]:
        return Affine.of(self.to_heads), Affine.of(self.from_heads)

    def __call__(self, inputs: Float32s, features: FeatureMap) -> Float32s:
        """[rows, tokens * size]."""
        to_heads, from_heads = self._affines
        starts = np.unique(features.column, return_index=True)[1]
        tokens = np.add.reduceat(np.ascontiguousarray(inputs)[:, :, None] * self.embedding, starts, axis=1)
        by_head = to_heads(tokens).reshape(*tokens.shape[:2], 3, ATTENTION_HEADS, -1)
        query, key, value = by_head.transpose(2, 0, 3, 1, 4)
        scores = np.ascontiguousarray(product(query, key.swapaxes(2, 3))) / query.shape[3] ** 0.5
        weights = np.exp(scores - scores.max(3, keepdims=True))
        attended = (product(weights, value) / weights.sum(3, keepdims=True)).swapaxes(1, 2).reshape(tokens.shape)
        return (tokens + from_heads(attended)).reshape(len(inputs), -1)


@dataclass(frozen=True, eq=False)
class Body:
    """From the shown cells to one logit for each column."""

    features: FeatureMap
    attention: Attention | None
    network: Network

    def __call__(self, cells: Cells, masks: Masks) -> Float32s:
        logits = np.empty(cells.shape, np.float32)
        step = max(_BLOCK_VALUES // (self.features.width * max(self.features.width, 64)), 1)
        for start in range(0, len(cells), step):
            rows = slice(start, start + step)
            inputs = self.features(cells[rows], masks[rows])
            logits[rows] = self.network(self.attention(inputs, self.features) if self.attention else inputs)
        return logits

    def to_saved(self) -> Saved:
        saved = {"kind": "mlp", "features": self.features.to_saved(), "network": self.network.to_saved()}
        if (attention := self.attention) is None:
            return saved
        layers = {"to_heads": attention.to_heads, "from_heads": attention.from_heads}
        return (
            saved
            | {"kind": "attention", "embedding": attention.embedding}
            | {name: {"matrix": matrix, "bias": bias} for name, (matrix, bias) in layers.items()}
        )

    @classmethod
    def from_saved(cls, saved: Saved) -> "Body":
        attention = by_kind(_ATTENTION, saved)
        return cls(FeatureMap.from_saved(saved["features"]), attention, Network.from_saved(saved["network"]))


def _attention(saved: Saved) -> Attention:
    to_heads, from_heads = ((saved[name]["matrix"], saved[name]["bias"]) for name in ("to_heads", "from_heads"))
    return Attention(saved["embedding"], to_heads, from_heads)


_ATTENTION: dict[str, Callable[[Saved], Attention | None]] = {"mlp": lambda _: None, "attention": _attention}


@dataclass(frozen=True, eq=False)
class GatedRouter:
    """Opens cells in two steps, each decided from those that are open already.

    turn: [columns] of `Turn`. fixed: [columns], read in every row whatever their turn.
    """

    body: Body
    turn: NDArray[np.int64]
    fixed: Masks

    @property
    def routing(self) -> Masks:
        return self.turn < Turn.LAST

    @property
    def needed(self) -> Masks:
        return self.fixed | (self.turn < Turn.NEVER)

    @property
    def inspected(self) -> Masks:
        return np.zeros(len(self.turn), bool)

    def masks(self, cells: Cells) -> Masks:
        return self.required(cells, set(range(cells.shape[1])))

    def required(self, cells: Cells, known: Set[int]) -> Masks:
        unknown = ~np.isin(np.arange(cells.shape[1]), list(known))
        opened = np.tile(self.turn == Turn.FIRST, (len(cells), 1))
        for step in (Turn.EARLY, Turn.LAST):
            ready = ~(opened & unknown).any(1, keepdims=True)
            opened |= ready & (self.body(cells, opened) > 0) & (self.turn <= step)
        return opened | self.fixed

    def to_saved(self) -> Saved:
        return {"kind": "gated", "body": self.body.to_saved(), "turn": self.turn, "fixed": self.fixed}

    @classmethod
    def from_saved(cls, saved: Saved) -> "GatedRouter":
        return cls(Body.from_saved(saved["body"]), saved["turn"], saved["fixed"])


@dataclass(frozen=True, eq=False)
class PublishedRouter:
    """The paper's section 4.2.1. It reads the whole row, so it gives no guarantee. always: [columns]."""

    body: Body
    always: Masks

    @property
    def needed(self) -> Masks:
        return np.ones_like(self.always)

    @property
    def routing(self) -> Masks:
        return self.needed

    @property
    def inspected(self) -> Masks:
        return self.needed

    def masks(self, cells: Cells) -> Masks:
        """Eq. 11 at temperature zero. As in Eq. 1, a cell that is encoded as zeros counts as not selected."""
        features, encoded = self.body.features, np.zeros(cells.shape, bool)
        rows, members = np.nonzero(features(cells))
        encoded[rows, features.column[members]] = True
        return ((self.body(cells, np.ones_like(encoded)) > 0) & encoded) | self.always

    def required(self, cells: Cells, known: Set[int]) -> Masks:
        return self.needed[None]

    def to_saved(self) -> Saved:
        return {"kind": "published", "body": self.body.to_saved(), "always": self.always}

    @classmethod
    def from_saved(cls, saved: Saved) -> "PublishedRouter":
        return cls(Body.from_saved(saved["body"]), saved["always"])


class Selector(Protocol):
    @property
    def routing(self) -> Masks:
        """[columns]: those whose values decide the mask."""

    @property
    def needed(self) -> Masks:
        """[columns]: those that it, or the predictor behind it, can ever read."""

    @property
    def inspected(self) -> Masks:
        """[columns]: those that it looks at even where it does not select them. Under the guarantee, none."""

    def masks(self, cells: Cells) -> Masks: ...

    def required(self, cells: Cells, known: Set[int]) -> Masks:
        """[rows or 1, columns]: the cells that each row will read, whatever its columns outside `known` hold.

        Once all of them are known, the row needs no others.
        """

    def to_saved(self) -> Saved:
        """Its "kind", and all else that restores it."""


SELECTORS: dict[str, Callable[[Saved], Selector]] = {
    "tree": Tree.from_saved,
    "gated": GatedRouter.from_saved,
    "published": PublishedRouter.from_saved,
}
