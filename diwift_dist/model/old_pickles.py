"""Pickles of version 0.1.0, which hold the torch objects that trained, under module names that are gone.

Each of those names is entered in `sys.modules` with a bare class that only holds the old state. A pickle names the
estimator or `Model` first, so the entries exist in time.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diwift_dist.model import flat_arrays
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.saved import Arrays, Saved

_OLD_CLASSES = {
    "bodies": ("AttentionBody", "MlpBody"),
    "ensemble": ("Ensemble",),
    "features": ("Features", "Kind"),
    "gated": ("GatedSelector",),
    "paper": ("PublishedSelector",),
    "predictor": ("Predictor",),
    "tree": ("TreeSelector",),
}
_HEAD_FIELDS = ("sizes", "weights", "sharp")
_SELECTOR_KINDS = {"TreeSelector": "tree", "GatedSelector": "gated", "PublishedSelector": "published"}


class _OldObject:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments


for _module, _classes in _OLD_CLASSES.items():
    _entry = sys.modules[f"diwift_dist.networks.{_module}"] = ModuleType(f"diwift_dist.networks.{_module}")
    vars(_entry).update({name: type(name, (_OldObject,), {}) for name in _classes})


def model_fields(state: Saved) -> Saved:
    """A `Model`'s fields from the state that version 0.1.0 pickled."""
    fields = dict(state)
    features, selector, ensemble = (fields.pop(name) for name in ("features", "selector", "predictor"))
    arrays = _arrays(ensemble)
    for index, head in enumerate(ensemble.heads):
        arrays |= {f"{index}.{name}": _array(value) for name, value in zip(_HEAD_FIELDS, head.arguments, strict=True)}
    routing = FeatureMap.from_saved(_arrays(getattr(selector, "features", features)))
    kind = {"kind": _SELECTOR_KINDS[type(selector).__name__]}
    return fields | {
        "selector": flat_arrays.selector(kind, routing, _arrays(selector)),
        "predictor": flat_arrays.blend(FeatureMap.from_saved(_arrays(features)), arrays),
    }


def _arrays(old: object) -> Arrays:
    """Its tensors, and those of the torch modules in it, named as in a state dict."""
    state = vars(old)
    own = state | state.get("_parameters", {}) | state.get("_buffers", {})
    arrays = {name: _array(value) for name, value in own.items() if hasattr(value, "detach")}
    for prefix, module in state.get("_modules", {}).items():
        arrays |= {f"{prefix}.{name}": array for name, array in _arrays(module).items()}
    return arrays


def _array(value: Any) -> NDArray:
    return np.array(value.numpy(force=True) if hasattr(value, "detach") else value)
