"""With rare labels, most rows teach nothing. A trained predictor points out the few that could be mistaken."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.networks.features import Features
from diwift_dist.networks.loss import class_logits
from diwift_dist.networks.predictor import Predictor
from diwift_dist.tables.batches import Focused, stratum_boosts
from diwift_dist.tables.rows import Cells
from diwift_dist.tasks import Classification
from diwift_dist.training.context import TrainingContext

_SMALLEST_BOOST = 2.0
_FULL_BOOST_PROBABILITY = 1 / 30
"""A row this likely to be of a rare class is drawn as often as one that is."""
_BLOCK_VALUES = 250_000


@dataclass(frozen=True)
class HardExampleWeights:
    features: Features
    predictor: Predictor
    shown: Tensor
    stratum_boosts: NDArray[np.float64]

    def __call__(self, cells: Cells) -> NDArray[np.float64]:
        features, step = self.features, max(_BLOCK_VALUES // max(self.features.width, 1), 64)
        blocks = (features(features.tensor(cells[start : start + step])) for start in range(0, len(cells), step))
        outputs = torch.cat([self.predictor(features.apply_mask(inputs, self.shown)) for inputs in blocks])
        probabilities = class_logits(outputs).softmax(1).cpu().numpy()
        return (np.minimum(probabilities / _FULL_BOOST_PROBABILITY, 1) * self.stratum_boosts).max(1)


def has_rare_class(context: TrainingContext) -> bool:
    classifies = isinstance(context.task, Classification)
    return classifies and bool(stratum_boosts(context.train.stratum_counts).max() > _SMALLEST_BOOST)


def focused(context: TrainingContext, predictor: Predictor, shown: Tensor) -> TrainingContext:
    """The same losses, estimated from better chosen rows. Without a rare class it is the same context."""
    if not has_rare_class(context):
        return context
    boost = HardExampleWeights(context.features, predictor.copy(), shown, stratum_boosts(context.train.stratum_counts))
    return replace(context, train=Focused(context.train, boost), valid=Focused(context.valid, boost))
