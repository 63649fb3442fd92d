"""Masked rows as the boosted trees train on them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.boosted import tree_inputs
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.predictors import NetworkHead
from diwift_dist.tables.rows import Masks, Rows
from diwift_dist.training.boosting import BoostingRows

Floats = NDArray[np.float32]

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class BoostingStart:
    """What the trees add to: a share of a network's outputs, and the rest from the intercept, [n_outputs]."""

    intercept: Floats
    network: NetworkHead | None
    share: float

    @property
    def offset(self) -> Floats:
        return (1 - self.share) * self.intercept

    def outputs(self, rows: Rows, masks: Masks, out_of_fold: bool) -> Floats:
        outputs = np.tile(self.offset, (len(rows), 1))
        if self.network is not None and self.share:
            features = self.network.features
            inputs = features(rows.cells, masks, features.out_of_fold(rows.ids) if out_of_fold else 0)
            outputs += self.share * self.network.from_inputs(inputs)
        return outputs


def boosting_rows(features: FeatureMap, start: BoostingStart, rows: Rows, masks: Masks, training: bool) -> BoostingRows:
    """Training rows get their levels' statistics out of fold."""
    inputs, outputs = [], []
    for first in range(0, len(rows), _BLOCK_ROWS):
        block, shown = rows.take(slice(first, first + _BLOCK_ROWS)), masks[first : first + _BLOCK_ROWS]
        inputs.append(tree_inputs(features, block.cells, shown, features.out_of_fold(block.ids) if training else 0))
        outputs.append(start.outputs(block, shown, training))
    return BoostingRows(np.concatenate(inputs), rows.labels, rows.weights, np.concatenate(outputs))
