"""The routing tree: each split reads some cells, and the leaf names the rest."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.saved import Saved, by_kind
from diwift_dist.model.splits import SPLITS, Split
from diwift_dist.tables.rows import Cells, Masks

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Tree:
    """One entry for each node. The root comes first, and children come after their parent.

    splits: None at a leaf. children: [nodes, 2], left and right; a leaf is its own child.
    reads: bool [nodes, columns], empty except at leaves. A leaf reads every column that was split on above it, so
    no cell outside a row's mask can change its route.
    """

    splits: tuple[Split | None, ...]
    children: Indices
    reads: Masks

    def __post_init__(self) -> None:
        for node, split in enumerate(self.splits):
            if split is not None and not self.surely_read[node, list(split.columns)].all():
                raise ValueError(f"A leaf below node {node} does not read the columns of that node's split")

    @classmethod
    def leaf(cls, columns: Masks) -> "Tree":
        """The same columns for every row."""
        return cls((None,), np.zeros((1, 2), np.int64), np.asarray(columns, bool)[None])

    @classmethod
    def branch(cls, split: Split, left: "Tree", right: "Tree") -> "Tree":
        """Two trees under a new root, with the split's columns added to their leaves."""
        splits, right_root = (split, *left.splits, *right.splits), 1 + len(left.splits)
        reads = np.concatenate([np.zeros_like(left.reads[:1]), left.reads, right.reads])
        reads[np.ix_([each is None for each in splits], split.columns)] = True
        return cls(splits, np.concatenate([[[1, right_root]], left.children + 1, right.children + right_root]), reads)

    @cached_property
    def is_leaf(self) -> Masks:
        return np.array([split is None for split in self.splits])

    @cached_property
    def surely_read(self) -> Masks:
        """[nodes, columns]: what every leaf below each node reads."""
        surely = self.reads.copy()
        for node in np.flatnonzero(~self.is_leaf)[::-1]:
            surely[node] = surely[self.children[node]].all(0)
        return surely

    @cached_property
    def _split_on(self) -> list[frozenset[int]]:
        """The columns that are split on at or below each node."""
        columns: list[frozenset[int]] = [frozenset()] * len(self.splits)
        for node, split in reversed(list(enumerate(self.splits))):
            if split is not None:
                left, right = self._children[node]
                columns[node] = columns[left].union(columns[right], split.columns)
        return columns

    @cached_property
    def _children(self) -> list[list[int]]:
        return self.children.tolist()

    @property
    def routing(self) -> Masks:
        return np.isin(np.arange(self.reads.shape[1]), list(self._split_on[0]))

    @property
    def needed(self) -> Masks:
        return np.logical_or.reduce(self.reads)

    def leaves(self, cells: Cells, start: int = 0) -> Indices:
        """The leaf that each row reaches from the node `start`."""
        leaves, waiting = np.empty(len(cells), np.int64), [(start, np.arange(len(cells)))]
        while waiting:
            node, rows = waiting.pop()
            if (split := self.splits[node]) is None:
                leaves[rows] = node
            elif len(rows):
                right = split.goes_right(cells, rows)
                waiting += zip(self._children[node], (rows[~right], rows[right]), strict=True)
        return leaves

    def masks(self, cells: Cells) -> Masks:
        return self.reads.take(self.leaves(cells), 0)

    def required(self, cells: Cells, known: Set[int], node: int = 0) -> Masks:
        """What is read by every leaf that the known cells leave within reach."""
        split = self.splits[node]
        if split is None or self._split_on[node].isdisjoint(known):
            return self.surely_read[node : node + 1]
        left, right = self._children[node]
        if any(column not in known for column in split.columns):
            return self.required(cells, known, left) & self.required(cells, known, right)
        goes_right = split.goes_right(cells)
        if (count := np.count_nonzero(goes_right)) in (0, len(cells)):
            return self.required(cells, known, right if count else left)
        required = np.empty(cells.shape, bool)
        required[~goes_right] = self.required(cells[~goes_right], known, left)
        required[goes_right] = self.required(cells[goes_right], known, right)
        return required

    def to_saved(self) -> Saved:
        splits = [None if split is None else split.to_saved() for split in self.splits]
        return {"kind": "tree", "splits": splits, "children": self.children, "reads": self.reads}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Tree":
        splits = tuple(None if split is None else by_kind(SPLITS, split) for split in saved["splits"])
        return cls(splits, saved["children"], saved["reads"])
