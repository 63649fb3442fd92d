"""What a model needs from any selector."""

from collections.abc import Callable, Set
from typing import Protocol

from diwift_dist.model.neural_selectors import GatedRouter, PublishedRouter
from diwift_dist.model.saved import Saved
from diwift_dist.model.tree import Tree
from diwift_dist.tables.rows import Cells, Masks


class Selector(Protocol):
    @property
    def routing(self) -> Masks:
        """[columns]: those whose values decide the mask."""

    @property
    def needed(self) -> Masks:
        """[columns]: those that it, or the predictor behind it, can ever read."""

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
