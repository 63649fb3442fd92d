"""Several heads behind one mask."""

from dataclasses import dataclass

import torch
from torch import Tensor

from diwift_dist.networks.predictor import Predictor


@dataclass(frozen=True)
class Ensemble:
    """The heads' outputs times their shares, plus an intercept. Both carry the calibration."""

    heads: tuple[Predictor, ...]
    shares: Tensor
    intercept: Tensor

    def __call__(self, view: Tensor) -> Tensor:
        return self._blend([head(view) for head in self.heads])

    def of_sums(self, parts: Tensor, subsets: Tensor) -> Tensor:
        """[subsets, rows, outputs], for the views that each subset of [parts, rows, width] adds up to.

        The first layer is linear, so each part passes through it once and not once for each subset.
        """
        outputs = []
        for head in self.heads:
            matrix, bias = head.layers[0]
            outputs.append(head.trace(parts, torch.tensordot(subsets, parts @ matrix.T, 1).add_(bias)).outputs)
        return self._blend(outputs)

    def _blend(self, outputs: list[Tensor]) -> Tensor:
        return (
            torch.stack([share * one for share, one in zip(self.shares, outputs, strict=True)]).sum(0) + self.intercept
        )

    def to_tensors(self) -> dict[str, Tensor]:
        tensors = {"ensemble.shares": self.shares.cpu(), "ensemble.intercept": self.intercept.cpu()}
        for index, head in enumerate(self.heads):
            tensors |= head.to_tensors(f"ensemble.{index}")
        return tensors

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Ensemble":
        shares = tensors["ensemble.shares"]
        heads = tuple(Predictor.from_tensors(tensors, f"ensemble.{index}") for index in range(len(shares)))
        return cls(heads, shares, tensors["ensemble.intercept"])
