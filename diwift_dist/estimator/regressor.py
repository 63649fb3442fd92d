"""The estimator for a numeric target."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from diwift_dist.estimator.base import BaseDIWIFT
from diwift_dist.estimator.outages import by_logged_outage
from diwift_dist.estimator.parameters import Parameterised
from diwift_dist.predict.outages import Unavailable


class DIWIFTRegressor(RegressorMixin, BaseDIWIFT):
    __doc__ = f"""A regressor that reads a few columns of each row, and says which.

    {Parameterised.__doc__}"""

    _task = "regression"

    @by_logged_outage
    def predict_interval(self, X: Any, coverage: float = 0.9, unavailable: Unavailable = None) -> NDArray[np.float64]:
        """[rows, 2]: a low and a high end, between which that share of new rows' targets fall.

        There are none while a column that the model reads is `unavailable`.
        """
        scorer = self.scorer().without(unavailable)
        found = scorer.predict(self._frame(X))
        return scorer.model.interval_bounds(found.values, found.masks, found.cells, coverage)

    @property
    def _sides(self) -> NDArray:
        return np.array(["low", "high"])

    def _predictions_of(self, other: Any, X: Any) -> NDArray[np.float64]:
        return np.asarray(other.predict(X), np.float64).ravel()
