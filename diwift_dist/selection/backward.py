"""The backward tree: each node starts from every candidate column, and drops the least useful first.

It finds columns that matter only together, and switches: cells that say which other cells matter.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from diwift_dist.model.tree import Split, Tree
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.selection.samples import SelectionSamples
from diwift_dist.selection.splitting import best_splits
from diwift_dist.tables.rows import Masks

ELIMINATION_ROWS = 6000  # the most on which a node's columns are compared
SPLIT_PRICE_SHARE = 0.3  # splits are judged among the columns that would pay this share of the price
BACKWARD_SPLIT_PENALTY = 6.0  # in parameters' worth of chance gain
SPLIT_PRICE = 0.5  # and in columns; below one, so that a switch which saves one column is found
MIN_SPLIT_GAIN = 0.00024  # relative; the least that this second part can be
ROOT_SPLITS = 2  # greedy choice matters most at the root, so this many splits get a subtree there
RUNNER_UP_GAIN_SHARE = 0.6  # of the best split's gain, that another needs for that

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


def elimination_path(samples: SelectionSamples, objective: Objective, candidates: Masks, opened: Masks) -> Node:
    """Backward elimination on a node's rows, from the candidates down to the columns that are open already.

    Each step drops the column, or the whole group, that loses least for the cost that it saves. Losses are counted
    from that with every candidate.
    """
    penalties, few = samples.column_penalties(), samples.first(ELIMINATION_ROWS)
    moves, shown, sums = objective.moves(candidates & ~opened), candidates, few.first_layer(candidates)
    current = start = few.total_loss(sums, recentred=True)
    losses_without: dict[int, float] = {}

    def worth(index: int) -> float:
        move = moves[index] & shown
        if not move.any():
            return -np.inf
        losses_without[index] = few.total_loss(few.toggled(sums, move, -1), recentred=True)
        saved = objective.cost(shown) - objective.cost(shown & ~move)
        return float((losses_without[index] - current - penalties @ move) / saved)

    sets, losses = [shown], [penalties @ shown]
    for index, _ in cheapest_first(range(len(moves)), worth):
        if (move := moves[index] & shown).any():
            shown, sums, current = shown & ~move, few.toggled(sums, move, -1), losses_without[index]
            sets.append(shown)
            losses.append(current - start + penalties @ shown)
    return Node(np.stack(sets), np.array(losses), samples.weights.sum() * objective.cost(np.stack(sets)))


@dataclass(frozen=True)
class BackwardGrower:
    """candidates, categorical: bool [columns]. price: that for which splits are chosen, in units of the loss.

    A method's `opened`, bool [columns], is what the node's rows have read on the way to it.
    """

    objective: Objective
    candidates: Masks
    categorical: Masks
    price: float
    max_depth: int
    min_samples_leaf: int

    def grow(self, samples: SelectionSamples, opened: Masks, depth: int = 0) -> Node:
        node = self._node(samples, opened)
        if depth == self.max_depth or len(samples) <= 2 * self.min_samples_leaf or (opened == self.candidates).all():
            return node
        ranked = self._ranked_splits(node, samples, opened)
        for gain, split in ranked[: ROOT_SPLITS if depth == 0 else 1]:
            if gain > max(node.split_penalty, RUNNER_UP_GAIN_SHARE * ranked[0][0]):
                sides = samples.split(split.goes_right(samples.cells))
                left, right = (self.grow(side, _with(opened, split), depth + 1) for side in sides)
                node.branches.append((split, left, right))
        return node

    def regrow(self, tree: Tree, samples: SelectionSamples, opened: Masks, at: int = 0) -> Node:
        """A pruned tree's splits, with every node judged afresh."""
        node = self._node(samples, opened)
        if (split := tree.splits[at]) is not None:
            sides = zip(samples.split(split.goes_right(samples.cells)), tree.children[at].tolist(), strict=True)
            left, right = (self.regrow(tree, side, _with(opened, split), child) for side, child in sides)
            node.branches.append((split, left, right))
        return node

    def _node(self, samples: SelectionSamples, opened: Masks) -> Node:
        """A split must also save a share of a column, or the tree would skip true columns where the label is sure."""
        least = max(SPLIT_PRICE * self.objective.price, MIN_SPLIT_GAIN * self.objective.null_loss)
        penalty = BACKWARD_SPLIT_PENALTY * samples.chance_gain + least
        return replace(elimination_path(samples, self.objective, self.candidates, opened), split_penalty=penalty)

    def _ranked_splits(self, node: Node, samples: SelectionSamples, opened: Masks) -> list[tuple[float, Split]]:
        # Cells are judged among more columns than the node can afford, so that one which only a part needs is seen.
        shown = node.best_set(self.price * SPLIT_PRICE_SHARE)
        moves = self.objective.moves(self.candidates)[: self.candidates.sum()]
        fee_shares = self.objective.cost(shown | moves) - self.objective.cost(shown & ~moves)
        surplus = samples.gains(shown, moves) - self.price * samples.weights[:, None] * fee_shares.astype(np.float32)
        columns, routable = np.flatnonzero(self.candidates).tolist(), self.objective.routable
        return best_splits(samples.cells, surplus, columns, opened, self.categorical, routable, self.min_samples_leaf)


def _with(opened: Masks, split: Split) -> Masks:
    return opened | np.isin(np.arange(len(opened)), split.columns)
