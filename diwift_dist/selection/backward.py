"""The backward tree: each node starts from every candidate column, and drops the least useful first.

It finds columns that matter only together, and switches: cells that say which other cells matter.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import TypeVar

import numpy as np

from diwift_dist.model.tree import Split, Tree
from diwift_dist.selection.evaluator import Samples
from diwift_dist.selection.growth import Growth
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.selection.splitting import best_splits
from diwift_dist.tables.rows import Masks

Candidate = TypeVar("Candidate", bound=Hashable)


def cheapest_first(
    candidates: Iterable[Candidate], worth: Callable[[Candidate], float]
) -> Iterator[tuple[Candidate, float]]:
    """Yield each candidate with its worth, the least first. The caller removes it before the next.

    A candidate's worth mostly grows as others go, so only the cheapest is measured again.
    """
    known = {candidate: worth(candidate) for candidate in candidates}
    fresh = set(known)
    while known:
        cheapest = min(known, key=lambda candidate: known[candidate])
        if cheapest not in fresh:
            known[cheapest] = worth(cheapest)
            fresh.add(cheapest)
        else:
            yield cheapest, known.pop(cheapest)
            fresh.clear()


def elimination_path(samples: Samples, objective: Objective, candidates: Masks, opened: Masks, growth: Growth) -> Node:
    """Backward elimination on a node's rows, from the candidates down to the columns that are open already.

    Each step drops the column, or the whole group, that loses least for the cost that it saves. Losses are counted
    from that with every candidate.
    """
    penalties, few = objective.column_penalties(samples), samples.first(growth.elimination_rows).evaluator
    moves, shown = objective.moves(candidates & ~opened), candidates
    current = start = few.loss(shown, recentred=True)
    losses_without: dict[int, float] = {}

    def worth(index: int) -> float:
        move = moves[index] & shown
        if not move.any():
            return -np.inf
        losses_without[index] = few.loss(shown, without=move, recentred=True)
        saved = objective.cost(shown) - objective.cost(shown & ~move)
        return float((losses_without[index] - current - penalties @ move) / saved)

    sets, losses = [shown], [penalties @ shown]
    for index, _ in cheapest_first(range(len(moves)), worth):
        if (move := moves[index] & shown).any():
            shown, current = shown & ~move, losses_without[index]
            sets.append(shown)
            losses.append(current - start + penalties @ shown)
    return Node(np.stack(sets), np.array(losses), samples.weights.sum() * objective.cost(np.stack(sets)))


@dataclass(frozen=True)
class BackwardGrower:
    """Grows a backward tree among the `candidates`, bool [columns].

    categorical: bool [columns]. price: that for which splits are chosen, in units of the loss.
    A method's `opened`, bool [columns], is what the node's rows have read on the way to it.
    """

    growth: Growth
    objective: Objective
    candidates: Masks
    categorical: Masks
    price: float
    max_depth: int
    min_samples_leaf: int

    def grow(self, samples: Samples, opened: Masks) -> Node:
        return self._grown(self._node(samples, opened), samples, opened, 0)

    def _grown(self, node: Node, samples: Samples, opened: Masks, depth: int) -> Node:
        """The node with its best split and a subtree on each side, if that split gains anything.

        The ranking adds up single cells' gains, which overrates columns that stand in for each other. So a split is
        judged by the elimination on its two sides.
        """
        if depth == self.max_depth or len(samples) <= 2 * self.min_samples_leaf or (opened == self.candidates).all():
            return node
        ranked, tried = self._ranked_splits(node, samples, opened), []
        for promise, split in ranked[: self.growth.root_splits if depth == 0 else 1]:
            if promise > max(node.split_penalty, self.growth.runner_up_share * ranked[0][0]):
                grower, below = self._below(split, opened, node.best_set(self.price))
                sides = [(grower._node(side, below), side) for side in samples.split(split)]
                gain = node.least(self.price) - sum(child.least(self.price) for child, _ in sides)
                tried.append((gain, split, grower, below, sides))
        if not tried:
            return node
        gain, split, grower, below, sides = max(tried, key=itemgetter(0))
        if gain <= 0:  # it need not earn its penalty yet, since the splits below it may
            return node
        left, right = (grower._grown(*side, below, depth + 1) for side in sides)
        return replace(node, branches=[(split, left, right)])

    def regrow(self, tree: Tree, samples: Samples, opened: Masks, at: int = 0) -> Node:
        """A pruned tree's splits, with every node judged afresh."""
        node = self._node(samples, opened)
        if (split := tree.splits[at]) is not None:
            sides = zip(samples.split(split), tree.children[at].tolist(), strict=True)
            grower, below = self._below(split, opened, tree.surely_read[at])
            left, right = (grower.regrow(tree, side, below, child) for side, child in sides)
            node.branches.append((split, left, right))
        return node

    def _below(self, split: Split, opened: Masks, wanted: Masks) -> tuple["BackwardGrower", Masks]:
        """The grower below a split, and what is open there. The call to its vendor orders the `wanted` cells."""
        settled = self.objective.costs.settled_by(split.columns)
        opened = opened | np.isin(np.arange(len(opened)), split.columns) | (settled & wanted)
        return replace(self, candidates=self.candidates & (opened | ~settled)), opened

    def _node(self, samples: Samples, opened: Masks) -> Node:
        """A split must also save a share of a column, or the tree would skip true columns where the label is sure."""
        growth, objective = self.growth, self.objective
        least = max(
            growth.backward_split_columns * objective.price, growth.backward_min_split_gain * objective.null_loss
        )
        penalty = growth.backward_split_penalty * samples.evaluator.chance_gain + least
        return replace(elimination_path(samples, objective, self.candidates, opened, growth), split_penalty=penalty)

    def _ranked_splits(self, node: Node, samples: Samples, opened: Masks) -> list[tuple[float, Split]]:
        # Cells are judged among more columns than the node can afford, so that one which only a part needs is seen.
        shown = node.best_set(self.price * self.growth.backward_shown_share)
        moves = self.objective.moves(self.candidates)[: self.candidates.sum()]
        fee_shares = self.objective.cost(shown | moves) - self.objective.cost(shown & ~moves)
        surplus = samples.gains(shown, moves) - self.price * samples.weights[:, None] * fee_shares.astype(np.float32)
        columns, routable = np.flatnonzero(self.candidates).tolist(), self.objective.routable
        return best_splits(samples.cells, surplus, columns, opened, self.categorical, routable, self.min_samples_leaf)
