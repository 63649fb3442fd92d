"""The saved form of a model's parts: JSON values and arrays, under keys that docs/model-format.md specifies."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diwift_dist.errors import InputError

Saved = dict[str, Any]
Arrays = dict[str, NDArray]
Part = TypeVar("Part")


def separate_arrays(saved: Saved) -> tuple[Saved, Arrays]:
    """JSON, and the arrays. Each is named by its path, such as "predictor.weights", which stays in its place."""
    arrays: Arrays = {}

    def without_arrays(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path[1:]] = np.array(value, order="C")
            return path[1:]
        if isinstance(value, dict):
            return {key: without_arrays(item, f"{path}.{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [without_arrays(item, f"{path}.{index}") for index, item in enumerate(value)]
        return value

    return without_arrays(saved, ""), arrays


def insert_arrays(description: Saved, arrays: Mapping[str, ArrayLike]) -> Saved:
    """The inverse of `separate_arrays`."""
    saved = deepcopy(description)
    for name, array in arrays.items():
        holder: Any = None
        value: Any = saved
        for step in name.split("."):
            holder, key = value, int(step) if isinstance(value, list) else step
            value = holder[key]
        holder[key] = np.asarray(array)
    return saved


def by_kind(kinds: Mapping[str, Callable[[Saved], Part]], saved: Saved) -> Part:
    """Restore a part with the reader that its "kind" names."""
    if saved["kind"] not in kinds:
        raise InputError(f"The model has a part of kind {saved['kind']!r}, from a newer diwift-dist; upgrade")
    return kinds[saved["kind"]](saved)
