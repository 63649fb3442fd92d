"""What a model needs from any part of its predictor, and the dense network that most are made of.

BLAS adds a product's terms in an order that varies with the processor, the matrix's shape and a row's place in it.
So both operands are first rounded to fixed point, with so few bits between them that every term and every partial sum
is exact in float64. Then all orders give the same result. This is the first slice of the error-free product of Ozaki
and others (2012), and is about as accurate as a product in float32.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s
from diwift_dist.model.saved import Saved
from diwift_dist.tables.rows import Cells, Masks, is_unfetched

BLOCK_ROWS = 1536
"""Rows that pass through the predictor together: few enough for the processor's cache."""
Layer = tuple[Float32s, Float32s]
FixedPoint = NDArray[np.float64]

_ROW_BITS = 24
_COLUMN_BITS = 52 - _ROW_BITS
"""A sum of products is then below 2 ** 53 units of its last place, even where rounding went upwards."""
_BLOCK_ROWS = 256
"""Few enough for their float64 copies to stay in the processor's cache. No result depends on it."""
_NEGLIGIBLE_WEIGHT = 1e-20
"""In float32, products with weights that have decayed below this are denormal, and many times slower."""


class Head(ABC):
    """A function of the cells that a mask shows. No bit of a row's result may depend on hidden cells or other rows."""

    @abstractmethod
    def raw_predict(self, cells: Cells, masks: Masks) -> NDArray:
        """[rows, outputs], before the task's link. Hidden cells hold zero; missing ones NaN."""

    def coalition_predict(self, cells: Cells, columns: NDArray[np.int64], coalitions: Masks) -> NDArray:
        """[rows, coalitions, outputs], for Shapley values. A head overrides this where it has a faster way.

        columns: [rows, k], those that each row shows. coalitions: [coalitions, k], subsets of those k places.
        """
        rows, count = len(cells), len(coalitions)
        masks = np.zeros((rows, count, cells.shape[1]), bool)
        np.put_along_axis(masks, columns[:, None, :], coalitions, axis=2)
        shown = np.where(masks, cells[:, None], 0).reshape(rows * count, -1)
        return self.raw_predict(shown, masks.reshape(shown.shape)).reshape(rows, count, -1)

    @abstractmethod
    def to_saved(self) -> Saved:
        """Its "kind", and all else that restores it."""


def raw_in_blocks(head: Head, cells: Cells, masks: Masks, outputs: int) -> NDArray[np.float64]:
    """`raw_predict` on any number of rows, whose hidden cells are blanked first. One never fetched is hidden."""
    raw = np.empty((len(cells), outputs))
    for start in range(0, len(cells), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        shown = masks[rows] > is_unfetched(cells[rows])
        raw[rows] = head.raw_predict(np.where(shown, cells[rows], 0), shown)
    return raw


def fixed_rows(inputs: Float32s) -> FixedPoint:
    """A product's left operand, [..., width]. Each row's largest entry sets its last place."""
    return _fixed_point(inputs, np.maximum.reduce(np.abs(inputs), -1, keepdims=True, initial=0), _ROW_BITS)


def fixed_columns(matrix: Float32s) -> FixedPoint:
    """A product's right operand, [..., width, outputs]. Each column's total magnitude sets its last place."""
    totals = np.abs(matrix, dtype=np.float64).cumsum(-2)[..., -1:, :]  # unlike sum, cumsum has only one order
    return _fixed_point(matrix, totals, _COLUMN_BITS)


def _fixed_point(values: Float32s, bound: NDArray, bits: int) -> FixedPoint:
    """`values` rounded to `bits` binary places below the power of two that is next above `bound`."""
    shift = np.ldexp(1.5 * 2.0 ** (52 - bits), np.frexp(bound)[1])  # a float64 whose own last place is that one
    rounded = values.astype(np.float64)
    rounded += shift
    rounded -= shift
    return rounded


def product(left: Float32s, right: Float32s) -> Float32s:
    """left @ right."""
    return (fixed_rows(left) @ fixed_columns(right)).astype(np.float32) + np.float32(0)  # adding zero turns -0 into 0


@dataclass(frozen=True, eq=False)
class Affine:
    """A layer that is ready to score: inputs @ matrix + bias."""

    matrix: FixedPoint
    bias: Float32s

    @classmethod
    def of(cls, layer: Layer) -> "Affine":
        return cls(fixed_columns(layer[0]), layer[1] + np.float32(0))

    def __call__(self, inputs: Float32s) -> Float32s:
        """[..., outputs], from [..., inputs]."""
        if inputs.ndim == 2 and len(inputs) <= _BLOCK_ROWS:
            return self.add_bias(fixed_rows(inputs) @ self.matrix)
        rows = inputs.reshape(math.prod(inputs.shape[:-1]), inputs.shape[-1])  # not -1: there may be no inputs
        sums = np.empty((len(rows), len(self.bias)), np.float32)
        for start in range(0, len(rows), _BLOCK_ROWS):
            sums[start : start + _BLOCK_ROWS] = self(rows[start : start + _BLOCK_ROWS])
        return sums.reshape(*inputs.shape[:-1], len(self.bias))

    def add_bias(self, products: FixedPoint) -> Float32s:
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

    def __call__(self, inputs: Float32s) -> Float32s:
        return self.after_first_layer(self.affines[0](inputs))

    def after_first_layer(self, sums: Float32s) -> Float32s:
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


def _silu(values: Float32s) -> Float32s:
    """x sigmoid(x), through tanh, which cannot overflow."""
    values *= 0.5
    gate = np.tanh(values)
    gate += 1
    values *= gate
    return values
