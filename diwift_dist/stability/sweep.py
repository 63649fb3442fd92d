"""Sweep alpha and the price, and measure accuracy, stability and size at each point."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from diwift_dist.amounts import amount
from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import with_cost_rows
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.fit.intervals import set_aside
from diwift_dist.fit.train import make_prior, train, usable_previous
from diwift_dist.logs import progress_logger
from diwift_dist.model import Model
from diwift_dist.runs.stages import Stages
from diwift_dist.stability.bootstraps import Bootstrap, run_bootstrap, run_bootstraps
from diwift_dist.stability.front import Point, StabilityFront, front_png, make_front
from diwift_dist.stability.measure import per_row_stability
from diwift_dist.stability.summary import MeanWithInterval, PartSource, mean_with_interval, phi_with_interval
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset, probe_rows
from diwift_dist.tables.rows import Cells
from diwift_dist.tasks.metrics import TITLES

FRONT, PLOT = "front.json", "front.png"
_FEWEST_ROWS_TO_HALVE = 4  # of each stratum that has any
_NOTE = (
    "Phi is per row, between bootstrap fits. Where it is given the prior, the fits share one prior, which makes them "
    "agree more than independent retrains would. Disjoint halves are two whole pipelines that share no training row."
)


def routed_front(
    data: Dataset,
    settings: Settings,
    executor: Executor,
    stages: Stages,
    alphas: Sequence[float],
    prices: Sequence[float | str] = (),
    halves: bool = True,
) -> StabilityFront:
    """A point for each price and alpha; without prices, the settings' own price or column budget stands."""
    whole, settings = replace(data, test=None), with_cost_rows(settings).updated({"tuning.trials": 0})
    data, metric = set_aside(whole)[0], data.encoder.task.primary_metric  # the rows that a run's bootstraps get
    previous, count = usable_previous(data, settings), settings.stability.bootstraps
    cells = probe_rows(data.valid, len(data.encoder.names), settings.seed).cells
    counts = data.train.stratum_counts
    halves = halves and counts[counts > 0].min() >= _FEWEST_ROWS_TO_HALVE
    points = []
    for level in [{"selection.price": price} for price in prices] or [{}]:
        priced = settings.updated(level)
        free = run_bootstraps(data, priced, executor, stages)
        on_halves = _fit_halves(whole, priced, executor, stages, alphas) if halves else [()] * len(alphas)
        for alpha, pair in zip(alphas, on_halves, strict=True):
            changes = {**level, "stability.alpha": alpha}
            point = settings.updated(changes)
            label = f"{_budget(point)}, alpha {alpha:g}"
            progress_logger.info("Measuring %s", label)
            runs, prior = free, make_prior(data, point, free, previous)
            if prior or previous:  # fresh draws, or each fit would find its own selection in the prior
                jobs = [Bootstrap(data, point, stages, count + index, prior, previous) for index in range(count)]
                runs = executor.map(run_bootstrap, jobs, uses_device=True)
            measured = Point(
                label=label,
                group=_budget(point),
                changes=changes,
                accuracy=mean_with_interval([run.valid[metric] for run in runs]),
                stability=_phi([run.model for run in runs], cells),
                columns=mean_with_interval([run.valid["columns_per_row"] for run in runs]),
                given_prior=runs is not free,
                disjoint=_phi(pair, cells)["mean"] if pair else None,
            )
            if runs[0].model.costs:
                measured["cost"] = mean_with_interval([run.valid["cost_per_row"] for run in runs])
            points.append(measured)
    return make_front("routed", count, f"validation {TITLES[metric]}", _NOTE, points)


def save_front(front: StabilityFront, data: Dataset, out: Location) -> None:
    """A later run into the same folder, on the same rows, shows it in its report."""
    (out / PLOT).write_bytes(front_png(front))
    (out / FRONT).write_json({**front, "data_key": data.key})


def _fit_halves(
    data: Dataset, settings: Settings, executor: Executor, stages: Stages, alphas: Sequence[float]
) -> list[tuple[Model, ...]]:
    """For each alpha, the final models of two whole pipelines, each with bootstraps and a seed of its own."""
    progress_logger.info("Fitting two disjoint halves at %s", _budget(settings))
    halves = executor.map(partial(_fit_half, data, settings, stages, alphas), [0, 1], uses_device=True)
    return list(zip(*halves, strict=True))


def _fit_half(data: Dataset, settings: Settings, stages: Stages, alphas: Sequence[float], part: int) -> list[Model]:
    rows = PartSource(data.train, part, 2, settings.seed)
    half = replace(data, train=rows, key=f"{data.key}/half-{part}-{settings.seed}")
    settings = settings.updated({"seed": settings.seed + part, "selection.fallbacks": 0})
    each = [settings.updated({"stability.alpha": alpha}) for alpha in alphas]
    return [train(half, one, SerialExecutor(), stages).fitted.model for one in each]


def _phi(models: Sequence[Model], cells: Cells) -> MeanWithInterval:
    return phi_with_interval(per_row_stability, np.stack([model.masks(cells) for model in models]))


def _budget(settings: Settings) -> str:
    selection = settings.selection
    if selection.max_cost is not None:
        return f"a mean cost of at most {amount(selection.max_cost)}"
    return f"price {selection.price}" if selection.max_columns is None else f"at most {selection.max_columns:g} columns"
