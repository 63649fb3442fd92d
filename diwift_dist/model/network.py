"""A dense network's forward pass, whose result for a row does not depend on the other rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.saved import Saved

Floats = NDArray[np.float32]
Layer = tuple[Floats, Floats]

_TILE_ROWS = 48
"""BLAS rounds differently for different shapes, so every product has this many rows: a multiple of its kernels'."""
_NEGLIGIBLE_WEIGHT = 1e-20
"""Products with weights that have decayed below this are denormal, and many times slower."""


def affine(inputs: Floats, matrix: Floats, bias: Floats) -> Floats:
    """inputs @ matrix + bias. Inputs of [rows, items, width] are one product for each row already."""
    if inputs.ndim == 3:
        products = inputs @ matrix
    else:
        rows, width = inputs.shape
        tiles = -(-rows // _TILE_ROWS)
        if rows % _TILE_ROWS or not inputs.flags.c_contiguous:
            padded = np.zeros((tiles * _TILE_ROWS, width), np.float32)
            padded[:rows] = inputs
            inputs = padded
        products = (inputs.reshape(tiles, _TILE_ROWS, width) @ matrix).reshape(-1, len(bias))[:rows]
    products += bias
    return products


@dataclass(frozen=True, eq=False)
class Network:
    """layers: each a matrix of [inputs, outputs] and a bias of [outputs]. The activation comes between them."""

    layers: tuple[Layer, ...]
    activation: Literal["silu", "relu"]

    @cached_property
    def flushed_layers(self) -> list[Layer]:
        """The layers without their negligible weights."""
        return [
            (np.ascontiguousarray(matrix * (np.abs(matrix) > _NEGLIGIBLE_WEIGHT)), bias) for matrix, bias in self.layers
        ]

    def __call__(self, inputs: Floats) -> Floats:
        return self.after_first_layer(affine(inputs, *self.flushed_layers[0]))

    def after_first_layer(self, sums: Floats) -> Floats:
        """The outputs, given the first layer's pre-activations, which are overwritten."""
        for matrix, bias in self.flushed_layers[1:]:
            sums = affine(np.maximum(sums, 0, out=sums) if self.activation == "relu" else _silu(sums), matrix, bias)
        return sums

    def to_saved(self) -> Saved:
        layers = [{"matrix": matrix, "bias": bias} for matrix, bias in self.layers]
        return {"activation": self.activation, "layers": layers}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Network":
        return cls(tuple((layer["matrix"], layer["bias"]) for layer in saved["layers"]), saved["activation"])


def _silu(values: Floats) -> Floats:
    """x sigmoid(x), through tanh, which cannot overflow."""
    values *= 0.5
    gate = np.tanh(values)
    gate += 1
    values *= gate
    return values
