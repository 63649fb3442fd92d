"""The calls that fetch a row's cells: in which round each is asked for, and what the row pays and waits for them.

A group of the cost table is a vendor, and is called at most once for a row. So its call holds every cell of it that
the row may still read. Those that cost nothing beyond the fee all come along. For those with prices of their own, the
call waits until the route has settled which are read, unless the route itself depends on that vendor. Then it orders
each that a route from there can read, and the row pays for all of them. Pruning leaves no tree in which such a cell
goes unread, but a neural selector or a tree from version 0.2.1 may pay for more than its mask.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s, Indices, row_keys
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.model.selectors import Selector
from diwift_dist.model.tree import Tree
from diwift_dist.tables.rows import Cells, Masks

NEVER = -1
"""The round of a cell that is not fetched."""


def as_paid(tree: Tree, costs: CostModel) -> Tree:
    """The same routes, each with the priced cells that are ordered for it, whether or not it reads them."""
    possible, ordered = ~tree.in_every_leaf(~tree.reads), np.zeros_like(tree.reads)
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        split = tree.splits[node]
        assert split is not None
        ordered[tree.children[node]] = ordered[node] | (possible[node] & costs.settled_by(split.columns))
    return replace(tree, reads=tree.reads | (ordered & tree.is_leaf[:, None]))


@dataclass(frozen=True, eq=False)
class CallPlan:
    """free_first: whether the free cells that a row comes without are all asked for before any that costs something.

    A limit on rounds takes them to be at hand, so it holds only then.
    spare: [columns] that a row may read once it is rerouted. A call brings those too that add nothing to its price.
    """

    selector: Selector
    costs: CostModel
    free_first: bool = False
    spare: Masks | bool = False

    def paid(self, cells: Cells, masks: Masks) -> Masks:
        """[rows, columns]: the rows' masks, with any priced cells that are ordered for them and not read."""
        if not self._pays_for_unread:
            return masks
        if isinstance(self.selector, Tree):
            return self._paid_tree.masks(cells)
        return self.costs.with_orders(masks, self.selector.routing, self.selector.needed)

    def cost(self, cells: Cells, masks: Masks) -> Float64s:
        """[rows]."""
        return self.costs.cost(self.paid(cells, masks))

    @cached_property
    def route_costs(self) -> Float64s:
        """[routes], in the order of the leaves. A selector that is no tree has one, the dearest that it could take."""
        if isinstance(self.selector, Tree):
            return self.costs.cost(self._paid_tree.reads[self.selector.is_leaf])
        return self.costs.cost(self.selector.needed[None])

    def next_round(self, cells: Cells, known: Set[int], required: Masks, had: Masks) -> Masks:
        """[rows, columns]: what to ask for now; nothing for a row that is done.

        required: the selector's answer for these `cells` and `known` columns. had: the cells that have a value.
        """
        costs, needed, lacking = self.costs, self._needed, required & ~had
        asked = lacking
        if len(costs.group_cost):
            ordered, unsettled = self._orders(cells, known, required, lacking)
            ready = costs.with_groups(lacking) & ~costs.with_groups(unsettled)
            asked = ready & (lacking | ordered | ((needed | self.spare) & ~costs.priced_in_group)) & ~had
        if not self.free_first:
            return asked
        free = costs.at_hand & needed & ~had & lacking.any(1, keepdims=True)
        return np.where((free & self.selector.routing).any(1, keepdims=True), free, asked | free)

    def rounds(self, cells: Cells) -> Indices:
        """[rows, columns], for whole rows: 0 for a free cell, which is at hand; else its round from 1, or NEVER."""
        rounds = np.tile(np.where(self.costs.at_hand, 0, NEVER), (len(cells), 1))
        rows, routing = np.arange(len(cells)), self.selector.routing
        while len(rows):
            had, number = rounds != NEVER, rounds.max() + 1 or 1
            for columns, members in by_pattern(had[rows] & routing, rows):
                own, known = cells[members], set(columns)
                asked = self.next_round(own, known, self.selector.required(own, known), had[members])
                rounds[members] = np.where(asked, number, rounds[members])
            rows = np.flatnonzero((rounds == number).any(1))
        return rounds

    def waits(self, rounds: Indices) -> Float64s:
        """[rows], in milliseconds: the sum over a row's rounds of its slowest call, since those of a round overlap."""
        latency = self.costs.latency_ms
        assert latency is not None
        slowest = (np.where(rounds == number, latency, 0).max(1) for number in range(1, rounds.max(initial=0) + 1))
        return sum(slowest, np.zeros(len(rounds)))

    def _orders(self, cells: Cells, known: Set[int], required: Masks, lacking: Masks) -> tuple[Masks, Masks]:
        """Of the groups' priced cells, those that the rows are sure to pay for, and those that are still in doubt."""
        selector, priced = self.selector, self.costs.priced_in_group & self._needed
        if not priced.any():
            return priced, priced
        if isinstance(selector, Tree):
            ordered, spared = (selector.within_reach(marks, cells, known) for marks in self._paid_and_spared)
            return priced & ordered, priced & ~ordered & ~spared
        ordered = self.costs.with_orders(required, selector.routing, selector.needed)
        return priced & ordered, priced & ~ordered & (lacking & selector.routing).any(1, keepdims=True)

    @cached_property
    def _needed(self) -> Masks:
        return self.selector.needed

    @cached_property
    def _paid_tree(self) -> Tree:
        assert isinstance(self.selector, Tree)
        return as_paid(self.selector, self.costs)

    @cached_property
    def _paid_and_spared(self) -> tuple[Masks, Masks]:
        """[nodes, columns]: the cells that every leaf below a node pays for, and those that none does."""
        tree = self._paid_tree
        return tree.surely_read, tree.in_every_leaf(~tree.reads)

    @cached_property
    def _pays_for_unread(self) -> bool:
        if isinstance(self.selector, Tree):
            return bool((self._paid_tree.reads != self.selector.reads).any())
        return bool(self.costs.priced_in_group.any())


def by_pattern(marks: Masks, rows: NDArray[np.int64]) -> Iterator[tuple[list[int], NDArray[np.int64]]]:
    """Each distinct set of marked columns, with the rows that have it."""
    _, first, pattern = np.unique(row_keys(marks), return_index=True, return_inverse=True)
    members = np.split(rows[np.argsort(pattern, kind="stable")], np.bincount(pattern).cumsum()[:-1])
    yield from zip((np.flatnonzero(marks[row]).tolist() for row in first), members, strict=False)
