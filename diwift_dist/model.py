"""A fitted model: a selector, and a predictor that sees only what the selector opened."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from diwift_dist.evaluation.shapley import shapley_shares
from diwift_dist.networks.ensemble import Ensemble
from diwift_dist.networks.features import Features
from diwift_dist.networks.gated import GatedSelector
from diwift_dist.networks.loss import class_logits
from diwift_dist.networks.paper import PublishedSelector
from diwift_dist.networks.runtime import one_thread
from diwift_dist.networks.selector import Selector
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Cells, Masks

SELECTORS: dict[str, Callable[..., Selector]] = {
    "tree": TreeSelector.restore,
    "gated": GatedSelector.restore,
    "published": PublishedSelector.restore,
}
BLOCK_ROWS = 1024
"""Rows are scored in blocks of one padded size, because rounding differs between shapes."""


@dataclass(frozen=True)
class Explanation:
    """`base` and a row's `shares` add up to its log-odds: of the second class, or of the likeliest of several."""

    shares: NDArray[np.float64]
    base: NDArray[np.float64]
    masks: Masks
    probabilities: NDArray[np.float64]


def in_blocks(function: Callable[..., Tensor], *arrays: NDArray, size: int = BLOCK_ROWS) -> NDArray:
    rows, results = len(arrays[0]), []
    with one_thread(), torch.inference_mode():
        for start in range(0, max(rows, 1), size):
            blocks = [np.zeros((size, *array.shape[1:]), array.dtype) for array in arrays]
            for block, array in zip(blocks, arrays, strict=True):
                block[: rows - start] = array[start : start + size]
            results.append(function(*map(torch.from_numpy, blocks))[: rows - start].numpy())
    return np.concatenate(results)


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    features: Features  # of the needed columns only
    selector: Selector
    predictor: Ensemble
    objective: str
    withheld_columns: list[str]
    threshold: float | None = None

    def _names(self, columns: Tensor) -> list[str]:
        return [name for name, marked in zip(self.encoder.names, columns.tolist(), strict=True) if marked]

    @property
    def routing_columns(self) -> list[str]:
        return self._names(self.selector.routing)

    @property
    def needed_columns(self) -> list[str]:
        return self._names(self.selector.needed)

    def masks(self, cells: Cells) -> Masks:
        return in_blocks(self.selector.masks, cells)

    def _logits(self, cells: Tensor, masks: Tensor) -> Tensor:
        inputs = self.features(cells.where(masks, 0.0))
        return class_logits(self.predictor(self.features.view(inputs, masks)))

    def logits(self, cells: Cells, masks: Masks) -> NDArray[np.float32]:
        """Calibrated, one for each class, from the cells that `masks` show."""
        return in_blocks(self._logits, cells, masks)

    def score(self, cells: Cells) -> tuple[NDArray[np.float64], Masks]:
        masks = self.masks(cells)
        return softmax(self.logits(cells, masks).astype(np.float64), axis=1), masks

    def decide(self, probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
        if self.threshold is None:
            return probabilities.argmax(1)
        return (probabilities[:, 1] >= self.threshold).astype(np.int64)

    def _coalition_logits(self, cells: Cells, columns: NDArray[np.int64], coalitions: Masks) -> NDArray[np.float32]:
        """[rows, coalitions, classes], where a coalition shows some of each row's own `columns`."""
        subsets = torch.from_numpy(coalitions.astype(np.float32))

        def logits(inputs: Tensor, own: Tensor) -> Tensor:
            parts = inputs * (self.features.column == own.T[:, :, None])
            return class_logits(self.predictor.of_sums(parts, subsets)).transpose(0, 1)

        size = max(1, 2 * BLOCK_ROWS // len(coalitions))
        return in_blocks(logits, in_blocks(self.features, cells), columns, size=size)

    def explain(self, cells: Cells) -> Explanation:
        probabilities, masks = self.score(cells)
        explained, read = probabilities.argmax(1), np.where(masks, cells, np.float32(0))

        def log_odds(rows: NDArray[np.int64], columns: NDArray[np.int64], coalitions: Masks) -> NDArray[np.float64]:
            logits = self._coalition_logits(read[rows], columns, coalitions).astype(np.float64)
            if logits.shape[2] == 2:
                return logits[..., 1]
            own = np.arange(logits.shape[2]) == explained[rows, None, None]
            return np.where(own, logits, 0).sum(2) - np.logaddexp.reduce(np.where(own, -np.inf, logits), axis=2)

        return Explanation(*shapley_shares(log_odds, masks), masks, probabilities)

    def tensors(self) -> dict[str, Tensor]:
        selector = {f"selector.{name}": value.cpu().contiguous() for name, value in self.selector.state_dict().items()}
        return self.features.to_tensors() | self.predictor.to_tensors() | selector

    def description(self) -> dict[str, Any]:
        return {
            "objective": self.objective,
            "threshold": self.threshold,
            "withheld_columns": self.withheld_columns,
            "selector": self.selector.describe(),
            "encoder": self.encoder.to_json(),
        }

    @classmethod
    def restore(cls, description: dict[str, Any], tensors: dict[str, Tensor]) -> "Model":
        features = Features.from_tensors(tensors)
        return cls(
            Encoder.from_json(description["encoder"]),
            features,
            restore_selector(features, description["selector"], tensors),
            Ensemble.from_tensors(tensors),
            description["objective"],
            description["withheld_columns"],
            description["threshold"],
        )

    @property
    def digest(self) -> str:
        """Changes whenever the model does."""
        digest = hashlib.sha256(json.dumps(self.description(), sort_keys=True).encode())
        for name, tensor in sorted(self.tensors().items()):
            digest.update(name.encode() + tensor.numpy().tobytes())
        return digest.hexdigest()[:16]


def restore_selector(features: Features, description: dict[str, Any], tensors: dict[str, Tensor]) -> Selector:
    state = {name.removeprefix("selector."): value for name, value in tensors.items() if name.startswith("selector.")}
    with torch.random.fork_rng():  # building a module draws weights that are then overwritten
        return SELECTORS[description["kind"]](features, description, state)
