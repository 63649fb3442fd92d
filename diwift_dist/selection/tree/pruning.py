"""The best subtree, and each leaf's columns, for a price or for a budget."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from diwift_dist.model.splits import Split
from diwift_dist.model.tree import Tree
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.selection.tree.grower import Branch, Node

_BISECTIONS = 24
_LOWEST_PRICE, _HIGHEST_PRICE = 1e-9, 1e9


@dataclass(frozen=True)
class Pruned:
    """A subtree at a price: its objective, its leaves with the index of each one's column set, and its branches."""

    price: float
    objective: float
    leaves: list[tuple[Node, int]]
    branches: dict[Node, Branch]


def prune(node: Node, price: float, split_penalty: float) -> Pruned:
    """The subtree of least objective, where each split adds `split_penalty`."""
    objective, place = node.cheapest(price)
    best = Pruned(price, objective, [(node, place)], {})
    for branch in node.branches:
        left, right = prune(branch[1], price, split_penalty), prune(branch[2], price, split_penalty)
        if (objective := left.objective + right.objective + split_penalty) < best.objective:
            best = Pruned(price, objective, left.leaves + right.leaves, {node: branch} | left.branches | right.branches)
    return best


def prune_within(root: Node, price: float, split_penalty: float, allows: Callable[[Tensor, Tensor], bool]) -> Pruned:
    """At this price, or at the lowest higher one whose column counts are allowed."""

    def fits(pruned: Pruned) -> bool:
        counts = torch.stack([node.column_sets[place].sum() for node, place in pruned.leaves])
        return allows(counts, torch.tensor([node.weight for node, _ in pruned.leaves]))

    if fits(pruned := prune(root, price, split_penalty)):
        return pruned
    low, high = max(price, _LOWEST_PRICE), _HIGHEST_PRICE
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if fits(prune(root, middle, split_penalty)) else (middle, high)
    pruned = prune(root, high, split_penalty)
    while fuller := next(filter(fits, _upgrades(pruned, price)), None):  # the count moves in jumps, so some is left
        pruned = fuller
    return pruned


def _upgrades(pruned: Pruned, price: float) -> Iterator[Pruned]:
    """The same tree with one or two more columns at one leaf, where they earn this price, best first."""
    options = []
    for index, (node, place) in enumerate(pruned.leaves):
        values = node.objective(price)
        options += [(float(values[more] - values[place]), index, more) for more in range(max(place - 2, 0), place)]
    for change, index, more in sorted(options):
        if change < 0:
            leaves = list(pruned.leaves)
            leaves[index] = leaves[index][0], more
            yield replace(pruned, leaves=leaves)


def as_selector(root: Node, pruned: Pruned) -> TreeSelector:
    places = dict(pruned.leaves)
    splits: list[Split | None] = []
    nodes, children, reads = [root], [], []
    for index, node in enumerate(nodes):  # the list grows as it is walked
        if node in places:
            splits.append(None)
            children.append([index, index])
            reads.append(node.column_sets[places[node]])
        else:
            split, left, right = pruned.branches[node]
            splits.append(split)
            children.append([len(nodes), len(nodes) + 1])
            reads.append(torch.zeros_like(node.column_sets[0]))
            nodes += [left, right]
    return TreeSelector(Tree(tuple(splits), np.array(children), torch.stack(reads).numpy()))
