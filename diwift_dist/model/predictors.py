"""The predictor: a blend of heads, each of which sees only the cells that a row's mask shows.

To add a kind of head, subclass `Head`, and name its `from_saved` in `HEADS`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.features import FeatureMap
from diwift_dist.model.head import Head
from diwift_dist.model.network import Network
from diwift_dist.model.saved import Saved, by_kind
from diwift_dist.model.soft_gates import SoftGatedHead
from diwift_dist.tables.rows import Cells, Masks

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class NetworkHead(Head):
    """The weighted sum of dense networks on one set of features. weights: [networks]."""

    features: FeatureMap
    networks: tuple[Network, ...]
    weights: Floats

    def raw_predict(self, cells: Cells, masks: Masks) -> Floats:
        inputs = np.ascontiguousarray(self.features(cells, masks))
        return _weighted_sum(self.weights, [network(inputs) for network in self.networks])

    def coalition_predict(self, cells: Cells, columns: NDArray[np.int64], coalitions: Masks) -> Floats:
        """The first layer is linear, so each cell passes through it once and not once for each coalition."""
        inputs = np.ascontiguousarray(self.features(cells))
        parts, subsets = inputs[:, None] * (self.features.column == columns[:, :, None]), coalitions.astype(np.float32)
        outputs = []
        for network in self.networks:
            matrix, bias = network.flushed_layers[0]
            sums = subsets @ (parts @ matrix)
            sums += bias
            outputs.append(network.after_first_layer(sums))
        return _weighted_sum(self.weights, outputs)

    def to_saved(self) -> Saved:
        networks = [network.to_saved() for network in self.networks]
        return {"kind": "networks", "features": self.features.to_saved(), "networks": networks, "weights": self.weights}

    @classmethod
    def from_saved(cls, saved: Saved) -> "NetworkHead":
        networks = tuple(map(Network.from_saved, saved["networks"]))
        return cls(FeatureMap.from_saved(saved["features"]), networks, saved["weights"])


@dataclass(frozen=True, eq=False)
class Blend(Head):
    """The heads' outputs times their weights, plus an intercept. Both carry the calibration.

    weights: [heads]. intercept: [outputs].
    """

    heads: tuple[Head, ...]
    weights: Floats
    intercept: Floats

    def raw_predict(self, cells: Cells, masks: Masks) -> NDArray:
        return _weighted_sum(self.weights, [head.raw_predict(cells, masks) for head in self.heads]) + self.intercept

    def coalition_predict(self, cells: Cells, columns: NDArray[np.int64], coalitions: Masks) -> NDArray:
        outputs = [head.coalition_predict(cells, columns, coalitions) for head in self.heads]
        return _weighted_sum(self.weights, outputs) + self.intercept

    @property
    def network_head(self) -> NetworkHead | None:
        return next((head for head in self.heads if isinstance(head, NetworkHead)), None)

    def to_saved(self) -> Saved:
        heads = [head.to_saved() for head in self.heads]
        return {"kind": "blend", "heads": heads, "weights": self.weights, "intercept": self.intercept}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Blend":
        return cls(tuple(by_kind(HEADS, head) for head in saved["heads"]), saved["weights"], saved["intercept"])


HEADS: dict[str, Callable[[Saved], Head]] = {
    "networks": NetworkHead.from_saved,
    "soft_gated": SoftGatedHead.from_saved,
}


def _weighted_sum(weights: Floats, outputs: list[NDArray]) -> NDArray:
    total = weights[0] * outputs[0]
    for weight, output in zip(weights[1:], outputs[1:], strict=True):
        total = total + weight * output
    return total
