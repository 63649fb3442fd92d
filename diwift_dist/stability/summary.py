"""What a set of runs' masks, bool [runs, rows, columns], says about stability, as JSON. Undefined figures are None."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from diwift_dist.seeds import derive_seed
from diwift_dist.stability.measure import (
    Stability,
    UndefinedStability,
    column_sets,
    global_stability,
    per_row_stability,
    row_values,
    student_quantile,
)
from diwift_dist.tables.rows import Rows, RowSource, scan

Masks = NDArray[np.bool_]
_LISTED_ROWS = 10
_LISTED_SETS = 3


@dataclass(frozen=True)
class PartSource:
    """One of `parts` stratified shares of another source, or with `complement` all the others."""

    source: RowSource
    part: int
    parts: int
    seed: int
    complement: bool = False

    @property
    def shard_count(self) -> int:
        return self.source.shard_count

    @cached_property
    def stratum_counts(self) -> NDArray[np.int64]:
        strata = len(self.source.stratum_counts)
        return np.sum([np.bincount(rows.strata, minlength=strata) for rows in scan(self)], axis=0)

    def __len__(self) -> int:
        return int(self.stratum_counts.sum())

    def shard(self, index: int) -> Rows:
        rows = self.source.shard(index)
        shuffle = np.random.default_rng(derive_seed(self.seed, "parts", index)).random(len(rows))
        inside = np.zeros(len(rows), bool)
        inside[np.lexsort((shuffle, rows.strata))[self.part :: self.parts]] = True
        return rows.take(inside != self.complement)


class MeanWithInterval(TypedDict):
    """A figure over runs, and its 95% interval."""

    mean: float | None
    interval: list[float] | None


# Phi for each row, the same without the columns that any run routes on, and Phi of the runs' column sets.
Agreement = TypedDict(
    "Agreement",
    {
        "runs": int,
        "rows": int,
        "columns_per_row": float,
        "per_row": float | None,
        "per_row_variance": float | None,
        "per_row_interval": list[float] | None,
        "per_row_without_routing": float | None,
        "per_row_without_routing_variance": float | None,
        "per_row_without_routing_interval": list[float] | None,
        "global": float | None,
        "global_variance": float | None,
        "global_interval": list[float] | None,
    },
)


class ColumnFrequency(TypedDict):
    """The share of runs that read a column at all, and of its cells that they read."""

    column: str
    runs: float
    cells: float


class ColumnSet(TypedDict):
    columns: list[str]
    runs: int


class UnstableRow(TypedDict):
    """A row's position in the input, its own Phi, and the masks that it gets most often."""

    row: int
    phi: float
    sets: list[ColumnSet]


def agreement(masks: Masks, names: Sequence[str], routing_columns: Collection[str]) -> Agreement:
    routed = np.array([name not in routing_columns for name in names])
    per_row, per_row_variance = _phi(per_row_stability, masks)
    unrouted, unrouted_variance = _phi(per_row_stability, masks[:, :, routed])
    overall, overall_variance = _phi(global_stability, masks)
    return {
        "runs": len(masks),
        "rows": masks.shape[1],
        "columns_per_row": float(masks.sum(2).mean()),
        "per_row": per_row["mean"],
        "per_row_variance": per_row_variance,
        "per_row_interval": per_row["interval"],
        "per_row_without_routing": unrouted["mean"],
        "per_row_without_routing_variance": unrouted_variance,
        "per_row_without_routing_interval": unrouted["interval"],
        "global": overall["mean"],
        "global_variance": overall_variance,
        "global_interval": overall["interval"],
    }


def phi_with_interval(measure: Callable[[Masks], Stability], masks: Masks) -> MeanWithInterval:
    return _phi(measure, masks)[0]


def _phi(measure: Callable[[Masks], Stability], masks: Masks) -> tuple[MeanWithInterval, float | None]:
    """With its variance."""
    try:
        phi = measure(masks)
    except UndefinedStability:
        return MeanWithInterval(mean=None, interval=None), None
    if math.isnan(phi.variance):
        return MeanWithInterval(mean=phi.value, interval=None), None
    return MeanWithInterval(mean=phi.value, interval=list(phi.interval)), phi.variance


def column_frequencies(masks: Masks, names: Sequence[str]) -> list[ColumnFrequency]:
    runs, cells = column_sets(masks).mean(0), masks.mean((0, 1))
    return [
        {"column": names[index], "runs": float(runs[index]), "cells": float(cells[index])}
        for index in np.argsort(-cells, kind="stable")
    ]


def least_stable_rows(masks: Masks, names: Sequence[str], ids: NDArray[np.int64]) -> list[UnstableRow]:
    values = row_values(masks)

    def commonest_sets(row: int) -> list[ColumnSet]:
        sets = Counter(tuple(compress(names, mask)) for mask in masks[:, row])
        return [{"columns": list(columns), "runs": runs} for columns, runs in sets.most_common(_LISTED_SETS)]

    return [
        {"row": int(ids[row]), "phi": float(values[row]), "sets": commonest_sets(row)}
        for row in np.lexsort((ids, values))[:_LISTED_ROWS]
        if values[row] < 1
    ]


def mean_with_interval(values: Sequence[float | None]) -> MeanWithInterval | None:
    """The mean over the runs that have a value, and Student's 95% interval for it."""
    known = [value for value in values if value is not None and math.isfinite(value)]
    if not known:
        return None
    mean = float(np.mean(known))
    if len(known) == 1:
        return {"mean": mean, "interval": None}
    reach = student_quantile(len(known)) * float(np.std(known, ddof=1)) / math.sqrt(len(known))
    return {"mean": mean, "interval": [mean - reach, mean + reach]}
