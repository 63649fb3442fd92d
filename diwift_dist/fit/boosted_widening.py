"""Widen a finished tree by the columns that boosted trees can use, and that the surrogate undervalued.

A network learns little from a column that acts through many small rules, so trees are boosted on its errors, with
every allowed column. A split on an unread one must gain clearly more, so they prefer a read column to any copy of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.boosting.trees import BoostingRows, Shape, boost
from diwift_dist.estimates import mean
from diwift_dist.model.boosted import BoostedHead, tree_inputs
from diwift_dist.model.head import raw_in_blocks
from diwift_dist.model.tree import Tree
from diwift_dist.network.feature_design import design_tree_features
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node
from diwift_dist.selection.segments import Prior
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Masks, Rows

UNREAD_DISCOUNT = 0.3  # off the gain of a split on a column that no row reads
MEASURED_COLUMNS = 12  # those with the most splits
EVIDENCE = 3.0  # standard errors, over all the rows that lack a column

_QUICK = {"learning_rate": 0.3, "lambda_l2": 100, "min_data_in_leaf": 50, "feature_fraction_bynode": 1.0}
_BINS = 31


@dataclass(frozen=True)
class ScoredRows:
    """Rows, and the surrogate's outputs under their own masks, [rows, n_outputs]."""

    rows: Rows
    outputs: Float32s

    @staticmethod
    def concatenate(parts: Sequence["ScoredRows"]) -> "ScoredRows":
        rows, outputs = [one.rows for one in parts], [one.outputs for one in parts]
        return ScoredRows(Rows.concatenate(rows), np.concatenate(outputs))


@dataclass(frozen=True)
class BoostedWidening:
    """price: of an average column, in units of the loss. allowed: bool [columns]."""

    encoder: Encoder
    objective: Objective
    price: float
    allowed: Masks
    prior: Prior
    rounds: int
    seed: int

    def leaves(self, tree: Tree, train: ScoredRows, valid: ScoredRows) -> list[Node]:
        """For each of the tree's leaves, its columns and then those that pay there, one after another.

        Once a column has proved itself, each leaf gets the benefit of a standard error, since it has few of the rows.
        """
        rows, objective, places = valid.rows, self.objective, np.flatnonzero(tree.is_leaf)
        weights, leaf = rows.weights / rows.weights.sum(dtype=float), places.searchsorted(tree.leaves(rows.cells))
        reads, penalties = tree.reads[places], self.prior(rows.cells)
        sets, losses, wanted = [[one] for one in reads], [[0.0] for _ in reads], self.allowed & ~reads.all(0)

        def by_leaf(values: Float64s) -> Float64s:
            return np.bincount(leaf, values, len(places)).astype(np.float64)

        if wanted.any() and (trees := self._boosted(tree, train)):
            for column in trees.most_used(wanted, MEASURED_COLUMNS):
                wider = reads | (np.arange(len(wanted)) == column)
                lacking = ~reads[:, column] & objective.limits.allow_row(wider)
                gains = self._gains(trees, valid, lacking[leaf], column)
                if not mean(gains, weights, rows.groups).exceeds(0, EVIDENCE):
                    continue
                saved = by_leaf(weights * (gains - penalties[:, column])) + np.sqrt(by_leaf((weights * gains) ** 2))
                charged = self.price * by_leaf(weights) * (objective.cost(wider) - objective.cost(reads))
                pays = lacking & (saved > charged)
                for at in np.flatnonzero(pays).tolist():
                    sets[at].append(wider[at])
                    losses[at].append(losses[at][-1] - saved[at])
                reads = np.where(pays[:, None], wider, reads)
        return [
            Node(np.stack(own), np.array(totals), share * objective.cost(np.stack(own)))
            for own, totals, share in zip(sets, losses, by_leaf(weights), strict=True)
        ]

    def _boosted(self, tree: Tree, train: ScoredRows) -> BoostedHead | None:
        rows, no_directions = train.rows, np.zeros(len(self.allowed), np.int64)
        features = design_tree_features(self.encoder, rows, self.allowed | tree.needed, no_directions != 0)
        inputs = tree_inputs(features, rows.cells, np.ones(rows.cells.shape, bool), features.out_of_fold(rows.units))
        factors = 1 - UNREAD_DISCOUNT * (~tree.masks(rows.cells)).mean(0)[features.column]
        training = BoostingRows(inputs, rows.labels, rows.weights, train.outputs)
        shape = Shape(_QUICK | {"feature_contri": factors.tolist()}, bins=_BINS)
        return boost(self.encoder.task, features, training, None, no_directions, self.rounds, 0.0, self.seed, shape)

    def _gains(self, trees: BoostedHead, valid: ScoredRows, lacking: Masks, column: int) -> Float64s:
        """[rows]: what the column is worth to those `lacking` it, which is half of what another row's cell loses."""
        task, rows, gains = self.encoder.task, valid.rows.take(lacking), np.zeros(len(lacking))
        if len(rows):
            chances, swapped = rows.weights / rows.weights.sum(dtype=float), rows.cells.copy()
            swapped[:, column] = np.random.default_rng(self.seed).choice(rows.cells[:, column], len(rows), p=chances)
            shown = np.ones(swapped.shape, bool)
            added = (raw_in_blocks(trees, cells, shown, task.n_outputs) for cells in (swapped, rows.cells))
            misled, informed = (task.loss.value(valid.outputs[lacking] + one, rows.labels) for one in added)
            gains[lacking] = (misled - informed) / 2
        return gains
