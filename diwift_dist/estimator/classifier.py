"""The estimator for classes."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from diwift_dist.config.run import class_index
from diwift_dist.errors import InputError
from diwift_dist.estimator.base import BaseDIWIFT
from diwift_dist.estimator.columns import InputColumns
from diwift_dist.estimator.outages import by_logged_outage
from diwift_dist.estimator.parameters import Parameterised
from diwift_dist.model import Model
from diwift_dist.model.predictors import SoftGatedHead
from diwift_dist.predict.outages import Unavailable
from diwift_dist.tables.text import quoted

logger = logging.getLogger(__name__)


class DIWIFTClassifier(ClassifierMixin, BaseDIWIFT):
    __doc__ = f"""A classifier that reads a few columns of each row, and says which.

    {Parameterised.__doc__}classes_ : the labels, in the order of `predict_proba`'s columns
    """

    _task = "classification"

    @by_logged_outage
    def predict_proba(self, X: Any, unavailable: Unavailable = None) -> NDArray[np.float64]:
        """Calibrated probabilities, one column for each of `classes_`."""
        return self.scorer().without(unavailable).predict(self._frame(X)).values

    @by_logged_outage
    def error_cost(self, X: Any, y: Any, unavailable: Unavailable = None) -> pd.Series:
        """What each row's decision cost, given its outcome. NaN for a row that is referred."""
        scorer = self.scorer().without(unavailable)
        found, model = scorer.predict(self._frame(X)), scorer.model
        if model.payoff is None:
            raise InputError("This model has no costs of errors; fit with false_negative_cost or false_positive_cost")
        labels = model.encoder.encode_labels(y)
        if len(labels) != len(found.cells):
            raise InputError(f"X has {len(found.cells):,} rows, but y has {len(labels):,}")
        costs = model.payoff.error_costs(found.cells, labels, model.decide(found.values, found.cells))
        costs[found.suspect.stopped] = np.nan
        return pd.Series(costs, X.index if isinstance(X, pd.DataFrame) else None, name="error_cost")

    def explain(self, X: Any, towards: Any = None, *, unavailable: Unavailable = None) -> pd.DataFrame:
        """Each read cell's signed share of the log-odds, and zero elsewhere.

        Of two classes they are those of `towards`, by default the second. Of more, those of the predicted class.
        A row's shares add up to its log-odds, less those with nothing read.
        """
        shares = super().explain(X, unavailable=unavailable)
        if towards is None:
            return shares
        if len(self.classes_) != 2:
            raise InputError("With more than two classes the shares are for the predicted class; leave towards out")
        return shares if class_index(self.classes_, str(towards), "towards") else 0.0 - shares

    def select(self, X: Any, unavailable: Unavailable = None) -> pd.DataFrame:
        """True for each cell that the model reads. The published objective's soft gates read every cell."""
        selected = super().select(X, unavailable)
        if self._soft_gates():
            logger.warning("Soft gates read every cell. `gates` gives their factors; paper.gates='hard' selects.")
        return selected

    def gates(self, X: Any) -> pd.DataFrame:
        """The factor, from 0 to 1, by which a soft gate of the published objective scales each cell."""
        encoded = self._encode(X)
        if (head := self._soft_gates()) is None:
            raise InputError("Only objective='paper' has soft gates; `select` says which cells this model reads")
        masks = self._masks(encoded)
        gates = pd.DataFrame(head.gates(encoded.cells, masks), columns=self.model_.encoder.names)
        return self._columns.like_input(X, gates, 0.0)

    def _soft_gates(self) -> SoftGatedHead | None:
        return next((head for head in self.model_.predictor.heads if isinstance(head, SoftGatedHead)), None)

    @property
    def _sides(self) -> NDArray:
        return self.classes_

    def _predictions_of(self, other: Any, X: Any) -> NDArray[np.float64]:
        codes = self.model_.encoder.encode_labels(other.classes_)
        if sorted(codes) != list(range(len(self.classes_))):
            raise InputError(f"The challenger's classes are not the model's, {quoted(self.classes_)}")
        return np.asarray(other.predict_proba(X), np.float64)[:, np.argsort(codes)]

    def _adopt(self, model: Model, columns: InputColumns) -> None:
        super()._adopt(model, columns)
        self.classes_ = model.encoder.classes
