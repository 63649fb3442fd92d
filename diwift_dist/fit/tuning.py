"""Tuning: successive halving over a space of settings, then bootstraps of the best few, so that stability has a say."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, Protocol, TypedDict, TypeVar

from diwift_dist.config import Settings
from diwift_dist.config.method import Range, Space
from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.estimates import mean
from diwift_dist.evaluation.metrics import model_score
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.fit.fit import fit_model
from diwift_dist.logs import progress_logger
from diwift_dist.runs.stages import Artifact, Stages, stage_key
from diwift_dist.stability.bootstraps import Bootstrap, describe_bootstraps, run_bootstrap
from diwift_dist.tables.dataset import Dataset, scored_rows

_TUNABLE = ("network", "pretrain", "influence", "selection", "retrain", "paper")
_BUILT_IN: Space = {
    "network.l2": Range(low=1e-6, high=1),
    "network.learning_rate": Range(low=1e-5, high=1e-1),
    "network.hidden": (50, 100, 150, 200),
    "network.batch_size": (64, 128, 256, 512, 1024, 2048),
    "selection.depth": (2, 4, 8, 16),
    "selection.temperature": Range(low=0.1, high=1),
    "selection.price": Range(low=1e-3, high=2e-2),
    "selection.influence_weight": Range(low=0, high=2, log=False),
    "influence.damping": Range(low=1e-3, high=1e-1),
    "paper.min_temperature": Range(low=1e-3, high=1),
    "paper.damping": Range(low=0.1, high=10),
}
_READ_BY_THE_PAPER = ("selection.always", "influence.chains")
_NOT_READ_FOR_PROFIT = ("selection.price", "selection.temperature", "selection.influence_weight")
_SWITCHES = ("selection.objective", "selection.body", "selection.influence_weight", "influence.screen")
"""The settings that decide whether others have any effect."""


def search_space(settings: Settings) -> Space:
    """The configured space, checked; or else the built-in one, less what the user has set or the selector ignores."""
    _check_grid(settings)
    if settings.tuning.space:
        _check_space(settings, settings.tuning.space)
        return settings.tuning.space
    space = {
        key: values
        for key, values in _BUILT_IN.items()
        if _value(settings, key) == _value(Settings(), key) and not _why_ignored(settings, key)
    }
    if settings.selection.max_columns or settings.selection.max_cost:
        space.pop("selection.price", None)
    if not space:
        raise InputError("Every setting that is tuned by default has been set; name others in tuning.space")
    return space


def _why_ignored(settings: Settings, key: str) -> str | None:
    """Why a setting cannot change the model, given the others."""
    selection, section = settings.selection, key.partition(".")[0]
    if key == "selection.objective" or section not in ("selection", "influence", "paper"):
        return None
    if selection.objective == "paper" and (section == "paper" or key in _READ_BY_THE_PAPER):
        return None
    if selection.objective == "profit" and key in _NOT_READ_FOR_PROFIT:
        return "the 'profit' objective does not read it"
    if selection.objective not in ("routed", "profit") or section == "paper":
        return f"the {selection.objective!r} objective does not read it"
    if key == "selection.temperature" and selection.body == "tree":
        return "a tree has no gates; set selection.body to mlp or attention"
    if section == "influence" and key != "influence.screen":
        solves = selection.influence_weight or settings.influence.screen
        return None if solves else "both the influence term and the screen are off"
    return None


def _check_grid(settings: Settings) -> None:
    tuning = settings.tuning
    if tuning.search != "grid":
        return
    if not tuning.space or any(isinstance(values, Range) for values in tuning.space.values()):
        raise InputError("A grid search needs tuning.space, with a list of choices for each setting")
    if tuning.grid_size >= tuning.trials:
        raise InputError(
            f"The grid has {tuning.grid_size} points, and the run's own settings are a trial too: "
            f"ask for --tune {tuning.grid_size + 1}, or shorten tuning.space"
        )


def _check_space(settings: Settings, space: Space) -> None:
    for key, values in space.items():
        if key.partition(".")[0] not in _TUNABLE:
            raise InputError(f"tuning.space names {key}; only settings under {', '.join(_TUNABLE)} can be tuned")
        for value in _examples(values):
            settings.updated({key: value})
    switches = {key: _examples(space[key]) for key in _SWITCHES if key in space}
    variants = [settings.updated(dict(zip(switches, values, strict=True))) for values in product(*switches.values())]
    for key in space:
        reasons = [_why_ignored(variant, key) for variant in variants]
        if all(reasons):
            raise InputError(f"tuning.space names {key}, which would change no trial: {reasons[0]}")


def _examples(values: Range | tuple[object, ...]) -> tuple[object, ...]:
    """Values that a setting must accept for the whole of `values` to be usable."""
    if not isinstance(values, Range):
        return values
    if values.integer:
        return values.low, values.high
    return values.low, values.high, values.low + (values.high - values.low) * 0.5**0.5


def _value(settings: Settings, key: str) -> object:
    section, _, name = key.partition(".")
    return getattr(getattr(settings, section), name)


logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Changes = Mapping[str, object]

_OUTSIDE_A_TRIAL = {"data", "decision", "stability", "tuning", "engine"}
"""The sections that most trials' fits do not read. The table is known by its own key."""


