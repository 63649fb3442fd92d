"""Grow a routing tree, recording at each node what every smaller set of columns would cost there."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import linear

from diwift_dist import hyperparameters as hp
from diwift_dist.influence.cells import toggled_outputs
from diwift_dist.model.splits import Split
from diwift_dist.networks.features import Features, Kind
from diwift_dist.networks.predictor import Predictor
from diwift_dist.selection.elimination import cheapest_first
from diwift_dist.selection.samples import SelectionSamples
from diwift_dist.selection.tree.splitting import TreeStructure, best_splits

_BLOCK_VALUES = 200_000

Branch = tuple[Split, "Node", "Node"]
"""A split with its left and right children."""


@dataclass(eq=False)
class Node:
    """A node of the routing tree, with its candidate column sets from largest to smallest.

    weight: its share of all rows. column_sets: bool [sets, columns].
    extra_loss: [sets], in units of the loss, against reading every candidate column. costs: [sets], which the price
    multiplies. Both are weighted totals over the node's rows. branches: the ways to split it, for pruning to choose.
    """

    weight: float
    column_sets: Tensor
    extra_loss: Tensor
    costs: Tensor
    branches: list[Branch] = field(default_factory=list)

    def objective(self, price: float) -> Tensor:
        """[sets]."""
        return self.extra_loss + price * self.costs

    def cheapest(self, price: float) -> tuple[float, int]:
        """The least objective of a leaf here, and the index of its column set."""
        value, index = self.objective(price).min(0)
        return float(value), int(index)


@dataclass(frozen=True)
class TreeGrower:
    """Grows a routing tree greedily. `opened`, bool [columns], is what a node's rows have read on the way to it.

    candidates: bool [columns], those that a row may read. price and min_gain_to_split: in units of the loss.
    """

    features: Features
    predictor: Predictor
    candidates: Tensor
    price: float
    min_gain_to_split: float
    max_depth: int

    def _elimination_path(self, samples: SelectionSamples, opened: Tensor) -> Node:
        """Backward elimination on the node's rows, down to the columns that are open already."""
        rows, matrix = samples.rows, self.predictor.layers[0][0]
        costs, penalties = ((rows.weights @ part).tolist() for part in (samples.cell_costs, samples.cell_penalties))
        sums = linear(self.features.view(rows.inputs, self.candidates), *self.predictor.layers[0])

        def without(column: int) -> Tensor:
            span = self.features.spans[column]
            return torch.addmm(sums, rows.inputs[:, span], matrix[:, span].T, alpha=-1)

        def loss(first_sums: Tensor) -> float:
            return samples.recentred_loss(self.predictor.trace(rows.inputs, first_sums).outputs)

        def worth(column: int) -> float:
            return (loss(without(column)) - current - penalties[column]) / costs[column]

        current = loss(sums)
        shown = self.candidates.nonzero()[:, 0].tolist()
        sets, losses = [self.candidates], [sum(penalties[column] for column in shown)]
        for column, value in cheapest_first((self.candidates & ~opened).nonzero()[:, 0].tolist(), worth, torch.inf):
            sums, current = without(column), current + value * costs[column] + penalties[column]
            sets.append(sets[-1].clone())
            sets[-1][column] = False
            losses.append(losses[-1] + value * costs[column])
        stacked = torch.stack(sets).cpu()
        set_costs = stacked.double() @ torch.tensor(costs, dtype=torch.float64)
        return Node(float(rows.weights.sum()), stacked, torch.tensor(losses, dtype=torch.float64), set_costs)

    def _surplus(self, samples: SelectionSamples, shown: Tensor, columns: list[int]) -> Tensor:
        """[rows, len(columns)]: each cell's weighted worth beyond its price, given the other `shown` columns."""
        step = max(_BLOCK_VALUES // (len(columns) * self.predictor.sizes[1]), 16)
        rises = []
        for start in range(0, len(samples.rows), step):
            block = samples.take(slice(start, start + step))
            losses = block.losses(toggled_outputs(self.predictor, self.features, block.rows.inputs, shown, columns))
            rises.append((losses[1:] - losses[:1]).T)
        values = torch.cat(rises) * torch.where(shown[columns], 1.0, -1.0)
        return (values - (samples.cell_penalties + self.price * samples.cell_costs)[:, columns]) * samples.rows.weights[
            :, None
        ]

    def grow(self, samples: SelectionSamples, opened: Tensor, depth: int = 0, min_samples_leaf: int = 0) -> Node:
        node = self._elimination_path(samples, opened)
        min_samples_leaf = min_samples_leaf or _default_min_samples(samples)
        if depth == self.max_depth or len(samples.rows) <= 2 * min_samples_leaf or (opened == self.candidates).all():
            return node
        # Judged among more columns than the node itself can afford, so that one which only a part needs is seen.
        shown = node.column_sets[node.cheapest(self.price * hp.SPLIT_PRICE_SHARE)[1]].to(opened.device)
        columns = node.column_sets[-min(len(node.column_sets), hp.MAX_SPLIT_COLUMNS + 1)].nonzero()[:, 0].tolist()
        categorical = torch.zeros_like(opened).index_fill_(
            0, self.features.column[self.features.kind == Kind.LEVEL], True
        )
        surplus = self._surplus(samples, shown, columns)
        ranked = best_splits(samples.rows.cells, surplus, columns, opened, categorical, min_samples_leaf)
        for gain, split in ranked[: hp.ROOT_SPLITS if depth == 0 else 1]:
            if gain > max(self.min_gain_to_split, hp.RUNNER_UP_GAIN_SHARE * ranked[0][0]):
                sides, asked = _partition(split, samples, opened)
                left, right = (self.grow(side, asked, depth + 1, min_samples_leaf) for side in sides)
                node.branches.append((split, left, right))
        return node

    def follow(
        self,
        structure: TreeStructure | None,
        samples: SelectionSamples,
        opened: Tensor,
        depth: int = 0,
        min_samples_leaf: int = 0,
    ) -> Node:
        """The structure's splits for as far as they apply, and new ones below them."""
        min_samples_leaf = min_samples_leaf or _default_min_samples(samples)
        if structure is None or depth == self.max_depth or not self.candidates[list(structure.split.columns)].all():
            return self.grow(samples, opened, depth, min_samples_leaf)
        sides, asked = _partition(structure.split, samples, opened)
        if not all(len(side.rows) for side in sides):
            return self.follow(
                structure.left if len(sides[0].rows) else structure.right, samples, opened, depth, min_samples_leaf
            )
        left, right = (
            self.follow(part, side, asked, depth + 1, min_samples_leaf)
            for part, side in zip((structure.left, structure.right), sides, strict=True)
        )
        node = self._elimination_path(samples, opened)
        node.branches.append((structure.split, left, right))
        return node

    def regrow(self, old: Node, branches: dict[Node, Branch], samples: SelectionSamples, opened: Tensor) -> Node:
        """The same splits, with every node judged afresh and on all of its rows."""
        node = self._elimination_path(samples, opened)
        if old in branches:
            split, *children = branches[old]
            sides, asked = _partition(split, samples, opened)
            left, right = (
                self.regrow(child, branches, side, asked) for child, side in zip(children, sides, strict=True)
            )
            node.branches.append((split, left, right))
        return node


def _default_min_samples(samples: SelectionSamples) -> int:
    return max(hp.MIN_SAMPLES_LEAF, round(hp.MIN_SHARE_LEAF * len(samples.rows)))


def _partition(split: Split, samples: SelectionSamples, opened: Tensor) -> tuple[list[SelectionSamples], Tensor]:
    right = torch.from_numpy(split.goes_right(samples.rows.cells.cpu().numpy())).to(opened.device)
    asked = opened.clone()
    asked[list(split.columns)] = True
    return [samples.take(side.nonzero()[:, 0]) for side in (~right, right)], asked
