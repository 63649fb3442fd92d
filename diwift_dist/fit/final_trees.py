"""The final predictor's boosted trees: the masks that they train under, and their training on some rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.boosting.trees import USUAL_SHAPE, BoostingRows, BoostingStart, Shape, boost, boosting_rows
from diwift_dist.model.boosted import BoostedHead
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.pairs import PairedHead, PairRates, both_shown, rates_of
from diwift_dist.model.selectors import Selector
from diwift_dist.model.tree import Indices
from diwift_dist.network.features import tensor_masks
from diwift_dist.network.pair_design import Pairs, fit_pairs, with_pair_features
from diwift_dist.network.pretrain import random_masks
from diwift_dist.tables.encoder import LARGEST_CELL, Encoder
from diwift_dist.tables.rows import Masks, MemorySource, Rows, sample

ROUTE_JITTER = 0.1  # the share of two other rows' difference by which numbers move to find a neighbour's route
KEPT_CHANCE = 0.85  # of each of a row's own cells, where others are added
BOOSTING_START_SHARE = 0.3  # of the network's outputs, which the trees add to
BOOSTING_VARIED_SHARE = 0.4  # of the rows, which appear a second time under a varied mask
OTHER_ROUTES = 2  # under whose columns a row appears too, where routes are shared
OTHER_ROUTE_ROWS = 12_000  # the most that do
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


def under_other_routes(selector: Selector, rows: Rows, strata: int) -> Iterator[tuple[Indices, Rows, Masks]]:
    """The places of a sample of the rows, those rows, and a set of columns that other rows read; then a further set.

    A dear vendor is bought for few rows, but every row can teach what its cells mean. Common sets are the likelier.
    """
    drawn = sample(MemorySource(replace(rows, ids=np.arange(len(rows))), strata), OTHER_ROUTE_ROWS, seed=0)
    rows = replace(rows.take(drawn.ids), weights=drawn.weights)
    sets, own, counts = np.unique(selector.masks(rows.cells), axis=0, return_inverse=True, return_counts=True)
    keys = np.random.default_rng(0).gumbel(np.log(counts) / 2, size=(len(rows), len(sets)))
    keys[np.arange(len(rows)), own] = -np.inf
    for chosen in np.argsort(-keys, 1).T[: min(OTHER_ROUTES, len(sets) - 1)]:
        yield drawn.ids, rows, sets[chosen]


@dataclass(frozen=True)
class TreeTraining:
    """All that boosting behind a frozen selector needs, but for the rows. It holds no tensor, so any worker can run it.

    readable: bool [columns], those that a varied mask may show. directions: [columns], as in `Retraining`.
    shares_routes: whether rows also train under the columns of other routes.
    """

    encoder: Encoder
    selector: Selector
    readable: Masks
    directions: NDArray[np.int64]
    features: FeatureMap
    start: BoostingStart
    pairs: Pairs
    null_loss: float
    shares_routes: bool = False

    def fit(
        self, blocks: Iterable[Rows], valid: Rows | None, rounds: int, seed: int, shape: Shape = USUAL_SHAPE
    ) -> Trees | None:
        """Any validation rows stop it."""
        (training, rates), validation = self._training_rows(blocks), None
        if valid is not None:
            masks = self.selector.masks(valid.cells)
            validation = boosting_rows(self.features, self.start, valid, masks, training=False)
            validation = validation.with_pairs(rates_of(rates, valid.cells), both_shown(rates, masks))
        features, directions = with_pair_features(self.features, len(rates)), np.pad(self.directions, (0, len(rates)))
        min_gain = BOOSTING_MIN_GAIN * self.null_loss
        trees = boost(self.encoder.task, features, training, validation, directions, rounds, min_gain, seed, shape)
        return PairedHead(rates, trees) if trees and rates else trees

    def _training_rows(self, blocks: Iterable[Rows]) -> tuple[BoostingRows, tuple[PairRates, ...]]:
        """The rows under their own masks, and some of the first block again under others. Only pairs keep cells."""
        done, paired, shown, first = [], [], [], None
        pairs = np.array(self.pairs, np.intp).reshape(-1, 2)
        columns = np.unique(pairs)
        for rows in blocks:
            first = rows if first is None else first
            own = self.selector.masks(rows.cells)
            done.append(boosting_rows(self.features, self.start, rows, own, training=True))
            if self.pairs:
                paired.append(replace(rows, cells=rows.cells[:, columns]))
                shown.append(own[:, pairs].all(2))
        assert first is not None
        places = [np.arange(sum(map(len, paired)))]
        for at, again, masks in self._repeats(first):
            done.append(boosting_rows(self.features, self.start, again, masks, training=True))
            places.append(at)
            shown.append(masks[:, pairs].all(2))
        if not self.pairs:
            return BoostingRows.concatenate(done), ()
        found, out_of_fold = fit_pairs(
            self.encoder.task, columns.searchsorted(pairs).tolist(), Rows.concatenate(paired)
        )
        rates = tuple(replace(one, first=a, second=b) for one, (a, b) in zip(found, self.pairs, strict=True))
        return BoostingRows.concatenate(done).with_pairs(out_of_fold[np.hstack(places)], np.vstack(shown)), rates

    def _repeats(self, rows: Rows) -> Iterator[tuple[Indices, Rows, Masks]]:
        """Those that train again, with their places and their masks."""
        if len(again := rows.take(slice(round(BOOSTING_VARIED_SHARE * len(rows))))):
            varied = varied_masks(self.selector, self.readable, self.encoder.categorical, torch.tensor(again.cells))
            yield np.arange(len(again)), again, varied.numpy()
        if self.shares_routes:
            yield from under_other_routes(self.selector, rows, len(self.encoder.classes))