class Figures(TypedDict, total=False):
    """A trial's means over validation rows. Only a finalist has the last three."""

    score: float
    loss: float  # the task's own
    log_loss: float  # the same, for classes only
    columns_per_row: float
    cost_per_row: float
    per_row: float | None  # Phi
    per_row_interval: list[float] | None
    final_score: float


class TuningSummary(TypedDict):
    """Each of `trials` has its number, changes, status, rung and error, and every key of `Figures`."""

    search: str
    stability_weight: float
    rungs: int
    best: int
    changes: Changes
    failed: int
    trials: list[dict[str, object]]


@dataclass(frozen=True)
class Sweep:
    """What a `Sweeper` is asked to do."""

    key: str  # a sweep with the same key is the same sweep, to be resumed
    space: Space  # a grid holds only choices
    search: str
    trials: int
    rungs: int
    reduction: int
    seed: int
    measure: Callable[[Changes, int], Figures]  # (changes, rung from 0) -> figures; a low "score" is good


@dataclass(frozen=True)
class Trial:
    """One draw from the space."""

    changes: Changes
    rung: int = 0  # the last one that it finished
    figures: Figures = field(default_factory=Figures)  # from that rung
    error: str | None = None


class Sweeper(Protocol):
    def __call__(self, sweep: Sweep) -> list[Trial]:
        """Draw the trials, and measure each at rung after rung until ASHA stops it. Failed ones are returned too."""


def measure_trial(data: Dataset, settings: Settings, stages: Stages, changes: Changes, rung: int) -> Figures:
    """Fit a trial and score it on validation rows. Only the last rung is a whole fit."""
    share = float(settings.tuning.reduction) ** (rung + 1 - settings.tuning.rungs)
    fitted = fit_model(data, settings.updated({**changes, "effort": settings.effort * share}), SerialExecutor(), stages)
    model, rows = fitted.model, scored_rows(data.valid, len(data.encoder.names), settings.seed)
    return Figures(
        **fitted.facts["valid"],
        cost_per_row=mean(model.calls.cost(rows.cells, model.masks(rows.cells)), rows.weights).value,
        score=model_score(model, rows, fitted.facts["null_loss"]).value,
    )


def final_score(score: float, phi: float | None, stability_weight: float) -> float:
    """Phi is undefined only when the runs agree on everything."""
    return score if phi is None else score + stability_weight * (1 - phi)


def tune(
    data: Dataset, settings: Settings, executor: Executor, stages: Stages, sweeper: Sweeper
) -> tuple[Settings, TuningSummary]:
    """The best trial's settings, and an account of every trial. Trial 0 keeps the run's own settings."""
    data, tuning = replace(data, test=None), settings.tuning
    trials = [Trial({}), *_sweep(data, settings, stages, sweeper)]
    ranked = sorted(
        (number for number, trial in enumerate(trials) if number and trial.error is None),
        key=lambda number: (-trials[number].rung, trials[number].figures["score"]),
    )
    finalists = [0, *ranked[: tuning.finalists]]
    progress_logger.info("Fitting %d bootstraps for each of %d finalists", tuning.bootstraps, len(finalists))
    finals = _final(data, settings, executor, stages, [trials[number] for number in finalists])
    for number, trial in zip(finalists, finals, strict=True):
        trials[number] = trial

    failed = [number for number, trial in enumerate(trials) if trial.error is not None]
    for number in failed:
        logger.warning("Trial %d failed: %s", number, trials[number].error)
    standing = [number for number in finalists if number not in failed]
    if not standing:
        raise DiwiftError(f"Tuning left no usable trial: {len(failed)} of {len(trials)} failed. {trials[0].error}")
    best = min(standing, key=lambda number: trials[number].figures["final_score"])
    logger.info("Trial %d is the best: %s", best, trials[best].changes or "the run's own settings")
    return settings.updated(trials[best].changes), {
        "search": tuning.search,
        "stability_weight": tuning.stability_weight,
        "rungs": tuning.rungs,
        "best": best,
        "changes": trials[best].changes,
        "failed": len(failed),
        "trials": [_account(number, trial, tuning.rungs) for number, trial in enumerate(trials)],
    }


