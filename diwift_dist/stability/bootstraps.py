"""Whole fits on stratified bootstraps of the training rows, and how far their selections agree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from diwift_dist.config import Settings
from diwift_dist.evaluation.metrics import model_metrics
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.fit.stage import TrainedSurrogate
from diwift_dist.logs import progress_logger
from diwift_dist.model import Model
from diwift_dist.runs.stages import Artifact, Stages
from diwift_dist.seeds import derive_seed
from diwift_dist.stability import summary
from diwift_dist.stability.previous import fit_with_prior
from diwift_dist.stability.prior import SelectorPrior
from diwift_dist.tables.dataset import Dataset, out_of_bag_rows, probe_rows, scored_rows
from diwift_dist.tables.rows import BootstrapSource
from diwift_dist.tasks.metrics import Metrics


@dataclass(frozen=True)
class Bootstrap:
    """One job. Its index decides the rows and the training seed, so any caller finds the same stages."""

    data: Dataset
    settings: Settings
    stages: Stages
    index: int
    prior: SelectorPrior | None = None
    warm_start: Model | None = None


@dataclass(frozen=True)
class BootstrapRun:
    """One bootstrap's model, with its metrics on validation rows and on the training rows that it never drew.

    seed: that of its draw. misled: whether the screen withheld any cells.
    """

    model: Model
    valid: Metrics
    out_of_bag: Metrics
    pretrained: TrainedSurrogate
    seed: int
    misled: bool


class BootstrapSummary(summary.Agreement):
    out_of_bag: dict[str, summary.MeanWithInterval | None]  # by metric
    columns: list[summary.ColumnFrequency]
    least_stable_rows: list[summary.UnstableRow]


def run_bootstrap(job: Bootstrap) -> BootstrapRun:
    seed = derive_seed(job.settings.seed, "bootstrap", job.index)
    bag = BootstrapSource(job.data.train, seed)
    data = replace(job.data, train=bag, test=None, key=f"{job.data.key}/bootstrap-{seed}")
    settings = job.settings.updated({"seed": seed})
    fitted, _ = fit_with_prior(data, settings, SerialExecutor(), job.stages, job.prior, job.warm_start)

    def score() -> Artifact:
        columns = len(data.encoder.names)
        valid, out_of_bag = scored_rows(data.valid, columns, job.settings.seed), out_of_bag_rows(bag, columns)
        return Artifact(
            facts={"valid": model_metrics(fitted.model, valid), "out_of_bag": model_metrics(fitted.model, out_of_bag)}
        )

    facts = job.stages.run("bootstrap", {"model": fitted.key}, score).facts
    misled = bool(fitted.facts.get("withheld") or fitted.facts.get("withheld_in_part"))
    return BootstrapRun(fitted.model, facts["valid"], facts["out_of_bag"], fitted.pretrained, seed, misled)


def run_bootstraps(data: Dataset, settings: Settings, executor: Executor, stages: Stages) -> list[BootstrapRun]:
    count = settings.stability.bootstraps
    progress_logger.info("Fitting %d bootstraps", count)
    unseen = replace(data, test=None)
    jobs = [Bootstrap(unseen, settings, stages, index) for index in range(count)]
    return executor.map(run_bootstrap, jobs, uses_device=True)


def describe_bootstraps(runs: Sequence[BootstrapRun], data: Dataset, seed: int) -> BootstrapSummary:
    names = data.encoder.names
    rows = probe_rows(data.valid, len(names), seed)
    masks = np.stack([run.model.masks(rows.cells) for run in runs])
    return {
        **summary.agreement(masks, names, {name for run in runs for name in run.model.routing_columns}),
        "out_of_bag": {
            name: summary.mean_with_interval([run.out_of_bag[name] for run in runs]) for name in runs[0].out_of_bag
        },
        "columns": summary.column_frequencies(masks, names),
        "least_stable_rows": summary.least_stable_rows(masks, names, rows.ids),
    }
