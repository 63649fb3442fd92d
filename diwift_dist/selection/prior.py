"""Priors: how often earlier selectors read each cell. Training makes such cells cheaper, and the others dearer."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.model import Model
from diwift_dist.model.splits import LevelSplit, ThresholdSplit
from diwift_dist.model.tree import Tree
from diwift_dist.selection.tree.splitting import TreeStructure, matching_split
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Cells, Masks

NEUTRAL = 0.5
# Above a half, so that where the bootstraps contradict it the previous model still tips the price.
PREVIOUS_SHARE = 0.75
# At alpha 1, how much dearer it makes other cells than those of the prior, as a share of the null loss.
PRIOR_STRENGTH = 0.08


def masks_of(model: Model, encoder: Encoder, cells: Cells) -> Masks:
    """The masks, over its own columns, of a model that may have been trained with another encoder."""
    return model.masks(encoder.translate(cells, model.encoder))


@dataclass(frozen=True)
class SelectorPrior:
    """Selection frequencies among bootstrap selectors, a previous model, or both, for cells coded by `encoder`."""

    encoder: Encoder
    bootstraps: tuple[Model, ...] = ()
    previous: Model | None = None
    strength: float = PRIOR_STRENGTH

    @property
    def key(self) -> str:
        bootstraps = ",".join(model.digest for model in self.bootstraps)
        return f"{bootstraps};{self.previous.digest if self.previous else ''};{self.strength}"

    def __call__(self, cells: Cells) -> NDArray[np.float32]:
        frequencies = np.full(cells.shape, 0 if self.bootstraps else NEUTRAL, np.float32)
        for model in self.bootstraps:
            frequencies += model.masks(cells)
        frequencies /= max(len(self.bootstraps), 1)
        if self.previous is None:
            return frequencies
        # A column that the previous model never had keeps the figure above.
        positions = {name: index for index, name in enumerate(self.previous.encoder.names)}
        known = np.array([name in positions for name in self.encoder.names])
        order = [positions[name] for name in self.encoder.names if name in positions]
        read = masks_of(self.previous, self.encoder, cells)[:, order]
        share = PREVIOUS_SHARE if self.bootstraps else 1.0
        frequencies[:, known] = share * read + (1 - share) * frequencies[:, known]
        return frequencies

    def previous_tree(self, cells: Cells) -> TreeStructure | None:
        """The previous model's splits, recoded to route these cells as it does."""
        if self.previous is None or not isinstance(tree := self.previous.selector, Tree):
            return None
        names, theirs = self.previous.encoder.names, self.encoder.translate(cells, self.previous.encoder)

        def from_node(node: int) -> TreeStructure | None:
            left, right = tree.children[node].tolist()
            old = tree.splits[node]
            if not isinstance(old, ThresholdSplit | LevelSplit) or names[old.column] not in self.encoder.names:
                return None
            column = self.encoder.names.index(names[old.column])
            categorical = self.encoder.columns[column].kind == "category"
            values = torch.tensor(cells[:, column])
            split = matching_split(column, values, torch.tensor(old.goes_right(theirs)), categorical, old.missing_right)
            return TreeStructure(split, from_node(left), from_node(right))

        return from_node(0)


@dataclass(frozen=True)
class StabilityPenalty:
    """A prior as selection uses it. `columns_per_row` is that of the fit without it; the price moves to keep it."""

    prior: SelectorPrior
    alpha: float
    columns_per_row: float

    @property
    def key(self) -> str:
        return f"{self.prior.key};{self.alpha};{self.columns_per_row}"

    @property
    def strength(self) -> float:
        """A further charge for leaving the prior, as a share of the null loss."""
        return self.prior.strength

    def factors(self, cells: Tensor) -> Tensor:
        """[rows, columns]: exp(-alpha (2 p - 1)) on each cell's price, where the prior reads it with frequency p."""
        return torch.exp(-self.alpha * (2 * cells.new_tensor(self.prior(cells.cpu().numpy())) - 1))
