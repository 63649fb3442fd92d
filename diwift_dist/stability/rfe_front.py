"""Biased RFE over bootstraps of a table: what each strength of bias costs in accuracy and gains in stability."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.executor import Executor
from diwift_dist.seeds import derive_seed
from diwift_dist.stability.front import Point, StabilityFront, make_front
from diwift_dist.stability.measure import nogueira
from diwift_dist.stability.rfe import BiasedRFE
from diwift_dist.stability.summary import mean_with_interval, phi_with_interval
from diwift_dist.tables.dataset import Dataset, uniform_rows
from diwift_dist.tables.encoder import ordinary
from diwift_dist.tables.limits import ONE_HOT_LEVELS
from diwift_dist.tables.rows import BootstrapSource, MemorySource, Rows

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_CLASSIFIER_C = 0.1
_MAX_CELLS = 20_000_000


@dataclass(frozen=True)
class RfeRuns:
    selections: NDArray[np.bool_]  # bootstraps x columns
    accuracies: list[float | None]  # out of bag


def classifier_on(support: NDArray[np.bool_], rows: Rows) -> Pipeline:
    """An unbiased ridge logistic regression on the kept columns."""
    return make_pipeline(StandardScaler(), LogisticRegression(C=_CLASSIFIER_C)).fit(
        rows.cells[:, support].astype(np.float64),
        rows.labels,
        standardscaler__sample_weight=rows.weights,
        logisticregression__sample_weight=rows.weights,
    )


def bootstrap_rfe(rows: Rows, bootstraps: int, seed: int, selector: BiasedRFE) -> RfeRuns:
    """The cells are plain numbers with none missing. Every selector gets the same bootstraps."""
    source = MemorySource(rows, int(rows.labels.max()) + 1)
    selections, accuracies = [], []
    for index in range(bootstraps):
        bag = BootstrapSource(source, derive_seed(seed, "rfe", index)).shard(0)
        support = clone(selector).fit(bag.cells, bag.labels, bag.weights).support_
        left = rows.take(bag.weights == 0)
        selections.append(support)
        accuracies.append(classifier_on(support, bag).score(left.cells[:, support], left.labels) if len(left) else None)
    return RfeRuns(np.stack(selections), accuracies)


def rfe_point(runs: RfeRuns, shape: float) -> Point:
    kept = int(runs.selections[0].sum())
    return {
        "label": f"shape {shape:g}" if np.isfinite(shape) else "unbiased",
        "group": "biased RFE",
        "changes": {"shape": shape if np.isfinite(shape) else None},
        "accuracy": mean_with_interval(runs.accuracies),
        "stability": phi_with_interval(nogueira, runs.selections),
        "columns": {"mean": kept, "interval": None},
        "given_prior": False,
        "disjoint": None,
    }


def gamma_selector(keep: int, shape: float, seed: int) -> BiasedRFE:
    """An infinite shape is no bias."""
    return BiasedRFE(keep, shape=shape if np.isfinite(shape) else None, random_state=derive_seed(seed, "beta") % 2**32)


def rfe_front(
    rows: Rows, keep: int, shapes: Sequence[float], bootstraps: int, seed: int, executor: Executor
) -> StabilityFront:
    selectors = [gamma_selector(keep, shape, seed) for shape in shapes]
    runs = executor.map(partial(bootstrap_rfe, rows, bootstraps, seed), selectors)
    note = "One Gamma draw, made without looking at the rows, is shared by all bootstraps of a point."
    return make_front("rfe", bootstraps, "out-of-bag accuracy", note, list(map(rfe_point, runs, shapes)))


class Feature(TypedDict, total=False):
    """One input of the linear model: whether a column has `level`, or (its number - `center`) / `scale`."""

    column: str
    level: str
    special_value: float
    center: float
    scale: float
    coefficients: list[float]


class LinearModel(TypedDict):
    """What `rfe.json` holds. Intercepts and coefficients come one for two classes, and else one for each class."""

    format_version: int
    classes: list[object]
    intercepts: list[float]
    features: list[Feature]


def linear_rows(data: Dataset, settings: Settings, keep: int) -> tuple[Rows, list[Feature]]:
    """Rows for a linear model, and what each of their features is.

    Each level and each special value is a feature of its own, and a missing number is its column's centre. Accuracy
    is measured out of the bag, so every split is used, except test rows that the user chose.
    """
    features: list[Feature] = []
    for column in data.encoder.columns:
        if column.categorical:
            features += [{"column": column.name, "level": level} for level in column.levels[:ONE_HOT_LEVELS]]
        else:
            features.append({"column": column.name, "center": column.center, "scale": column.scale})
            features += [{"column": column.name, "special_value": value} for value in column.special_values]
    if keep >= len(features):
        raise InputError(f"--keep {keep} leaves nothing to select: the table has {len(features)} features")
    chosen_test = settings.data.test or settings.data.split_column or settings.data.time_column
    sources = [data.train, data.valid] if chosen_test or data.test is None else [data.train, data.valid, data.test]
    total = sum(map(len, sources))
    share = min(1.0, _MAX_CELLS / len(features) / total)
    rows = Rows.concatenate([uniform_rows(source, round(share * len(source)), settings.seed) for source in sources])
    if share < 1:
        logger.info("Biased RFE uses a sample of %d of the %d rows", len(rows), total)
    blocks = [
        cells[:, None] == np.arange(1, len(column.levels[:ONE_HOT_LEVELS]) + 1)
        if column.categorical
        else np.column_stack([ordinary(cells), cells[:, None] == column.special_cells])
        for column, cells in zip(data.encoder.columns, rows.cells.T, strict=True)
    ]
    return replace(rows, cells=np.nan_to_num(np.hstack(blocks, dtype=np.float32))), features


def fit_rfe(data: Dataset, settings: Settings, keep: int, shape: float) -> LinearModel:
    """The kept features and a logistic regression on them, as JSON."""
    rows, features = linear_rows(data, settings, keep)
    support = gamma_selector(keep, shape, settings.seed).fit(rows.cells, rows.labels, rows.weights).support_
    scaler, regression = classifier_on(support, rows)
    coefficients = regression.coef_ / scaler.scale_
    return {
        "format_version": FORMAT_VERSION,
        "classes": [data.encoder.to_json()["classes"][label] for label in regression.classes_],
        "intercepts": (regression.intercept_ - coefficients @ scaler.mean_).tolist(),
        "features": [
            features[index] | Feature(coefficients=values.tolist())
            for index, values in zip(np.flatnonzero(support), coefficients.T, strict=True)
        ],
    }
