"""The Sweeper protocol on Ray Tune.

ASHA and Optuna are told of results in the order of the trials. Told as results arrive, they would choose differently
from run to run. This way a seed gives one sweep on any cluster, and an interrupted sweep asks again for exactly the
fits that it has already made.
"""

import tempfile
from dataclasses import dataclass, field
from typing import Any, cast

import ray
from optuna.samplers import TPESampler
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator, ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch

from diwift_dist.config.method import Range
from diwift_dist.distributed.engine import log_to_file
from diwift_dist.distributed.executor import RayExecutor
from diwift_dist.distributed.signals import Stopped, deferred_signals
from diwift_dist.distributed.trainable import ACTOR_RESOURCES, WORKER_DIED, FitTask, RungTrainable
from diwift_dist.environment import environment
from diwift_dist.fit.tuning import Figures, Sweep, Trial
from diwift_dist.logs import progress_logger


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


@dataclass
class _Entry:
    trial: TuneTrial
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)  # by rung
    rung: int = 0  # the last one that counts
    figures: Figures = field(default_factory=Figures)  # from that rung
    error: str | None = None
    closed: bool = False


class OrderedASHA(ASHAScheduler):
    """Judges a trial against those drawn before it. One that is ahead of them runs on until its verdict is known."""

    def __init__(self, sweep: Sweep) -> None:
        last_budget = sweep.reduction ** (sweep.rungs - 1)
        super().__init__("budget", "score", "min", max_t=last_budget, grace_period=1, reduction_factor=sweep.reduction)
        self._entries: dict[str, _Entry] = {}
        self._controller: Any = None  # Tune's, kept to pass on with results that have waited for their turn
        self._judged = [0] * sweep.rungs  # how many trials each rung is done with

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._controller = tune_controller
        self._entries.setdefault(trial.trial_id, _Entry(trial))  # a restarted trial keeps its place
        super().on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        entry = self._entries[trial.trial_id]
        entry.reports[result["rung"]] = result
        self._judge()
        at_end = result["failure"] or result["rung"] == len(self._judged) - 1
        return self.STOP if entry.closed or at_end else self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> None:
        """Its results may still be waiting for their turn."""

    def trials(self) -> list[Trial]:
        """Every trial as far as ASHA allowed it, whatever it went on to do meanwhile."""
        self._judge()
        return [Trial(dict(each.trial.config), each.rung, each.figures, each.error) for each in self._entries.values()]

    def _judge(self) -> None:
        entries = list(self._entries.values())
        for rung in range(len(self._judged)):
            ready = self._judged[rung - 1] if rung else len(entries)
            while self._judged[rung] < ready and self._settle(entries[self._judged[rung]], rung):
                self._judged[rung] += 1

    def _settle(self, entry: _Entry, rung: int) -> bool:
        """False while the trial's result at this rung is still to come."""
        if entry.closed:
            return True
        report = entry.reports.get(rung)
        if report is None and entry.trial.status != TuneTrial.ERROR:
            return False
        entry.error = report["failure"] if report else WORKER_DIED
        if report and not entry.error:
            entry.rung, entry.figures = rung, cast(Figures, dict(report["figures"]))
            entry.closed = super().on_trial_result(self._controller, entry.trial, report) == self.STOP
            progress_logger.info("Trial %d scores %.4f at rung %d", self._judged[rung] + 1, report["score"], rung + 1)
        else:
            entry.closed = True
        return True


class OrderedOptuna(OptunaSearch):
    """Draws trial k knowing the first rung's scores of exactly the trials up to k - lag, so `lag` can run at once."""

    def __init__(self, sweep: Sweep) -> None:
        self._lag = max(4, sweep.trials // 5)
        self._random_trials = max(8, self._lag)
        sampler = TPESampler(seed=sweep.seed % 2**32, n_startup_trials=self._random_trials - self._lag + 1)
        super().__init__(metric="score", mode="min", sampler=sampler)
        self._drawn: list[str] = []
        self._first_scores: dict[str, float | None] = {}
        self._told = 0

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if len(self._drawn) >= self._random_trials:
            for earlier in self._drawn[self._told : len(self._drawn) - self._lag + 1]:
                if earlier not in self._first_scores:
                    return None  # Tune asks again
                score = self._first_scores[earlier]
                super().on_trial_complete(earlier, {"score": score}, error=score is None)
                self._told += 1
        self._drawn.append(trial_id)
        return super().suggest(trial_id)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._first_scores.setdefault(trial_id, None if result["failure"] else result["score"])

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if result:
            self.on_trial_result(trial_id, result)
        self._first_scores.setdefault(trial_id, None)
