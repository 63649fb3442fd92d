"""The Sweeper protocol on Ray Tune."""

import tempfile
from typing import Any

import ray
from ray import tune
from ray.tune.search import BasicVariantGenerator, ConcurrencyLimiter

from diwift_dist.config.method import Range
from diwift_dist.distributed.engine import log_to_file
from diwift_dist.distributed.executor import RayExecutor
from diwift_dist.distributed.ordered_search import OrderedASHA, OrderedOptuna
from diwift_dist.distributed.signals import Stopped, deferred_signals
from diwift_dist.distributed.trainable import ACTOR_RESOURCES, FitTask, RungTrainable
from diwift_dist.environment import environment
from diwift_dist.tuning.sweep import Sweep, Trial


class RaySweeper:
    """Tune's own files are pickles, so none is kept: a sweep resumes by asking for the same, already stored, fits."""

    def __init__(self, executor: RayExecutor) -> None:
        self._executor = executor

    def __call__(self, sweep: Sweep) -> list[Trial]:
        executor, scheduler = self._executor, OrderedASHA(sweep)
        task = FitTask(ray.put(sweep.measure), executor.claim_gpus(sweep.trials), executor.settings.engine.retries)
        trainable = tune.with_parameters(RungTrainable, task=task, reduction=sweep.reduction)
        switches = {
            "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints even at verbose=0
            "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
            "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would end the sweep early, and return as if it were complete
            "TUNE_FORCE_TRIAL_CLEANUP_S": "2",
            "TUNE_MAX_PENDING_TRIALS_PG": str(executor.device_slots),
        }
        with (
            deferred_signals() as signals,
            environment(switches),
            log_to_file(executor.out / "logs" / "tune.log", "ray.tune", "optuna"),
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        ):
            tune.Tuner(
                tune.with_resources(trainable, ACTOR_RESOURCES),
                param_space={key: _domain(values, sweep.search) for key, values in sweep.space.items()},
                tune_config=tune.TuneConfig(
                    search_alg=_searcher(sweep, executor.device_slots),
                    scheduler=scheduler,
                    num_samples=1 if sweep.search == "grid" else sweep.trials,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name=f"sweep-{sweep.key}",
                    storage_path=scratch,
                    verbose=0,
                    callbacks=[_StopOnSignal(signals)],
                    failure_config=tune.FailureConfig(max_failures=executor.settings.engine.retries),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        return scheduler.trials()


def _domain(values: Range | tuple[Any, ...], search: str) -> Any:
    if not isinstance(values, Range):
        return (tune.grid_search if search == "grid" else tune.choice)(list(values))
    if values.integer:
        return (tune.lograndint if values.log else tune.randint)(int(values.low), int(values.high) + 1)
    return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)


def _searcher(sweep: Sweep, at_once: int) -> Any:
    if sweep.search == "optuna":
        return ConcurrencyLimiter(OrderedOptuna(sweep), at_once)
    return BasicVariantGenerator(max_concurrent=at_once, random_state=sweep.seed % 2**32)


class _StopOnSignal(tune.Callback):
    """Tune ends its workers only for an ordinary exception, so a signal becomes one between two of its steps."""

    def __init__(self, signals: list[int]) -> None:
        self._signals = signals

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self._signals:
            raise Stopped
