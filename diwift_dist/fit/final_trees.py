"""The final predictor's boosted trees: the masks that they train under, and their training on some rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.boosting.booster import Arguments
from diwift_dist.boosting.trees import BoostingStart, boost, boosting_rows
from diwift_dist.model.boosted import BoostedHead
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.pairs import PairedHead, rates_of
from diwift_dist.model.selectors import Selector
from diwift_dist.network.features import tensor_masks
from diwift_dist.network.pair_design import Pairs, fit_pairs, with_pair_features
from diwift_dist.network.pretrain import random_masks
from diwift_dist.tables.encoder import LARGEST_CELL, Encoder
from diwift_dist.tables.rows import Masks, Rows

ROUTE_JITTER = 0.1  # the share of two other rows' difference by which numbers move to find a neighbour's route
KEPT_CHANCE = 0.85  # of each of a row's own cells, where others are added
BOOSTING_START_SHARE = 0.3  # of the network's outputs, which the trees add to
BOOSTING_VARIED_SHARE = 0.4  # of the rows, which appear a second time under a varied mask
BOOSTING_VARIED_ROWS = 60_000  # the most that do
BOOSTING_MIN_GAIN = 0.0001  # relative; what the validation loss must fall by for boosting to go on

Trees = BoostedHead | PairedHead


def varied_masks(selector: Selector, readable: Masks, categorical: Masks, cells: Tensor) -> Tensor:
    """Masks near a row's own, of three kinds. None biases the model, since no mask depends on a label.

    A neighbour's route makes the two sides of a split agree where the data allows. Fewer cells keep the model
    valid for the subsets that explain it. More cells let a route learn from the rows of others.
    """
    own = tensor_masks(selector, cells)
    draws = torch.rand(len(cells), cells.shape[1] + 2).to(cells.device)
    kind, density, chances = draws[:, :1], draws[:, 1:2], draws[:, 2:]
    ordered = cells.where(cells >= -LARGEST_CELL, torch.nan)  # a special cell is at no distance from the others
    nudged = cells + ROUTE_JITTER * (ordered.roll(1, 0) - ordered.roll(2, 0)).nan_to_num() * own.new_tensor(
        ~categorical
    )
    more = own.new_tensor(readable) & (chances < torch.where(own, KEPT_CHANCE, density))
    return torch.where(
        kind < 1 / 3, tensor_masks(selector, nudged), torch.where(kind < 2 / 3, random_masks(len(cells), own), more)
    )


@dataclass(frozen=True)
class TreeTraining:
    """All that boosting behind a frozen selector needs, but for the rows. It holds no tensor, so any worker can run it.

    readable: bool [columns], those that a varied mask may show. directions: [columns], as in `Retraining`.
    """

    encoder: Encoder
    selector: Selector
    readable: Masks
    directions: NDArray[np.int64]
    features: FeatureMap
    start: BoostingStart
    pairs: Pairs
    null_loss: float

    def fit(
        self, train: Rows, valid: Rows | None, rounds: int, seed: int, shape: Arguments | None = None
    ) -> Trees | None:
        """On rows under their own masks, and some again under others. Any validation rows stop it."""
        task, features = self.encoder.task, self.features
        again = train.take(slice(min(round(BOOSTING_VARIED_SHARE * len(train)), BOOSTING_VARIED_ROWS)))
        varied = varied_masks(self.selector, self.readable, self.encoder.categorical, torch.tensor(again.cells))
        masks: Sequence[Masks] = self.selector.masks(train.cells), varied.numpy()
        training = boosting_rows(features, self.start, Rows.concatenate([train, again]), np.concatenate(masks), True)
        rates, out_of_fold = fit_pairs(task, self.pairs, train)
        training = training.with_pairs(rates, np.r_[out_of_fold, out_of_fold[: len(again)]], np.concatenate(masks))
        validation = None
        if valid is not None:
            shown = self.selector.masks(valid.cells)
            validation = boosting_rows(features, self.start, valid, shown, training=False)
            validation = validation.with_pairs(rates, rates_of(rates, valid.cells), shown)
        features, directions = with_pair_features(features, len(rates)), np.pad(self.directions, (0, len(rates)))
        min_gain = BOOSTING_MIN_GAIN * self.null_loss
        trees = boost(task, features, training, validation, directions, rounds, min_gain, seed, shape)
        return PairedHead(rates, trees) if trees and rates else trees
