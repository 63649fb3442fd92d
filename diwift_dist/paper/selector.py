"""The published selector (the paper's section 4.2.1). It reads the whole row, so it gives no guarantee."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from diwift_dist.model import flat_arrays, selectors
from diwift_dist.model.features import FeatureKind
from diwift_dist.model.predictors import Blend, SoftGatedHead
from diwift_dist.model.selectors import PublishedRouter
from diwift_dist.model.tree import Tree
from diwift_dist.network.features import Features, as_arrays
from diwift_dist.network.gated import AttentionBody

_UNIT_KINDS = (FeatureKind.SMOOTH, FeatureKind.RAMP, FeatureKind.LEVEL, FeatureKind.MISSING, FeatureKind.SPECIAL)


def unit_range(features: Features) -> Features:
    """The features as the paper needs them: each lies in [0, 1], and none marks a cell as shown."""
    kept = features.fitted.subset(np.isin(features.fitted.kind, _UNIT_KINDS))
    scores = (kept.scores - kept.scores.min(1, keepdims=True)) / np.ptp(kept.scores, 1, keepdims=True).clip(min=1e-30)
    return Features(replace(kept, centre=np.zeros_like(kept.centre), scores=scores))


class PublishedSelector(nn.Module):
    """Takes `unit_range` features. A column's features share one gate.

    Once trained, its gates are soft at `temperature`, or hard if that is None.
    """

    always: Tensor
    temperature: float | None = None

    def __init__(self, features: Features, always: Tensor, temperature: float | None = None) -> None:
        super().__init__()
        self.features, self.temperature = features, temperature
        self.register_buffer("always", always.clone())
        self.body = AttentionBody(features)
        self.to(features.device)

    @property
    def needed(self) -> Tensor:
        return torch.ones_like(self.always)

    def forward(self, inputs: Tensor, temperature: float) -> Tensor:
        """Eq. 11: each cell's probability of being selected, [rows, columns]."""
        return (self.body(inputs) / temperature).sigmoid().masked_fill(self.always, 1.0)

    @torch.no_grad()
    def gates(self, inputs: Tensor) -> Tensor:
        """What multiplies each cell once it is trained. As in Eq. 1, a hard gate is shut on a cell of zeros."""
        if self.temperature is not None:
            return self(inputs, self.temperature)
        return ((self.body(inputs) > 0) & (self.features.column_sums(inputs) > 0)) | self.always

    def masks(self, cells: Tensor) -> Tensor:
        """The cells that reach the predictor."""
        if self.temperature is not None:
            return self.needed.expand(len(cells), -1)
        return self.gates(self.features(cells).contiguous())

    def fitted(self) -> selectors.Selector:
        return self._router() if self.temperature is None else Tree.leaf(self.needed.numpy(force=True))

    def gating(self, predictor: Blend) -> Blend:
        """A blend of one network, as a model keeps it behind `fitted`."""
        if self.temperature is None:
            return predictor
        head, router = predictor.network_head, self._router()
        assert head is not None
        gated = SoftGatedHead(router.body, router.always, self.temperature, *head.networks)
        return Blend((gated,), predictor.weights * head.weights, predictor.intercept)

    def _router(self) -> PublishedRouter:
        router = flat_arrays.selector({"kind": "published"}, self.features.fitted, as_arrays(self.state_dict()))
        assert isinstance(router, PublishedRouter)
        return router
