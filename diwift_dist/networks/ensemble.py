"""Several networks behind one mask, as retraining leaves them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.model import flat_arrays
from diwift_dist.model.predictors import Blend
from diwift_dist.networks.arrays import as_arrays
from diwift_dist.networks.features import Features
from diwift_dist.networks.predictor import Predictor


@dataclass(frozen=True)
class Ensemble:
    """The heads' outputs times their shares, plus an intercept. Both carry the calibration."""

    heads: tuple[Predictor, ...]
    shares: Tensor
    intercept: Tensor

    def __call__(self, view: Tensor) -> Tensor:
        outputs = [share * head(view) for share, head in zip(self.shares, self.heads, strict=True)]
        return torch.stack(outputs).sum(0) + self.intercept

    def fitted(self, features: Features) -> Blend:
        """As a model keeps it: a blend with one head, which holds these networks and the features that they take."""
        arrays = {"shares": self.shares, "intercept": self.intercept}
        for index, head in enumerate(self.heads):
            arrays |= head.to_tensors(str(index))
        return flat_arrays.blend(features.fitted, as_arrays(arrays))
