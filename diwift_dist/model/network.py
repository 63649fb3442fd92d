"""A dense network's forward pass, whose result for a row does not depend on the other rows.

BLAS adds a product's terms in an order that varies with the processor, the matrix's shape and a row's place in it.
So both operands are first rounded to fixed point, with so few bits between them that every term and every partial sum
is exact in float64. Then all orders give the same result. This is the first slice of the error-free product of Ozaki
and others (2012), and is about as accurate as a product in float32.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model.saved import Saved

Floats = NDArray[np.float32]
Layer = tuple[Floats, Floats]
FixedPoint = NDArray[np.float64]

_ROW_BITS = 24
_COLUMN_BITS = 52 - _ROW_BITS
"""A sum of products is then below 2 ** 53 units of its last place, even where rounding went upwards."""
_BLOCK_ROWS = 256
"""Few enough for their float64 copies to stay in the processor's cache. No result depends on it."""
_NEGLIGIBLE_WEIGHT = 1e-20
"""In float32, products with weights that have decayed below this are denormal, and many times slower."""


def fixed_rows(inputs: Floats) -> FixedPoint:
    """A product's left operand, [..., width]. Each row's largest entry sets its last place."""
    return _fixed_point(inputs, np.maximum.reduce(np.abs(inputs), -1, keepdims=True, initial=0), _ROW_BITS)


def fixed_columns(matrix: Floats) -> FixedPoint:
    """A product's right operand, [..., width, outputs]. Each column's total magnitude sets its last place."""
    totals = np.abs(matrix, dtype=np.float64).cumsum(-2)[..., -1:, :]  # unlike sum, cumsum has only one order
    return _fixed_point(matrix, totals, _COLUMN_BITS)


def _fixed_point(values: Floats, bound: NDArray, bits: int) -> FixedPoint:
    """`values` rounded to `bits` binary places below the power of two that is next above `bound`."""
    shift = np.ldexp(1.5 * 2.0 ** (52 - bits), np.frexp(bound)[1])  # a float64 whose own last place is that one
    rounded = values.astype(np.float64)
    rounded += shift
    rounded -= shift
    return rounded


def product(left: Floats, right: Floats) -> Floats:
    """left @ right."""
    return (fixed_rows(left) @ fixed_columns(right)).astype(np.float32) + np.float32(0)  # adding zero turns -0 into 0


@dataclass(frozen=True, eq=False)
class Affine:
    """A layer that is ready to score: inputs @ matrix + bias."""

    matrix: FixedPoint
    bias: Floats

    @classmethod
    def of(cls, layer: Layer) -> "Affine":
        return cls(fixed_columns(layer[0]), layer[1] + np.float32(0))

    def __call__(self, inputs: Floats) -> Floats:
        """[..., outputs], from [..., inputs]."""
        if inputs.ndim == 2 and len(inputs) <= _BLOCK_ROWS:
            return self.add_bias(fixed_rows(inputs) @ self.matrix)
        rows = inputs.reshape(
            math.prod(inputs.shape[:-1]), inputs.shape[-1]
        )  # a model that reads nothing has no inputs
        sums = np.empty((len(rows), len(self.bias)), np.float32)
        for start in range(0, len(rows), _BLOCK_ROWS):
            sums[start : start + _BLOCK_ROWS] = self(rows[start : start + _BLOCK_ROWS])
        return sums.reshape(*inputs.shape[:-1], len(self.bias))

    def add_bias(self, products: FixedPoint) -> Floats:
        sums = products.astype(np.float32)
        sums += self.bias
        return sums


@dataclass(frozen=True, eq=False)
class Network:
    """layers: each a matrix of [inputs, outputs] and a bias of [outputs]. The activation comes between them."""

    layers: tuple[Layer, ...]
    activation: Literal["silu", "relu"]

    @cached_property
    def flushed_layers(self) -> list[Layer]:
        """The layers without their negligible weights, for exports."""
        return [
            (np.ascontiguousarray(matrix * (np.abs(matrix) > _NEGLIGIBLE_WEIGHT)), bias) for matrix, bias in self.layers
        ]

    @cached_property
    def affines(self) -> list[Affine]:
        return [Affine.of(layer) for layer in self.layers]

    def __call__(self, inputs: Floats) -> Floats:
        return self.after_first_layer(self.affines[0](inputs))

    def after_first_layer(self, sums: Floats) -> Floats:
        """The outputs, given the first layer's pre-activations, which are overwritten."""
        for affine in self.affines[1:]:
            sums = affine(np.maximum(sums, 0, out=sums) if self.activation == "relu" else _silu(sums))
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
