"""Biased RFE over bootstraps: what each strength of bias costs in accuracy and gains in stability."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from diwift_dist.executor import Executor
from diwift_dist.seeds import derive_seed
from diwift_dist.stability.front import Front, Point, make_front
from diwift_dist.stability.measure import nogueira
from diwift_dist.stability.rfe import BiasedRFE
from diwift_dist.stability.summary import mean_with_interval, phi_with_interval
from diwift_dist.tables.rows import BootstrapSource, MemorySource, Rows

_CLASSIFIER_C = 0.1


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


def rfe_front(rows: Rows, keep: int, shapes: Sequence[float], bootstraps: int, seed: int, executor: Executor) -> Front:
    selectors = [gamma_selector(keep, shape, seed) for shape in shapes]
    runs = executor.map(partial(bootstrap_rfe, rows, bootstraps, seed), selectors)
    note = "One Gamma draw, made without looking at the rows, is shared by all bootstraps of a point."
    return make_front("rfe", bootstraps, "out-of-bag accuracy", note, list(map(rfe_point, runs, shapes)))
