"""The estimator for classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from diwift_dist.estimator.base import BaseDIWIFT
from diwift_dist.estimator.columns import InputColumns
from diwift_dist.model import Model


class DIWIFTClassifier(ClassifierMixin, BaseDIWIFT):
    __doc__ = f"""A classifier that reads a few columns of each row, and says which.

    {BaseDIWIFT.__doc__}classes_ : the labels, in the order of `predict_proba`'s columns
    """

    _task = "classification"

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Calibrated probabilities, one column for each of `classes_`."""
        return self._predict(X)[0]

    def _adopt(self, model: Model, columns: InputColumns) -> None:
        super()._adopt(model, columns)
        self.classes_ = model.encoder.classes
