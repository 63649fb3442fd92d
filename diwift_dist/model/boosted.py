"""Boosted trees as plain arrays, scored by bit vectors (QuickScorer; Lucchese and others, 2015).

A tree's leaves are the bits of one integer, from left to right. A node that sends a row right clears the leaves to
its left, and the row's leaf is the first one that stays. So each input is one lookup for all the trees together.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.head import Head
from diwift_dist.model.saved import Saved
from diwift_dist.tables.encoder import LARGEST_CELL
from diwift_dist.tables.rows import Cells, Masks

Indices = NDArray[np.int64]
LeafSets = NDArray[np.uint32]

MAX_LEAVES = 32
NO_NODE = -1
_EVERY_LEAF = np.uint32(2**MAX_LEAVES - 1)
_BLOCK_VALUES = 2**17
_PLACES_AT_ONCE = 4
_ARRAYS = ("feature", "threshold", "default_left", "children", "values")


def tree_inputs(features: FeatureMap, cells: Cells, masks: Masks, versions: Indices | int = 0) -> Float32s:
    """[rows, width]: the features, with NaN where the cell is hidden, or lacks the ordinary value that one needs."""
    unknown = ~(cells >= -LARGEST_CELL).take(features.column, 1) & features.needs_value
    return np.where(unknown | ~masks.take(features.column, 1), np.float32(np.nan), features(cells, masks, versions))


def _sort_keys(feature: Indices, values: Float32s) -> Indices:
    """Integers in the order of the features and then of the values, with NaN last."""
    bits = (values + np.float32(0)).view(np.int32)  # adding zero turns -0 into 0
    return (feature << 32) + (bits ^ ((bits >> 31) & 0x7FFFFFFF))


@dataclass(frozen=True, eq=False)
class BoostedHead(Head):
    """For each output, the sum of its trees' leaves.

    feature, threshold, default_left: [outputs, rounds, MAX_LEAVES - 1], for each tree's inner nodes. The root comes
    first and a child after its parent; feature is NO_NODE past the last. An input above the threshold goes right, and
    NaN goes left if default_left. children: the same and then [2]; a leaf is written as ~index.
    values: [outputs, rounds, MAX_LEAVES], with the leaves numbered from left to right.
    """

    features: FeatureMap
    feature: NDArray[np.int32]
    threshold: Float32s
    default_left: Masks
    children: NDArray[np.int8]
    values: Float32s

    def raw_predict(self, cells: Cells, masks: Masks) -> Float32s:
        bins, leaf_sets = self._bins(cells, masks).T, self._lookup[1]
        raw = np.empty((len(cells), len(self.values)), np.float32)
        step = max(_BLOCK_VALUES // (len(bins) * leaf_sets.shape[1]), 16)
        for start in range(0, len(cells), step):
            raw[start : start + step] = self._sum(
                np.bitwise_and.reduce(leaf_sets.take(bins[:, start : start + step], 0))
            )
        return raw

    def coalition_predict(self, cells: Cells, columns: Indices, coalitions: Masks) -> Float32s:
        """The leaves that each cell allows, shown and hidden, are looked up once and combined a few cells at a time."""
        slots, inputs, hidden = self._by_column
        rows, slots = np.arange(len(cells))[:, None], slots[columns]
        bins = self._bins(cells, np.ones(cells.shape, bool))[rows[:, None], inputs[slots]]
        either = np.stack([hidden[slots], self._allowed(bins, inputs[slots])], 2)  # [rows, places, 2, trees]
        unread = np.ones((len(cells), len(hidden), 1), bool)
        unread[rows, slots] = False
        leaves = np.bitwise_and.reduce(np.where(unread, hidden, _EVERY_LEAF), 1, keepdims=True)
        for first in range(0, columns.shape[1], _PLACES_AT_ONCE):
            places, subsets = coalitions[:, first : first + _PLACES_AT_ONCE], either[:, first]
            for place in range(first + 1, first + places.shape[1]):
                subsets = (either[:, place, :, None] & subsets[:, None]).reshape(len(cells), -1, subsets.shape[-1])
            leaves = leaves & subsets.take(places @ (1 << np.arange(places.shape[1])), 1)
        return self._sum(leaves)

    @property
    def split_counts(self) -> Indices:
        """[columns]: how many of the trees' nodes test each."""
        tested = self.features.column[self.feature[self.feature != NO_NODE]]
        return np.bincount(tested, minlength=len(self.features.knots))

    def most_used(self, among: Masks, count: int) -> list[int]:
        """Up to so many of the marked columns that the trees test, from the one with the most splits."""
        splits = self.split_counts * among
        return np.argsort(-splits, kind="stable")[: min(count, np.count_nonzero(splits))].tolist()

    def _allowed(self, bins: Indices, inputs: Indices) -> LeafSets:
        """[..., trees], from [..., inputs] twice. Padding takes the lookup's last row, which rules nothing out."""
        return np.bitwise_and.reduce(self._lookup[1].take(np.where(inputs < 0, -1, bins), 0), -2)

    @cached_property
    def _by_column(self) -> tuple[Indices, Indices, LeafSets]:
        """[columns]: each one's slot; the last is for those with no input. [slots, inputs]: its inputs, padded with -1.
        [slots, trees]: the leaves that it allows while it is hidden."""
        columns, counts = np.unique(self.features.column, return_counts=True)
        slots, inputs = np.full(len(self.features.knots), -1), np.full((len(columns) + 1, counts.max()), -1)
        slots[columns] = range(len(columns))
        inputs[:-1][np.arange(counts.max()) < counts[:, None]] = np.argsort(self.features.column, kind="stable")
        blank = np.zeros((1, len(slots)), np.float32)
        return slots, inputs, self._allowed(self._bins(blank, blank > 0)[0, inputs], inputs)

    def _bins(self, cells: Cells, masks: Masks) -> Indices:
        """[rows, width]: each input's row in the lookup."""
        inputs = tree_inputs(self.features, cells, masks)
        return self._lookup[0].searchsorted(_sort_keys(np.arange(self.features.width), inputs))

    def _sum(self, leaves: LeafSets) -> Float32s:
        """[..., outputs], from [..., trees]."""
        places = self._before_first_leaf + np.bitwise_count(leaves ^ (leaves - np.uint32(1)))
        return self.values.take(places).reshape(*leaves.shape[:-1], *self.values.shape[:2]).sum(-1)

    @cached_property
    def _before_first_leaf(self) -> Indices:
        return np.arange(0, self.values.size, MAX_LEAVES) - 1

    @cached_property
    def _lookup(self) -> tuple[Indices, LeafSets]:
        """The sorted keys at which bins end, and [bins + 1, trees]: the leaves that an input in each bin can reach."""
        feature = self.feature.reshape(-1, MAX_LEAVES - 1).astype(np.int64)
        trees, nodes = np.nonzero(feature != NO_NODE)
        thresholds = _sort_keys(feature[trees, nodes], self.threshold.reshape(feature.shape)[trees, nodes])
        inputs = np.arange(self.features.width)
        top_ends, nan_ends = _sort_keys(inputs, np.full(len(inputs), np.inf, np.float32)), (inputs << 32) + 2**31 - 1
        ends = np.unique(np.concatenate([thresholds, top_ends, nan_ends]))
        nan_bins, survivors = ends.searchsorted(nan_ends), ~self._left_leaves()[trees, nodes]

        leaf_sets = np.full((len(ends) + 1, len(feature)), _EVERY_LEAF)
        np.bitwise_and.at(leaf_sets, (ends.searchsorted(thresholds) + 1, trees), survivors)
        for start, stop in zip(np.r_[0, nan_bins + 1], nan_bins, strict=False):
            np.bitwise_and.accumulate(leaf_sets[start:stop], out=leaf_sets[start:stop])
        right = ~self.default_left.reshape(feature.shape)[trees, nodes]
        np.bitwise_and.at(leaf_sets, (nan_bins[feature[trees, nodes]][right], trees[right]), survivors[right])
        return ends, leaf_sets

    def _left_leaves(self) -> LeafSets:
        """[trees, nodes]: the leaves under each node's left child."""
        children = self.children.reshape(-1, MAX_LEAVES - 1, 2).astype(np.int64)
        trees = np.arange(len(children))[:, None]
        under = np.zeros((len(children), 2 * MAX_LEAVES), np.uint32)  # inner nodes first; ~leaf indexes from the end
        under[:, ~np.arange(MAX_LEAVES)] = 1 << np.arange(MAX_LEAVES)
        for node in reversed(range(MAX_LEAVES - 1)):
            under[:, node] = np.bitwise_or.reduce(under[trees, children[:, node]], axis=1)
        return under[trees, children[:, :, 0]]

    def to_saved(self) -> Saved:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return {"kind": "boosted_trees", "features": self.features.to_saved(), **arrays}

    @classmethod
    def from_saved(cls, saved: Saved) -> "BoostedHead":
        return cls(FeatureMap.from_saved(saved["features"]), *(saved[name] for name in _ARRAYS))
