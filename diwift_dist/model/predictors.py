"""The predictor: a blend of heads, each of which sees only the cells that a row's mask shows.

To add a kind of head, subclass `Head`, and name its `from_saved` in `HEADS`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s
from diwift_dist.model.boosted import BoostedHead
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.head import Head, Network, fixed_rows
from diwift_dist.model.pairs import PairedHead
from diwift_dist.model.saved import Saved, by_kind
from diwift_dist.model.selectors import Body
from diwift_dist.tables.rows import Cells, Masks


@dataclass(frozen=True, eq=False)
class SoftGatedHead(Head):
    """A network on the body's features, each times its column's gate. always: [columns], whose gates are 1."""

    body: Body
    always: Masks
    temperature: float
    network: Network

    def gates(self, cells: Cells, masks: Masks) -> Float32s:
        """[rows, columns], from 0 to 1: the paper's Eq. 11, through tanh, which cannot overflow."""
        gates = (1 + np.tanh(self.body(cells, masks) / (2 * self.temperature))) / 2
        return np.where(self.always, 1, gates)

    def raw_predict(self, cells: Cells, masks: Masks) -> Float32s:
        features = self.body.features
        return self.network(features(cells, masks) * self.gates(cells, masks)[:, features.column])

    def to_saved(self) -> Saved:
        parts = {"body": self.body.to_saved(), "network": self.network.to_saved()}
        return {"kind": "soft_gated", "always": self.always, "temperature": self.temperature, **parts}

    @classmethod
    def from_saved(cls, saved: Saved) -> "SoftGatedHead":
        body, network = Body.from_saved(saved["body"]), Network.from_saved(saved["network"])
        return cls(body, saved["always"], saved["temperature"], network)


@dataclass(frozen=True, eq=False)
class NetworkHead(Head):
    """The weighted sum of dense networks on one set of features. weights: [networks]."""

    features: FeatureMap
    networks: tuple[Network, ...]
    weights: Float32s

    def raw_predict(self, cells: Cells, masks: Masks) -> Float32s:
        return self.from_inputs(self.features(cells, masks))

    def from_inputs(self, inputs: Float32s) -> Float32s:
        return _weighted_sum(self.weights, [network(inputs) for network in self.networks])

    def merges_with(self, other: "NetworkHead") -> bool:
        """Whether each is one plain network, and their features are the same."""
        mine, theirs = self.features.to_saved(), other.features.to_saved()
        plain = self.weights.tolist() == other.weights.tolist() == [1]
        return plain and all(np.array_equal(mine[name], theirs[name]) for name in mine)

    def coalition_predict(self, cells: Cells, columns: NDArray[np.int64], coalitions: Masks) -> Float32s:
        """The first layer is linear, so each cell passes through it once and not once for each coalition."""
        owned = self.features.column == columns[:, :, None]  # [rows, places, width]
        inputs = fixed_rows(np.where(owned.any(1), self.features(cells), 0))
        parts, subsets = inputs[:, None] * owned, coalitions.astype(np.float64)
        outputs = []
        for network in self.networks:
            first = network.affines[0]
            sums = first.add_bias(subsets @ (parts @ first.matrix))  # partial sums of one exact product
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
    weights: Float32s
    intercept: Float32s

    def raw_predict(self, cells: Cells, masks: Masks) -> NDArray:
        heads, weights = self._merged
        return _weighted_sum(weights, [head.raw_predict(cells, masks) for head in heads]) + self.intercept

    def coalition_predict(self, cells: Cells, columns: NDArray[np.int64], coalitions: Masks) -> NDArray:
        heads, weights = self._merged
        outputs = [head.coalition_predict(cells, columns, coalitions) for head in heads]
        return _weighted_sum(weights, outputs) + self.intercept

    @cached_property
    def _merged(self) -> tuple[tuple[Head, ...], Float32s]:
        """The heads and weights, with two leading networks on the same features as one head. No bit changes by it."""
        match self.heads:
            case (NetworkHead() as first, NetworkHead() as second, *others) if first.merges_with(second):
                both = NetworkHead(first.features, first.networks + second.networks, self.weights[:2])
                return (both, *others), np.r_[np.float32(1), self.weights[2:]]
        return self.heads, self.weights

    @property
    def network_head(self) -> NetworkHead | None:
        return next((head for head in self.heads if isinstance(head, NetworkHead)), None)

    def to_saved(self) -> Saved:
        heads = [head.to_saved() for head in self.heads]
        return {"kind": "blend", "heads": heads, "weights": self.weights, "intercept": self.intercept}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Blend":
        return cls(tuple(by_kind(HEADS, head) for head in saved["heads"]), saved["weights"], saved["intercept"])


@dataclass(frozen=True, eq=False)
class CompleteRowHead(Head):
    """One blend for the rows that show all of `columns`, bool [columns], and another for the rest.

    Under `agreement`, a row whose decision never settles reads every column and gets the all-columns model's answer.
    """

    partial: Blend
    complete: Blend
    columns: Masks

    def raw_predict(self, cells: Cells, masks: Masks) -> NDArray:
        whole = (masks | ~self.columns).all(1)
        raw = np.empty((len(cells), len(self.partial.intercept)), np.float32)
        for rows, blend in ((~whole, self.partial), (whole, self.complete)):
            if rows.any():
                raw[rows] = blend.raw_predict(cells[rows], masks[rows])
        return raw

    def coalition_predict(self, cells: Cells, columns: NDArray[np.int64], coalitions: Masks) -> NDArray:
        raw = self.partial.coalition_predict(cells, columns, coalitions)
        rows, whole = np.nonzero(self.columns[columns].astype(np.int64) @ coalitions.T == self.columns.sum())
        if len(rows):
            raw[rows, whole] = self.complete.raw_predict(cells[rows], np.tile(self.columns, (len(rows), 1)))
        return raw

    def to_saved(self) -> Saved:
        blends = {"partial": self.partial.to_saved(), "complete": self.complete.to_saved()}
        return {"kind": "complete_rows", **blends, "columns": self.columns}

    @classmethod
    def from_saved(cls, saved: Saved) -> "CompleteRowHead":
        return cls(Blend.from_saved(saved["partial"]), Blend.from_saved(saved["complete"]), saved["columns"])


HEADS: dict[str, Callable[[Saved], Head]] = {
    "networks": NetworkHead.from_saved,
    "boosted_trees": BoostedHead.from_saved,
    "paired_trees": PairedHead.from_saved,
    "soft_gated": SoftGatedHead.from_saved,
    "complete_rows": CompleteRowHead.from_saved,
}


def _weighted_sum(weights: Float32s, outputs: list[NDArray]) -> NDArray:
    total = weights[0] * outputs[0]
    for weight, output in zip(weights[1:], outputs[1:], strict=True):
        total = total + weight * output
    return total
