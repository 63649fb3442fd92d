"""What a set of runs' masks (runs x rows x columns) says about stability, as JSON. Undefined figures are None."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diwift_dist.stability.measure import (
    Stability,
    UndefinedStability,
    column_sets,
    global_stability,
    per_row_stability,
    row_values,
    student_quantile,
)

Masks = NDArray[np.bool_]
_LISTED_ROWS = 10
_LISTED_SETS = 3


def agreement(masks: Masks, names: Sequence[str], routing_columns: Collection[str]) -> dict[str, Any]:
    """Phi for each row, the same without the columns that any run routes on, and Phi of the runs' column sets."""
    routed = np.array([name not in routing_columns for name in names])
    return {
        "runs": len(masks),
        "rows": masks.shape[1],
        "columns_per_row": float(masks.sum(2).mean()),
        **phi_facts("per_row", per_row_stability, masks),
        **phi_facts("per_row_without_routing", per_row_stability, masks[:, :, routed]),
        **phi_facts("global", global_stability, masks),
    }


def phi_facts(name: str, measure: Callable[[Masks], Stability], masks: Masks) -> dict[str, Any]:
    try:
        phi = measure(masks)
    except UndefinedStability:
        return dict.fromkeys((name, f"{name}_variance", f"{name}_interval"))
    known = not math.isnan(phi.variance)
    return {
        name: phi.value,
        f"{name}_variance": phi.variance if known else None,
        f"{name}_interval": list(phi.interval) if known else None,
    }


def column_frequencies(masks: Masks, names: Sequence[str]) -> list[dict[str, Any]]:
    runs, cells = column_sets(masks).mean(0), masks.mean((0, 1))
    return [
        {"column": names[index], "runs": float(runs[index]), "cells": float(cells[index])}
        for index in np.argsort(-cells, kind="stable")
    ]


def least_stable_rows(masks: Masks, names: Sequence[str], ids: NDArray[np.int64]) -> list[dict[str, Any]]:
    values = row_values(masks)

    def commonest_sets(row: int) -> list[dict[str, Any]]:
        sets = Counter(tuple(compress(names, mask)) for mask in masks[:, row])
        return [{"columns": list(columns), "runs": runs} for columns, runs in sets.most_common(_LISTED_SETS)]

    return [
        {"row": int(ids[row]), "phi": float(values[row]), "sets": commonest_sets(row)}
        for row in np.lexsort((ids, values))[:_LISTED_ROWS]
        if values[row] < 1
    ]


def mean_with_interval(values: Sequence[float | None]) -> dict[str, Any] | None:
    """The mean over the runs that have a value, and Student's 95% interval for it."""
    known = [value for value in values if value is not None and math.isfinite(value)]
    if not known:
        return None
    mean = float(np.mean(known))
    if len(known) == 1:
        return {"mean": mean, "interval": None}
    reach = student_quantile(len(known)) * float(np.std(known, ddof=1)) / math.sqrt(len(known))
    return {"mean": mean, "interval": [mean - reach, mean + reach]}
