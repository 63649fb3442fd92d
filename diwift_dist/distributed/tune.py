"""The Sweeper protocol on Ray Tune."""

import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ray import tune
from ray.tune.search import BasicVariantGenerator

from diwift_dist.config.tuning import Range
from diwift_dist.distributed.chatter import chatter_to
from diwift_dist.distributed.executor import RayExecutor
from diwift_dist.distributed.offline import environment
from diwift_dist.distributed.trainable import Rungs
from diwift_dist.distributed.trial_order import OrderedASHA, OrderedOptuna
from diwift_dist.pipeline.tuning import Sweep, Trial


class RaySweeper:
    """Tune's own files are pickles, so none is kept: a sweep resumes by asking for the same, already stored, fits."""

    def __init__(self, executor: RayExecutor) -> None:
        self._executor = executor

    def __call__(self, sweep: Sweep) -> list[Trial]:
        executor, scheduler = self._executor, OrderedASHA(sweep)
        resources = {"cpu": 1, "gpu": executor.claim_gpus(sweep.trials)}
        trainable = tune.with_parameters(Rungs, measure=sweep.measure, reduction=sweep.reduction)
        switches = {
            "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints even at verbose=0
            "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
            "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would end the sweep early, and return as if it were complete
            "TUNE_FORCE_TRIAL_CLEANUP_S": "2",
            "TUNE_MAX_PENDING_TRIALS_PG": str(executor.capacity.cpus),
        }
        with (
            _signals_between_steps() as interruption,
            environment(switches),
            chatter_to(executor.out / "logs" / "tune.log", "ray.tune", "optuna"),
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        ):
            tune.Tuner(
                tune.with_resources(trainable, resources),
                param_space={key: _domain(values, sweep.search) for key, values in sweep.space.items()},
                tune_config=tune.TuneConfig(
                    search_alg=_searcher(sweep),
                    scheduler=scheduler,
                    num_samples=1 if sweep.search == "grid" else sweep.trials,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name=f"sweep-{sweep.key}",
                    storage_path=scratch,
                    verbose=0,
                    callbacks=[interruption],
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


def _searcher(sweep: Sweep) -> Any:
    return OrderedOptuna(sweep) if sweep.search == "optuna" else BasicVariantGenerator(random_state=sweep.seed % 2**32)


class _Interrupted(Exception):
    pass


class _Interruption(tune.Callback):
    signal_number: int | None = None

    def note(self, signal_number: int, frame: object) -> None:
        self.signal_number = signal_number

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self.signal_number is not None:
            raise _Interrupted


@contextmanager
def _signals_between_steps() -> Iterator[_Interruption]:
    """Hold SIGINT and SIGTERM until Tune has ended its workers, which it does only for an ordinary exception."""
    interruption = _Interruption()
    held = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, interruption.note) for number in held}
    try:
        with suppress(_Interrupted):
            yield interruption
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if interruption.signal_number is not None:
        signal.raise_signal(interruption.signal_number)
        raise KeyboardInterrupt  # the handler let it pass, but half a sweep is no result
