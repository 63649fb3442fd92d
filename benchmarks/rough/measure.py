"""One fit with default settings on a rough table, and what it is held against."""

import json
import tempfile
from pathlib import Path

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import diwift_dist
from benchmarks.results import Record
from benchmarks.rough.variants import Rough
from benchmarks.suite.peers import text_columns
from benchmarks.suite.tables import Split
from diwift_dist.cli.run import execute
from diwift_dist.config import Settings
from diwift_dist.estimates import mean
from diwift_dist.storage import Location

_STRENGTHS = np.logspace(-3, 1, 9)
_SIGNAL_STANDARD_ERRORS = 2.0


def _points(rough: Rough, probabilities: np.ndarray) -> float:
    return Split("multiclass", rough.own, rough.own, rough.fresh).points(probabilities)


def default_fit(rough: Rough, seed: int) -> Record:
    """The estimator, which makes its own validation split."""
    model = diwift_dist.DIWIFTClassifier(random_state=seed).fit(*rough.own)
    columns = model.select(rough.fresh.X).to_numpy().sum(1).mean()
    return {"points": _points(rough, model.predict_proba(rough.fresh.X)), "columns": columns}


def logistic_regression(rough: Rough, seed: int) -> Record:
    """Its penalty is chosen by five folds. It finds `signal` if it beats the class rates there by 2 standard errors."""
    text, y = text_columns(rough.own.X), rough.own.y
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), text), remainder=numbers)
    own, fresh = (
        part.X.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "?")) for part in (rough.own, rough.fresh)
    )
    own, fresh = (
        encoder.fit_transform(own.astype(dict.fromkeys(text, str))),
        encoder.transform(fresh.astype(dict.fromkeys(text, str))),
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    models = [LogisticRegression(C=strength, max_iter=1000) for strength in _STRENGTHS]
    predictions = [cross_val_predict(model, own, y, cv=folds, method="predict_proba") for model in models]
    rates = np.bincount(y) / len(y)
    gains = [mean(np.log(found[np.arange(len(y)), y] / rates[y]), np.ones(len(y))) for found in predictions]
    best = int(np.argmax([gain.value for gain in gains]))
    return {
        "points": _points(rough, models[best].fit(own, y).predict_proba(fresh)),
        "signal": gains[best].value > _SIGNAL_STANDARD_ERRORS * gains[best].standard_error,
    }


def whole_run(rough: Rough, seed: int) -> Record:
    """`diwift run` on the table as a file: the test AUC that it reports, beside the AUC on the fresh rows."""
    with tempfile.TemporaryDirectory() as scratch:
        table, out = Path(scratch, "table.parquet"), Path(scratch, "run")
        rough.own.X.assign(label=rough.own.y).to_parquet(table)
        given = {"data.tables": [str(table)], "data.target": "label", "data.drop": rough.drop, "seed": seed}
        execute(Settings().updated(given | {"engine.kind": "local", "review.challenger": False}), Location.of(out))
        metrics = json.loads((out / "metrics.json").read_text())
        fresh = roc_auc_score(rough.fresh.y, diwift_dist.load(out).predict_proba(rough.fresh.X)[:, 1])
    return {"reported": metrics["test"]["auc"], "interval": metrics["intervals"]["auc"], "fresh": fresh}
