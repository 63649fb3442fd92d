"""Every method on one table. Each method's figures are a stage, so a comparison resumes."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from diwift_dist.baselines.methods import METHODS, measure, tune
from diwift_dist.baselines.network import judge
from diwift_dist.baselines.task import Task, in_memory
from diwift_dist.errors import DivergenceError, InputError
from diwift_dist.stages import Artifact

log = logging.getLogger(__name__)

Result = dict[str, Any]


def _result(name: str, task: Task, trials: int) -> Result:
    method, settings, test = METHODS[name], task.settings, task.data.test
    if test is None:
        raise InputError("A comparison needs test rows, and this table has none")

    def compute() -> Artifact:
        log.info("Fitting %s", method.title)
        tuned = tune(method, task, method.trials(task)[:trials])
        return Artifact(facts=measure(tuned, in_memory(test), judge(task), task.seed))

    inputs = {"data": task.data.key, "method": name, "steps": task.steps, "trials": method.trials(task)[:trials]}
    inputs |= settings.model_dump(mode="json", exclude={"data", "engine"}) if method.is_diwift else {"seed": task.seed}
    return {"method": name, "title": method.title, **task.stages.run("compare", inputs, compute).facts}


def compare(task: Task, names: Sequence[str], trials: int) -> list[Result]:
    """Figures for each of the named methods that can run, in the order of `METHODS`."""
    results: dict[str, Result] = {}
    for name, method in METHODS.items():
        if name not in names:
            continue
        if not method.is_installed:
            log.warning('Skipped %s. In the clone, run: pip install ".[baselines]"', method.title)
            continue
        given = task
        if name == "lightgbm-fixed" and "routed" in results and task.settings.selection.max_columns is None:
            as_many = max(1, math.ceil(results["routed"]["columns_per_row"] - 1e-6))
            given = replace(task, settings=task.settings.updated({"selection.max_columns": as_many}))
        try:
            results[name] = _result(name, given, trials)
        except DivergenceError as error:
            log.warning("Skipped %s: %s", method.title, error)
    if not results:
        raise InputError("None of the chosen methods could run")
    return list(results.values())
