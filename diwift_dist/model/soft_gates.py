"""The published method with soft gates. Each cell is scaled and none is hidden, so the gates are part of a head."""

from dataclasses import dataclass

import numpy as np

from diwift_dist.model.head import Head
from diwift_dist.model.network import Floats, Network
from diwift_dist.model.neural_selectors import Body
from diwift_dist.model.saved import Saved
from diwift_dist.tables.rows import Cells, Masks


@dataclass(frozen=True, eq=False)
class SoftGatedHead(Head):
    """A network on the body's features, each times its column's gate. always: [columns], whose gates are 1."""

    body: Body
    always: Masks
    temperature: float
    network: Network

    def gates(self, cells: Cells, masks: Masks) -> Floats:
        """[rows, columns], from 0 to 1: the paper's Eq. 11, through tanh, which cannot overflow."""
        gates = (1 + np.tanh(self.body(cells, masks) / (2 * self.temperature))) / 2
        return np.where(self.always, 1, gates)

    def raw_predict(self, cells: Cells, masks: Masks) -> Floats:
        features = self.body.features
        return self.network(features(cells, masks) * self.gates(cells, masks)[:, features.column])

    def to_saved(self) -> Saved:
        parts = {"body": self.body.to_saved(), "network": self.network.to_saved()}
        return {"kind": "soft_gated", "always": self.always, "temperature": self.temperature, **parts}

    @classmethod
    def from_saved(cls, saved: Saved) -> "SoftGatedHead":
        body, network = Body.from_saved(saved["body"]), Network.from_saved(saved["network"])
        return cls(body, saved["always"], saved["temperature"], network)
