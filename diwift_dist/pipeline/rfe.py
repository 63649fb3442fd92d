"""Biased RFE on an ingested table."""

import logging
from dataclasses import replace
from typing import TypedDict

import numpy as np

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.stability.rfe_front import classifier_on, gamma_selector
from diwift_dist.stability.samples import uniform_rows
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import ordinary
from diwift_dist.tables.limits import ONE_HOT_LEVELS
from diwift_dist.tables.rows import Rows

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MAX_CELLS = 20_000_000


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
        if column.kind == "category":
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
        if column.kind == "category"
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
