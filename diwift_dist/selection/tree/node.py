"""A grown tree, before pruning has chosen its splits and each leaf's columns."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.splits import Split
from diwift_dist.tables.rows import Masks

Branch = tuple[Split, "Node", "Node"]
"""A split with its left and right children."""


@dataclass(eq=False)
class Node:
    """A node of the routing tree, with the column sets that it could read as a leaf.

    column_sets: bool [sets, columns]; each holds the columns that the splits above have tested.
    losses: [sets], the objective without the price, in units of the loss. costs: [sets], in average columns.
    Both are totals over the node's rows, whose weights add up to one at the root.
    branches: the ways to split it. split_penalty: what using one of them adds to the objective.
    """

    column_sets: Masks
    losses: NDArray[np.float64]
    costs: NDArray[np.float64]
    branches: list[Branch] = field(default_factory=list)
    split_penalty: float = 0.0

    def best_set(self, price: float) -> Masks:
        """The columns of a leaf here, at this price."""
        return self.column_sets[(self.losses + price * self.costs).argmin()]
