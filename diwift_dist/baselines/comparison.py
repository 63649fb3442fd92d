"""Every method on one table. Each method's metrics are a stage, so a comparison resumes."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from diwift_dist.baselines.data import BenchmarkData
from diwift_dist.baselines.methods import METHODS, measure, tune
from diwift_dist.baselines.network import judge
from diwift_dist.errors import DivergenceError, InputError
from diwift_dist.logs import progress_logger
from diwift_dist.stages import Artifact
from diwift_dist.tables.rows import in_memory
from diwift_dist.tasks import Regression

log = logging.getLogger(__name__)

Result = dict[str, Any]
"""A method's name, its title, and what `measure` returns."""


def _result(name: str, table: BenchmarkData, trials: int) -> Result:
    method, settings, test = METHODS[name], table.settings, table.data.test
    if test is None:
        raise InputError("A comparison needs test rows, and this table has none")

    def compute() -> Artifact:
        progress_logger.info("Fitting %s", method.title)
        tuned = tune(method, table, method.trials(table)[:trials])
        return Artifact(facts=measure(tuned, in_memory(test), judge(table), table.seed))

    inputs = {"data": table.data.key, "method": name, "steps": table.steps, "trials": method.trials(table)[:trials]}
    if method.is_diwift:
        inputs |= settings.model_dump(mode="json", exclude={"data", "engine"})
    else:
        inputs |= {"seed": table.seed} | settings.selection.model_dump(mode="json", include={"costs", "always"})
    return {"method": name, "title": method.title, **table.stages.run("compare", inputs, compute).facts}


def _spending_as_much(table: BenchmarkData, routed: Result) -> BenchmarkData:
    """With no bound of the user's, the fixed set may spend what the routed method did."""
    selection = table.settings.selection
    if selection.max_columns or selection.max_cost or selection.cost_cap:
        return table
    if routed.get("cost_per_row"):
        bound = {"selection.max_cost": routed["cost_per_row"] * (1 + 1e-9)}
    else:
        bound = {"selection.max_columns": max(1, math.ceil(routed["columns_per_row"] - 1e-6))}
    return replace(table, settings=table.settings.updated(bound))


def compare(table: BenchmarkData, names: Sequence[str], trials: int) -> list[Result]:
    """Metrics for each of the named methods that can run, in the order of `METHODS`."""
    results: dict[str, Result] = {}
    skipped = []
    for name, method in METHODS.items():
        if name not in names:
            continue
        if method.classes_only and isinstance(table.task, Regression):
            skipped.append(f"{method.title}: it cannot do regression")
        elif not method.is_installed:
            skipped.append(f'{method.title}. In the clone, run: pip install ".[baselines]"')
        else:
            matched = name == "lightgbm-fixed" and "routed" in results
            try:
                results[name] = _result(name, _spending_as_much(table, results["routed"]) if matched else table, trials)
            except DivergenceError as error:
                skipped.append(f"{method.title}: {error}")
    if not results:
        raise InputError("None of the chosen methods could run. " + "; ".join(skipped))
    for reason in skipped:
        log.warning("Skipped %s", reason)
    return list(results.values())
