"""Grow a routing tree, recording at each node what every smaller set of columns would cost there."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import linear

from diwift_dist.influence.cells import toggled_outputs
from diwift_dist.networks.features import Features, Kind
from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.elimination import cheapest_first
from diwift_dist.training.evidence import Evidence
from diwift_dist.training.questions import Plan, Question, best_questions

_FEWEST_ROWS = 100
_SMALLEST_SHARE = 0.02
_GENEROSITY = 0.3
_MOST_QUESTIONED = 32
_ROOT_QUESTIONS, _CLOSE_SECOND = 2, 0.6
"""Greedy choice matters most at the root, so a close second gets its own subtree there."""
_BLOCK_VALUES = 200_000

Split = tuple[Question, "Node", "Node"]


@dataclass(eq=False)
class Node:
    """`sets` runs from the most columns to the fewest.

    Prices, and losses beyond that with every listed column, are totals over the node's rows.
    """

    weight: float
    sets: Tensor
    losses: Tensor
    prices: Tensor
    splits: list[Split] = field(default_factory=list)

    def costs(self, price: float) -> Tensor:
        return self.losses + price * self.prices

    def cheapest(self, price: float) -> tuple[float, int]:
        cost, place = self.costs(price).min(0)
        return float(cost), int(place)


@dataclass(frozen=True)
class Growing:
    features: Features
    predictor: Predictor
    listed: Tensor
    price: float  # in nats
    least_gain: float  # that a question must promise
    deepest: int

    def _shrink(self, evidence: Evidence, opened: Tensor) -> Node:
        """Backward elimination on the node's rows, down to the columns that are open already."""
        rows, matrix = evidence.rows, self.predictor.layers[0][0]
        factors, surcharges = ((rows.weights @ part).tolist() for part in (evidence.factors, evidence.surcharges))
        sums = linear(self.features.view(rows.inputs, self.listed), *self.predictor.layers[0])

        def without(column: int) -> Tensor:
            span = self.features.spans[column]
            return torch.addmm(sums, rows.inputs[:, span], matrix[:, span].T, alpha=-1)

        def loss(first_sums: Tensor) -> float:
            return evidence.recentred_loss(self.predictor.trace(rows.inputs, first_sums).outputs)

        def worth(column: int) -> float:
            return (loss(without(column)) - current - surcharges[column]) / factors[column]

        current = loss(sums)
        shown = self.listed.nonzero()[:, 0].tolist()
        sets, losses = [self.listed], [sum(surcharges[column] for column in shown)]
        for column, value in cheapest_first((self.listed & ~opened).nonzero()[:, 0].tolist(), worth, torch.inf):
            sums, current = without(column), current + value * factors[column] + surcharges[column]
            sets.append(sets[-1].clone())
            sets[-1][column] = False
            losses.append(losses[-1] + value * factors[column])
        stacked = torch.stack(sets).cpu()
        prices = stacked.double() @ torch.tensor(factors, dtype=torch.float64)
        return Node(float(rows.weights.sum()), stacked, torch.tensor(losses, dtype=torch.float64), prices)

    def _surplus(self, evidence: Evidence, shown: Tensor, columns: list[int]) -> Tensor:
        step = max(_BLOCK_VALUES // (len(columns) * self.predictor.sizes[1]), 16)
        rises = []
        for start in range(0, len(evidence.rows), step):
            block = evidence.take(slice(start, start + step))
            losses = block.losses(toggled_outputs(self.predictor, self.features, block.rows.inputs, shown, columns))
            rises.append((losses[1:] - losses[:1]).T)
        values = torch.cat(rises) * torch.where(shown[columns], 1.0, -1.0)
        return (values - (evidence.surcharges + self.price * evidence.factors)[:, columns]) * evidence.rows.weights[
            :, None
        ]

    def grow(self, evidence: Evidence, opened: Tensor, depth: int = 0, fewest_rows: int = 0) -> Node:
        node = self._shrink(evidence, opened)
        fewest_rows = fewest_rows or _fewest_rows(evidence)
        if depth == self.deepest or len(evidence.rows) <= 2 * fewest_rows or (opened == self.listed).all():
            return node
        # Judged among more columns than the node itself can afford, so that one which only a part needs is seen.
        shown = node.sets[node.cheapest(self.price * _GENEROSITY)[1]].to(opened.device)
        columns = node.sets[-min(len(node.sets), _MOST_QUESTIONED + 1)].nonzero()[:, 0].tolist()
        categorical = torch.zeros_like(opened).index_fill_(
            0, self.features.column[self.features.kind == Kind.LEVEL], True
        )
        surplus = self._surplus(evidence, shown, columns)
        ranked = best_questions(evidence.rows.cells, surplus, columns, opened, categorical, fewest_rows)
        for gain, question in ranked[: _ROOT_QUESTIONS if depth == 0 else 1]:
            if gain > max(self.least_gain, _CLOSE_SECOND * ranked[0][0]):
                sides, asked = _ask(question, evidence, opened)
                left, right = (self.grow(side, asked, depth + 1, fewest_rows) for side in sides)
                node.splits.append((question, left, right))
        return node

    def follow(
        self, plan: Plan | None, evidence: Evidence, opened: Tensor, depth: int = 0, fewest_rows: int = 0
    ) -> Node:
        """The plan's questions for as far as they can be asked, and new ones below them."""
        fewest_rows = fewest_rows or _fewest_rows(evidence)
        if plan is None or depth == self.deepest or not self.listed[plan.question.column]:
            return self.grow(evidence, opened, depth, fewest_rows)
        sides, asked = _ask(plan.question, evidence, opened)
        if not all(len(side.rows) for side in sides):
            return self.follow(plan.left if len(sides[0].rows) else plan.right, evidence, opened, depth, fewest_rows)
        left, right = (
            self.follow(part, side, asked, depth + 1, fewest_rows)
            for part, side in zip((plan.left, plan.right), sides, strict=True)
        )
        node = self._shrink(evidence, opened)
        node.splits.append((plan.question, left, right))
        return node

    def regrow(self, old: Node, splits: dict[Node, Split], evidence: Evidence, opened: Tensor) -> Node:
        """The same questions, with every node judged afresh and on all of its rows."""
        node = self._shrink(evidence, opened)
        if old in splits:
            question, *children = splits[old]
            sides, asked = _ask(question, evidence, opened)
            left, right = (self.regrow(child, splits, side, asked) for child, side in zip(children, sides, strict=True))
            node.splits.append((question, left, right))
        return node


def _fewest_rows(evidence: Evidence) -> int:
    return max(_FEWEST_ROWS, round(_SMALLEST_SHARE * len(evidence.rows)))


def _ask(question: Question, evidence: Evidence, opened: Tensor) -> tuple[list[Evidence], Tensor]:
    right = question.answers(evidence.rows.cells)
    asked = opened.clone()
    asked[question.column] = True
    return [evidence.take(side.nonzero()[:, 0]) for side in (~right, right)], asked
