"""Fitting, prediction and explanation beside TabNet and LightGBM. Each clock starts at a DataFrame."""

import contextlib
import io
import warnings
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from benchmarks.speed.bench import Bench, Figures, Split, splits, timed
from diwift_dist import DIWIFTClassifier
from diwift_dist.baselines import boosting
from diwift_dist.baselines.data import BenchmarkData

_TABNET_EPOCHS = 100  # the package's default; early stopping ends it sooner


@dataclass
class TabNet:
    """The package's defaults, with embedded categories and standardised numbers. It stops on validation AUC."""

    seed: int
    epochs: int

    def fit(self, X: pd.DataFrame, y: pd.Series, X_val: pd.DataFrame, y_val: pd.Series) -> "TabNet":
        from pytorch_tabnet.tab_model import TabNetClassifier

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
                y.to_numpy(),
                eval_set=[(self._inputs(X_val), y_val.to_numpy())],
                max_epochs=self.epochs,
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

    def with_masks(self, X: pd.DataFrame) -> tuple[NDArray, NDArray]:
        inputs = self._inputs(X)
        return self.network.predict_proba(inputs), self.network.explain(inputs)[0] > 0


def _fit(bench: Bench, table: str, rows: dict[str, Split], contender: str, seed: int) -> Figures:
    import pytorch_tabnet.tab_model  # noqa: F401  (imports are not timed)
    import torch._dynamo  # noqa: F401  (which TabNet's optimiser imports)

    model: Any = TabNet(seed, round(_TABNET_EPOCHS * bench.effort))
    if contender == "diwift":
        model = DIWIFTClassifier(random_state=seed, settings={"effort": bench.effort})
    seconds, _ = timed(lambda: model.fit(*rows["train"], *rows["valid"]))
    bench.models.setdefault((table, contender), model)
    X, y = rows["test"]
    return {"seconds": seconds, "auc": roc_auc_score(y, model.predict_proba(X)[:, 1])}


def fitting(bench: Bench) -> None:
    for table in ("adult", "bank"):
        rows = splits(bench.table(table))
        bench.race(f"fit {table}", {name: partial(_fit, bench, table, rows, name) for name in ("diwift", "tabnet")}, 2)


def scoring(bench: Bench) -> None:
    table = bench.table("adult")
    rows, data = splits(table), table.dataset()
    X = rows["test"][0]

    def fitted(contender: str) -> Any:
        if ("adult", contender) not in bench.models:
            _fit(bench, "adult", rows, contender, 0)
        return bench.models["adult", contender]

    @cache
    def tuned_booster() -> Any:
        task = BenchmarkData(data, bench.settings)
        boosters = [boosting.fit(task, **shape).booster for shape in boosting.trials(task)]
        return min(boosters, key=lambda booster: booster.best_score["valid_0"]["binary_logloss"])

    def predict(_: int) -> Figures:
        model = fitted("diwift").model_
        seconds, (_, masks) = timed(
            lambda: model.predict_with_mask(model.encoder.encode(X, model.needed_columns).cells)
        )
        return {"seconds": seconds, "rows": len(X), "columns_per_row": masks.sum(1).mean()}

    def explain(_: int) -> Figures:
        return {"seconds": timed(partial(fitted("diwift").explain, X))[0], "rows": len(X)}

    def tabnet(_: int) -> Figures:
        return {"seconds": timed(partial(fitted("tabnet").with_masks, X))[0], "rows": len(X)}

    def tree_shap(_: int) -> Figures:
        """One call serves for prediction too, as the contributions add up to the log-odds."""
        booster = tuned_booster()
        seconds, _ = timed(lambda: booster.predict(data.encoder.encode(X).cells, pred_contrib=True, num_threads=1))
        shape = {"trees": booster.best_iteration, "leaves": booster.params["num_leaves"]}
        return {"seconds": seconds, "rows": len(X), **shape}

    bench.race("score", {"predict": predict, "tabnet": tabnet, "explain": explain, "treeshap": tree_shap}, 3)
