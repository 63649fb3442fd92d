"""The types of arrays that all parts share, the step from one cell to the next, and masks as sortable keys."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Float32s = NDArray[np.float32]
Float64s = NDArray[np.float64]
Indices = NDArray[np.int64]

_LEAST_NORMAL = np.finfo(np.float32).smallest_normal


def next_float32(values: Float32s | np.float32, towards: np.float32) -> Any:
    """The neighbouring float32, past any denormal: a thread that flushes them, as in training, reads those as 0."""
    found = np.nextafter(values, towards)
    beside_zero = np.where(values == 0, np.copysign(_LEAST_NORMAL, towards), np.float32(0))
    return np.where(np.abs(found) < _LEAST_NORMAL, beside_zero, found)[()]


def row_keys(masks: NDArray[np.bool_]) -> NDArray[np.void]:
    """[rows]: each mask as one value, which sorts far faster than a row of booleans."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    return packed.view(f"V{packed.shape[1]}")[:, 0]
