"""The best subtree, and each leaf's columns, for a price or for a budget."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from diwift_dist.networks.tree import TreeSelector
from diwift_dist.training.growing import Node, Split
from diwift_dist.training.questions import Question

_BISECTIONS = 24
_LOWEST_PRICE, _HIGHEST_PRICE = 1e-9, 1e9


@dataclass(frozen=True)
class Pruned:
    price: float
    cost: float
    leaves: list[tuple[Node, int]]  # each with the place of its set
    splits: dict[Node, Split]


def prune(node: Node, price: float, charge: float) -> Pruned:
    """`charge` is what a question costs."""
    cost, place = node.cheapest(price)
    best = Pruned(price, cost, [(node, place)], {})
    for split in node.splits:
        left, right = prune(split[1], price, charge), prune(split[2], price, charge)
        if (cost := left.cost + right.cost + charge) < best.cost:
            best = Pruned(price, cost, left.leaves + right.leaves, {node: split} | left.splits | right.splits)
    return best


def prune_within(root: Node, price: float, charge: float, allows: Callable[[Tensor, Tensor], bool]) -> Pruned:
    """At this price, or at the lowest higher one whose column counts are allowed."""

    def fits(pruned: Pruned) -> bool:
        counts = torch.stack([node.sets[place].sum() for node, place in pruned.leaves])
        return allows(counts, torch.tensor([node.weight for node, _ in pruned.leaves]))

    if fits(pruned := prune(root, price, charge)):
        return pruned
    low, high = max(price, _LOWEST_PRICE), _HIGHEST_PRICE
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if fits(prune(root, middle, charge)) else (middle, high)
    pruned = prune(root, high, charge)
    while fuller := next(filter(fits, _upgrades(pruned, price)), None):  # the count moves in jumps, so some is left
        pruned = fuller
    return pruned


def _upgrades(pruned: Pruned, price: float) -> Iterator[Pruned]:
    """The same tree with one or two more columns at one leaf, where they earn this price, best first."""
    options = []
    for index, (node, place) in enumerate(pruned.leaves):
        costs = node.costs(price)
        options += [(float(costs[more] - costs[place]), index, more) for more in range(max(place - 2, 0), place)]
    for change, index, more in sorted(options):
        if change < 0:
            leaves = list(pruned.leaves)
            leaves[index] = leaves[index][0], more
            yield replace(pruned, leaves=leaves)


def as_selector(root: Node, pruned: Pruned) -> TreeSelector:
    places = dict(pruned.leaves)
    nodes, questions, children, reads = [root], [], [], []
    for index, node in enumerate(nodes):  # the list grows as it is walked
        if node in places:
            questions.append(Question(0))
            children.append([index, index])
            reads.append(node.sets[places[node]])
        else:
            question, left, right = pruned.splits[node]
            questions.append(question)
            children.append([len(nodes), len(nodes) + 1])
            reads.append(torch.zeros_like(node.sets[0]))
            nodes += [left, right]
    return TreeSelector(
        torch.tensor([question.column for question in questions]),
        torch.tensor([question.threshold for question in questions]),
        torch.stack([question.levels for question in questions]),
        torch.tensor([question.missing for question in questions]),
        torch.tensor(children),
        torch.stack(reads),
    )
