"""A tuning trial, as Ray Tune's workers run it.

A trial's actor only drives: each fit is an ordinary task, and it is the task that holds a CPU. Tune gives every trial
a placement group and withdraws those that it does not need, and a group withdrawn while a node is preparing it never
gives its resources back (Ray's issue 64693). A CPU lost that way would starve the stages after the sweep.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import ray
from ray import tune

from diwift_dist.distributed.calls import call

Measure = Callable[[Mapping[str, object], int], dict[str, float]]

ACTOR_RESOURCES: dict[str, float] = {"memory": 256 * 2**20}
WORKER_DIED = "Its worker died more often than engine.retries allows"


@dataclass(frozen=True)
class FitTask:
    """How to run one fit. `measure` refers to a `Measure`, so that the trial's actor need not import torch."""

    measure: ray.ObjectRef
    gpus: float
    retries: int


@ray.remote(num_cpus=1, scheduling_strategy="DEFAULT")  # outside the trial's placement group
def _fit(measure: Measure, changes: Mapping[str, object], rung: int) -> tuple[dict[str, float], str | None]:
    """The fit's metrics, or why it failed. A failure is reported, not raised: it would only come again."""
    try:
        metrics = call(measure, changes, rung).value
    except Exception as error:
        return {}, f"{type(error).__name__}: {error}"
    return (metrics, None) if math.isfinite(metrics["score"]) else ({}, "Its score is not finite")


class RungTrainable(tune.Trainable):
    """One step is one rung."""

    def setup(self, config: dict, task: FitTask, reduction: int) -> None:  # type: ignore[override]
        self._task, self._reduction = task, reduction

    def reset_config(self, new_config: dict) -> bool:
        return True

    def step(self) -> dict[str, object]:
        task, rung = self._task, self.iteration
        fit = _fit.options(num_gpus=task.gpus, max_retries=task.retries)
        try:
            metrics, failure = ray.get(fit.remote(task.measure, dict(self.config), rung))
        except ray.exceptions.RayTaskError as error:  # such as an import that fails on that node
            metrics, failure = {}, f"{type(error.cause).__name__}: {error.cause}"
        except ray.exceptions.RayError:
            metrics, failure = {}, WORKER_DIED
        return {
            "rung": rung,
            "budget": self._reduction**rung,
            "score": metrics.get("score", math.inf),
            "figures": list(metrics.items()),  # Tune would flatten a dict
            "failure": failure,
        }
