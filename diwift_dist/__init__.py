"""Per-row feature selection for tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from diwift_dist.estimator import DIWIFTClassifier, DIWIFTRegressor, load
    from diwift_dist.stability.rfe import BiasedRFE

__all__ = ["BiasedRFE", "DIWIFTClassifier", "DIWIFTRegressor", "load"]

# Imported on first use, so that `diwift --help` does not wait for torch.
_HOMES = {"BiasedRFE": "stability.rfe"} | dict.fromkeys(["DIWIFTClassifier", "DIWIFTRegressor", "load"], "estimator")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
