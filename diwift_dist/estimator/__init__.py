"""The scikit-learn face of the method. Training, and so torch, is imported only by the methods that train."""

import os

from diwift_dist.estimator.classifier import DIWIFTClassifier
from diwift_dist.estimator.regressor import DIWIFTRegressor
from diwift_dist.model.format import load_with_estimator
from diwift_dist.storage import Location
from diwift_dist.tasks import Regression

__all__ = ["DIWIFTClassifier", "DIWIFTRegressor", "load"]


def load(path: str | os.PathLike[str]) -> DIWIFTClassifier | DIWIFTRegressor:
    """The estimator in a folder written by its `save`, by `diwift run` or by a schedule."""
    model, saved = load_with_estimator(Location.of(path))
    kind = DIWIFTRegressor if isinstance(model.task, Regression) else DIWIFTClassifier
    return kind._restore(model, saved)
