"""The best subtree, and each leaf's columns, for a price or for a budget."""

import math
from dataclasses import dataclass, replace

import torch

from diwift_dist.networks.tree import TreeSelector
from diwift_dist.training.growing import Node, Split
from diwift_dist.training.prices import BUDGET_STANDARD_ERRORS
from diwift_dist.training.questions import Question

_BISECTIONS = 24
_HIGHEST_PRICE = 1e6


@dataclass(frozen=True)
class Pruned:
    price: float
    cost: float
    leaves: list[tuple[Node, int]]  # each with the place of its set
    splits: dict[Node, Split]

    def columns_per_row(self, fresh_rows: float = math.inf) -> float:
        """The mean or, for so many fresh rows, a bound that their mean will rarely pass."""
        weights = torch.tensor([node.weight for node, _ in self.leaves], dtype=torch.float64)
        weights /= weights.sum()
        counts = torch.stack([node.sets[place].sum() for node, place in self.leaves]).double()
        mean = weights @ counts
        return float(mean + BUDGET_STANDARD_ERRORS * (weights @ (counts - mean).square() / fresh_rows).sqrt())


def prune(node: Node, price: float, charge: float) -> Pruned:
    """`charge` is what a question costs."""
    cost, place = node.cheapest(price)
    best = Pruned(price, cost, [(node, place)], {})
    for split in node.splits:
        left, right = prune(split[1], price, charge), prune(split[2], price, charge)
        if (cost := left.cost + right.cost + charge) < best.cost:
            best = Pruned(price, cost, left.leaves + right.leaves, {node: split} | left.splits | right.splits)
    return best


def prune_to_budget(root: Node, lowest_price: float, charge: float, budget: float, fresh_rows: float) -> Pruned:
    """At the lowest price that keeps the budget."""

    def fits(pruned: Pruned) -> bool:
        return pruned.columns_per_row(fresh_rows) <= budget + 1e-9

    if fits(pruned := prune(root, lowest_price, charge)):
        return pruned
    low, high = max(lowest_price, 1e-9), _HIGHEST_PRICE
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if fits(prune(root, middle, charge)) else (middle, high)
    pruned = prune(root, high, charge)
    while True:  # prices move the count in jumps, so spend what is left where it buys most
        options = [
            (float(node.losses[place] - node.losses[more] - lowest_price * (node.prices[more] - node.prices[place])), index, more)
            for index, (node, place) in enumerate(pruned.leaves)
            for more in range(max(place - 2, 0), place)
        ]
        for _, index, more in sorted((option for option in options if option[0] > 0), reverse=True):
            leaves = [(node, more if at == index else place) for at, (node, place) in enumerate(pruned.leaves)]
            if fits(fuller := replace(pruned, leaves=leaves)):
                pruned = fuller
                break
        else:
            return pruned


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
