"""Whole fits on stratified bootstraps of the training rows, and how far their selections agree."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diwift_dist.config import Settings
from diwift_dist.evaluation.metrics import classification_metrics
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.model import Model
from diwift_dist.pipeline.stable_fit import fit_with_prior
from diwift_dist.seeds import derive_seed
from diwift_dist.selection.prior import SelectorPrior
from diwift_dist.stability import summary
from diwift_dist.stability.samples import out_of_bag_rows, probe_rows, scored_rows
from diwift_dist.stages import Artifact, Stages
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import BootstrapSource, Rows

logger = logging.getLogger(__name__)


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
    model: Model
    valid: dict[str, float | None]
    out_of_bag: dict[str, float | None]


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
            facts={"valid": accuracy(fitted.model, valid), "out_of_bag": accuracy(fitted.model, out_of_bag)}
        )

    facts = job.stages.run("bootstrap", {"model": fitted.key}, score).facts
    return BootstrapRun(fitted.model, facts["valid"], facts["out_of_bag"])


def run_bootstraps(data: Dataset, settings: Settings, executor: Executor, stages: Stages) -> list[BootstrapRun]:
    count = settings.stability.bootstraps
    logger.info("Fitting %d bootstraps", count)
    unseen = replace(data, test=None)
    return executor.map(run_bootstrap, [Bootstrap(unseen, settings, stages, index) for index in range(count)])


def describe_bootstraps(runs: Sequence[BootstrapRun], data: Dataset, seed: int) -> dict[str, Any]:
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


def accuracy(model: Model, rows: Rows) -> dict[str, float | None]:
    """None throughout where the rows do not hold two classes, as out-of-bag rows of a tiny table may not."""
    if len(np.unique(rows.labels[rows.weights > 0])) < 2:
        return dict.fromkeys(("auc", "accuracy", "log_loss"))
    probabilities, _ = model.score(rows.cells)
    metrics = classification_metrics(rows.labels, probabilities, rows.weights)
    correct = np.average(model.decide(probabilities) == rows.labels, weights=rows.weights)
    return {"auc": metrics["auc"], "accuracy": float(correct), "log_loss": metrics["log_loss"]}
