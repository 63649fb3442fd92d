"""Tuning: successive halving over a space, then bootstraps of the best few, so that stability has a say."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar

from diwift_dist.config import Settings
from diwift_dist.config.tuning import Range, Space
from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.pipeline.bootstraps import Bootstrap, describe_bootstraps, run_bootstrap
from diwift_dist.pipeline.fit import fit_model
from diwift_dist.pipeline.stable_fit import REFERENCE_PRICE
from diwift_dist.stages import Artifact, Stages, stage_key
from diwift_dist.tables.dataset import Dataset

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Changes = Mapping[str, Any]

_TUNABLE = ("network", "pretrain", "influence", "selection", "retrain", "paper")
_NETWORK_SPACE: Space = {
    "network.l2": Range(low=1e-6, high=1),
    "network.learning_rate": Range(low=1e-5, high=1e-1),
    "network.hidden": (50, 100, 150, 200),
    "network.batch_size": (64, 128, 256, 512, 1024, 2048),
}
_OBJECTIVE_SPACES: dict[str, Space] = {
    "routed": {
        "selection.body": ("tree", "mlp"),
        "selection.depth": (2, 3, 4, 5, 6),
        "selection.temperature": Range(low=0.1, high=1),
        "selection.price": Range(low=1e-3, high=2e-2),
        "selection.influence_weight": Range(low=0, high=2, log=False),
        "influence.damping": Range(low=1e-3, high=1e-1),
    },
    "paper": {"paper.min_temperature": Range(low=1e-3, high=1), "paper.damping": Range(low=0.1, high=10)},
    "none": {},
}


@dataclass(frozen=True)
class Sweep:
    key: str  # a sweep with the same key is the same sweep, to be resumed
    space: Space  # a grid holds only choices
    search: str
    trials: int
    rungs: int
    reduction: int
    seed: int
    measure: Callable[[Changes, int], dict[str, float]]  # (changes, rung from 0) -> figures; a low "score" is good


@dataclass(frozen=True)
class Trial:
    changes: dict[str, Any]
    rung: int = 0  # the last one that it finished
    figures: dict[str, Any] = field(default_factory=dict)  # from that rung
    error: str | None = None


class Sweeper(Protocol):
    def __call__(self, sweep: Sweep) -> list[Trial]:
        """Draw the trials, and measure each at rung after rung until ASHA stops it. Failed ones are returned too."""


def search_space(settings: Settings) -> Space:
    """The configured space, checked; or else the built-in one, less whatever the user has set."""
    tuning = settings.tuning
    if tuning.search == "grid":
        if not tuning.space or any(isinstance(values, Range) for values in tuning.space.values()):
            raise InputError("A grid search needs tuning.space, with a list of choices for each setting")
        if tuning.grid_size >= tuning.trials:
            raise InputError(
                f"The grid has {tuning.grid_size} points, and the run's own settings are a trial too: "
                f"ask for --tune {tuning.grid_size + 1}, or shorten tuning.space"
            )
    for key, values in tuning.space.items():
        if key.partition(".")[0] not in _TUNABLE:
            raise InputError(f"tuning.space names {key}; only settings under {', '.join(_TUNABLE)} can be tuned")
        for value in _examples(values):
            settings.updated({key: value})
    if tuning.space:
        return tuning.space
    built_in = _NETWORK_SPACE | _OBJECTIVE_SPACES[settings.selection.objective]
    if settings.selection.max_columns is not None:
        built_in.pop("selection.price", None)
    space = {key: values for key, values in built_in.items() if _value(settings, key) == _value(Settings(), key)}
    if not space:
        raise InputError("Every setting that is tuned by default has been set; name others in tuning.space")
    return space


def measure_trial(data: Dataset, settings: Settings, stages: Stages, changes: Changes, rung: int) -> dict[str, float]:
    """score = validation log loss / label entropy + 0.005 * columns per row. Only the last rung is a whole fit."""
    share = float(settings.tuning.reduction) ** (rung + 1 - settings.tuning.rungs)
    facts = fit_model(
        data, settings.updated({**changes, "effort": settings.effort * share}), SerialExecutor(), stages
    ).facts
    log_loss, columns = facts["valid"]["loss"], facts["valid"]["columns_per_row"]
    score = log_loss / facts["null_loss"] + REFERENCE_PRICE * columns
    return {"score": score, "log_loss": log_loss, "columns_per_row": columns}


def final_score(score: float, phi: float | None, stability_weight: float) -> float:
    """Phi is undefined only when the runs agree on everything."""
    return score if phi is None else score + stability_weight * (1 - phi)


def tune(
    data: Dataset, settings: Settings, executor: Executor, stages: Stages, sweeper: Sweeper
) -> tuple[Settings, dict[str, Any]]:
    """The best trial's settings, and an account of every trial. Trial 0 keeps the run's own settings."""
    data, tuning = replace(data, test=None), settings.tuning
    trials = [Trial({}), *_sweep(data, settings, stages, sweeper)]
    ranked = sorted(
        (number for number, trial in enumerate(trials) if number and trial.error is None),
        key=lambda number: (-trials[number].rung, trials[number].figures["score"]),
    )
    finalists = [0, *ranked[: tuning.finalists]]
    logger.info("Fitting %d bootstraps for each of %d finalists", tuning.bootstraps, len(finalists))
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
        "settings": settings.model_dump(mode="json", include={"seed", "workers", "device", "effort", *_TUNABLE}),
        "tuning": tuning.model_dump(mode="json", include={"search", "rungs", "reduction"}),
        "space": list(space.items()),
        "trials": count,
    }
    measure = partial(measure_trial, data, settings, stages)
    key = stage_key("sweep", inputs)
    sweep = Sweep(key, space, tuning.search, count, tuning.rungs, tuning.reduction, settings.seed, measure)

    def compute() -> Artifact:
        logger.info("Sweeping %d trials over %s", count, ", ".join(space))
        return Artifact(facts={"trials": [asdict(trial) for trial in sweeper(sweep)]})

    return [Trial(**trial) for trial in stages.run("sweep", inputs, compute).facts["trials"]]


def _final(data: Dataset, settings: Settings, executor: Executor, stages: Stages, trials: list[Trial]) -> list[Trial]:
    """Give each trial a whole fit and its bootstraps, and so a final score."""
    tuning, last = settings.tuning, settings.tuning.rungs - 1
    jobs: list[Callable[[], Any]] = []
    for trial in trials:
        changed = settings.updated(trial.changes)
        jobs.append(partial(measure_trial, data, settings, stages, trial.changes, last))
        jobs += [partial(run_bootstrap, Bootstrap(data, changed, stages, index)) for index in range(tuning.bootstraps)]
    outcomes: Iterator[Any] = iter(executor.map(_attempt, jobs))
    finished = []
    for trial in trials:
        figures, *runs = (next(outcomes) for _ in range(1 + tuning.bootstraps))
        if errors := [outcome for outcome in (figures, *runs) if isinstance(outcome, str)]:
            finished.append(replace(trial, error=errors[0]))
            continue
        stability = describe_bootstraps(runs, data, settings.seed)
        phi = stability["per_row"]
        figures |= {
            "per_row": phi,
            "per_row_interval": stability["per_row_interval"],
            "final_score": final_score(figures["score"], phi, tuning.stability_weight),
        }
        finished.append(Trial(trial.changes, last, figures))
    return finished


def _attempt(job: Callable[[], Result]) -> Result | str:
    """The job's result, or why it failed: settings at the edge of a space may fail in any way."""
    try:
        return job()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _account(number: int, trial: Trial, rungs: int) -> dict[str, Any]:
    if trial.error is not None:
        status = "failed"
    elif "final_score" in trial.figures:
        status = "finalist"
    else:
        status = "finished" if trial.rung == rungs - 1 else "stopped"
    names = ("score", "log_loss", "columns_per_row", "per_row", "per_row_interval", "final_score")
    figures = {name: trial.figures.get(name) for name in names}
    return {
        "number": number,
        "changes": trial.changes,
        "status": status,
        "rung": trial.rung,
        **figures,
        "error": trial.error,
    }


def _examples(values: Range | tuple[Any, ...]) -> tuple[Any, ...]:
    """Values that a setting must accept for the whole of `values` to be usable."""
    if not isinstance(values, Range):
        return values
    if values.integer:
        return values.low, values.high
    return values.low, values.high, values.low + (values.high - values.low) * 0.5**0.5


def _value(settings: Settings, key: str) -> Any:
    section, _, name = key.partition(".")
    return getattr(getattr(settings, section), name)
