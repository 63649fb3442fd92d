"""ASHA and Optuna, told of results in the order of the trials rather than the order of arrival.

Told as results arrive, they would choose differently from run to run. This way a seed gives one sweep on any cluster,
and an interrupted sweep asks again for exactly the fits that it has already made.
"""

from dataclasses import dataclass, field
from typing import Any, cast

from optuna.samplers import TPESampler
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from diwift_dist.distributed.trainable import WORKER_DIED
from diwift_dist.logs import progress_logger
from diwift_dist.tuning.sweep import Figures, Sweep, Trial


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
