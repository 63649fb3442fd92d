"""Priors: how often earlier selectors read each cell. Training makes such cells cheaper, and the others dearer."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from diwift_dist.estimates import STANDARD_ERRORS, Estimate
from diwift_dist.model import Model
from diwift_dist.model.tree import CellSplit, LevelSplit, ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.selection.candidates import PRIOR_CHOICE_FACTOR
from diwift_dist.selection.splitting import between
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Cells, Masks

PRIOR_STRENGTH = 0.02  # relative; at alpha 1, the charge for leaving all of the prior's cells
PRIOR_TOLERANCE = 0.005  # relative; at alpha 1, how far the previous tree may clearly trail before it is given up
PREVIOUS_SHARE = 0.75  # of the prior, beside bootstraps; above a half, so that it wins where they contradict it
CONSENSUS_SHARE = 0.5  # of the bootstraps' vote, where it does not bind
CONSENSUS_STRENGTH = 0.03  # in place of `PRIOR_STRENGTH` there

NEUTRAL = 0.5
_LARGEST = float(np.finfo(np.float32).max)


def masks_of(model: Model, encoder: Encoder, cells: Cells) -> Masks:
    """The masks, over its own columns, of a model that may have been trained with another encoder."""
    return model.masks(encoder.translate(cells, model.encoder))


@dataclass(frozen=True)
class SelectorPrior:
    """Selection frequencies among bootstrap selectors, a previous model, or both, for cells coded by `encoder`.

    consensus: bool [columns], the bootstraps' steady set. It has a share of their vote, or is `binding`: the selection
    itself.
    """

    encoder: Encoder
    bootstraps: tuple[Model, ...] = ()
    previous: Model | None = None
    consensus: Masks | None = None
    binding: bool = False

    @property
    def key(self) -> str:
        bootstraps = "" if self.binding else ",".join(model.digest for model in self.bootstraps)
        consensus = "" if self.consensus is None else np.flatnonzero(self.consensus).tolist()
        return f"{bootstraps};{self.previous.digest if self.previous else ''};{consensus}"

    def __call__(self, cells: Cells) -> NDArray[np.float32]:
        frequencies = np.full(cells.shape, 0 if self.bootstraps else NEUTRAL, np.float32)
        for model in self.bootstraps:
            frequencies += model.masks(cells)
        frequencies /= max(len(self.bootstraps), 1)
        if self.consensus is not None:
            frequencies += CONSENSUS_SHARE * (self.consensus - frequencies)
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

    def previous_tree(self, cells: Cells, allowed: Masks, routable: Masks) -> Tree | None:
        """The previous model's tree, recoded to route these cells as it does.

        It reads only the allowed columns, and ends wherever a split needs one that is gone or may not route.
        """
        if self.previous is None or not isinstance(tree := self.previous.selector, Tree):
            return None
        theirs = self.encoder.translate(cells, self.previous.encoder)
        same = np.array(self.previous.encoder.names, object)[:, None] == np.array(self.encoder.names, object)
        usable = (same & allowed & routable).any(1)

        @cache
        def recoded(old: CellSplit) -> CellSplit:
            column = int(same[old.column].argmax())
            categorical = self.encoder.columns[column].categorical
            return _matching_split(column, cells[:, column], old.goes_right(theirs), categorical, old.missing_right)

        def from_node(node: int) -> Tree:
            old = tree.splits[node]
            if old is None or not usable[list(old.columns)].all():
                return Tree.leaf(same[tree.surely_read[node]].any(0) & allowed)
            sides = map(from_node, tree.children[node].tolist())
            if isinstance(old, ScorecardSplit):
                return Tree.branch(replace(old, conditions=tuple(map(recoded, old.conditions))), *sides)
            assert isinstance(old, ThresholdSplit | LevelSplit)
            return Tree.branch(recoded(old), *sides)

        return from_node(0)


def _matching_split(column: int, values: Cells, answers: Masks, categorical: bool, missing: bool) -> CellSplit:
    """The split that gives these answers, for when they were found with another coding of the values."""
    left, right = (values[side & ~np.isnan(values)] for side in (~answers, answers))
    if categorical:
        return LevelSplit(column, tuple(np.unique(right).astype(int).tolist()), missing)
    if not (len(left) and len(right)):
        return ThresholdSplit(column, _LARGEST if len(left) else -_LARGEST, missing)
    return ThresholdSplit(column, between(left.max(), right.min()), missing)


@dataclass(frozen=True)
class StabilityPenalty:
    """A prior, and how strongly selection is drawn to it."""

    prior: SelectorPrior
    alpha: float

    @property
    def key(self) -> str:
        """Alpha has done its work once a set is fixed."""
        return self.prior.key if self.prior.binding else f"{self.prior.key};{self.alpha}"

    @property
    def choice_factor(self) -> float:
        """On the penalties when candidates are compared. A vote that counted for more would rule out all routes."""
        return 1.0 if self.prior.previous is None else PRIOR_CHOICE_FACTOR

    def penalties(self, cells: Cells) -> NDArray[np.float32]:
        """[rows, columns], as shares of the null loss: alpha (1 - 2 p), where the prior reads with frequency p.

        They are divided by the prior's columns per row, so that one alpha suits narrow and wide selections alike.
        """
        frequencies = self.prior(cells)
        per_row = max(float(frequencies.sum(1).mean()), 1.0)
        strength = PRIOR_STRENGTH if self.prior.consensus is None else CONSENSUS_STRENGTH
        return self.alpha * strength / per_row * (1 - 2 * frequencies)


def tolerates(alpha: float, rise: Estimate, null_loss: float = 1.0, standard_errors: float = STANDARD_ERRORS) -> bool:
    """Whether a rise in the loss is not clearly beyond what alpha allows for keeping a previous selection."""
    return not rise.exceeds(alpha * PRIOR_TOLERANCE * null_loss, standard_errors)
