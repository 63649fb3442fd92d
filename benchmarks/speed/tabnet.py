"""TabNet on a DataFrame."""

import contextlib
import io
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch._dynamo  # noqa: F401  (TabNet's optimiser would import it while the clock runs)
from numpy.typing import NDArray
from pytorch_tabnet.tab_model import TabNetClassifier


@dataclass
class TabNet:
    """The package's defaults, with embedded categories and standardised numbers. It stops on validation AUC."""

    seed: int = 0

    def fit(self, X: pd.DataFrame, y: NDArray, X_val: pd.DataFrame, y_val: NDArray) -> "TabNet":
        numbers = X.select_dtypes("number")
        self.mean, self.deviation = numbers.mean(), numbers.std()
        self.levels = {name: pd.Index(X[name].dropna().unique()) for name in X if name not in numbers}
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            self.network = TabNetClassifier(
                cat_idxs=[X.columns.get_loc(name) for name in self.levels],
                cat_dims=[len(levels) + 1 for levels in self.levels.values()],
                seed=self.seed,
                device_name="cpu",
                verbose=0,
            )
            self.network.fit(
                self._inputs(X),
                y,
                eval_set=[(self._inputs(X_val), y_val)],
                compute_importance=False,
            )
        return self

    def _inputs(self, X: pd.DataFrame) -> NDArray[np.float32]:
        def encoded(name: str) -> NDArray:
            if name in self.levels:
                return self.levels[name].get_indexer(X[name]) + 1
            return (X[name].to_numpy() - self.mean[name]) / self.deviation[name]

        return np.column_stack([encoded(name) for name in X]).astype(np.float32)

    def predict_proba(self, X: pd.DataFrame) -> NDArray:
        return self.network.predict_proba(self._inputs(X))