def _sweep(data: Dataset, settings: Settings, stages: Stages, sweeper: Sweeper) -> list[Trial]:
    tuning, space = settings.tuning, search_space(settings)
    count = tuning.grid_size if tuning.search == "grid" else tuning.trials - 1
    if not count:
        return []
    inputs = {
        "data": data.key,
        "settings": settings.model_dump(mode="json", exclude=_OUTSIDE_A_TRIAL),
        "tuning": tuning.model_dump(mode="json", include={"search", "rungs", "reduction"}),
        "space": list(space.items()),
        "trials": count,
    }
    if settings.decision.stakes or settings.selection.objective == "profit" or settings.selection.agreement:
        inputs["decision"] = settings.decision.model_dump(mode="json")
    measure = partial(measure_trial, data, settings, stages)
    key = stage_key("sweep", inputs)
    sweep = Sweep(key, space, tuning.search, count, tuning.rungs, tuning.reduction, settings.seed, measure)

    def compute() -> Artifact:
        progress_logger.info("Sweeping %d trials over %s", count, ", ".join(space))
        return Artifact(facts={"trials": [asdict(trial) for trial in sweeper(sweep)]})

    return [Trial(**trial) for trial in stages.run("sweep", inputs, compute).facts["trials"]]


def _final(data: Dataset, settings: Settings, executor: Executor, stages: Stages, trials: list[Trial]) -> list[Trial]:
    """Give each trial a whole fit and its bootstraps, and so a final score."""
    tuning, last = settings.tuning, settings.tuning.rungs - 1
    jobs: list[Callable[[], object]] = []
    for trial in trials:
        changed = settings.updated(trial.changes)
        jobs.append(partial(measure_trial, data, settings, stages, trial.changes, last))
        jobs += [partial(run_bootstrap, Bootstrap(data, changed, stages, index)) for index in range(tuning.bootstraps)]
    outcomes: Iterator[Any] = iter(executor.map(_attempt, jobs, uses_device=True))
    finished = []
    for trial in trials:
        figures, *runs = (next(outcomes) for _ in range(1 + tuning.bootstraps))
        if failures := [outcome for outcome in (figures, *runs) if isinstance(outcome, _Failure)]:
            finished.append(replace(trial, error=failures[0].message))
            continue
        stability = describe_bootstraps(runs, data, settings.seed)
        figures |= Figures(
            per_row=stability["per_row"],
            per_row_interval=stability["per_row_interval"],
            final_score=final_score(figures["score"], stability["per_row"], tuning.stability_weight),
        )
        finished.append(Trial(trial.changes, last, figures))
    return finished


@dataclass(frozen=True)
class _Failure:
    message: str


def _attempt(job: Callable[[], Result]) -> Result | _Failure:
    """The job's result, or why it failed: settings at the edge of a space may fail in any way."""
    try:
        return job()
    except Exception as error:
        return _Failure(f"{type(error).__name__}: {error}")


def _account(number: int, trial: Trial, rungs: int) -> dict[str, object]:
    if trial.error is not None:
        status = "failed"
    elif "final_score" in trial.figures:
        status = "finalist"
    else:
        status = "finished" if trial.rung == rungs - 1 else "stopped"
    figures = dict.fromkeys(Figures.__annotations__) | trial.figures
    return {
        "number": number,
        "changes": trial.changes,
        "status": status,
        "rung": trial.rung,
        **figures,
        "error": trial.error,
    }
