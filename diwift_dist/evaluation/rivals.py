"""The last stages: the models to set beside a run's own, and their measurement on the test split."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call

import numpy as np
import torch

from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import cost_model
from diwift_dist.evaluation.assessment import HeldOut, Rivals, assess
from diwift_dist.evaluation.challenger import Challenger, boosted_trees
from diwift_dist.evaluation.money import Alternatives
from diwift_dist.evaluation.on_log import assess_on_log
from diwift_dist.evaluation.schema import Details, Evaluation, RowCounts
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.fit.fit import Fitted, fit_model, fit_reference
from diwift_dist.influence.table import cell_influence, most_influential
from diwift_dist.model import Model
from diwift_dist.network.runtime import one_thread
from diwift_dist.runs.stages import Artifact, Stages
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.ingest.plan import read_groups
from diwift_dist.tables.rows import Masks, scan
from diwift_dist.tables.scorable import is_log, whole_dataset

_BEFORE_REFIT = (
    "There are no test rows, so the figures are those of the predictor before it trained on the validation rows too. "
    "To save the very predictor that was measured, set retrain.refit=false."
)


def fit_rivals(data: Dataset, settings: Settings, executor: Executor, stages: Stages) -> Rivals:
    """The same fit with every column; without any monotone directions; and, where errors have costs, buying nothing."""

    def model(fitted: Fitted) -> Model:
        return (fitted.refitted if data.test else fitted.on_training_rows)(executor, stages).model

    if whole_dataset(data) is None:
        return Rivals()
    rivals = Rivals(model(fit_reference(data, settings, executor, stages)))
    if any(settings.selection.monotone.values()):
        free = fit_model(data, settings.updated({"selection.monotone": {}}), executor, stages)
        rivals = replace(rivals, unconstrained=model(free))
    if (sold := _for_sale(data, settings)).any() and not sold.all():
        without = tuple(np.flatnonzero(sold).tolist())
        rivals = replace(rivals, free_columns=model(fit_reference(data, settings, executor, stages, without)))
    return rivals


def _for_sale(data: Dataset, settings: Settings) -> Masks:
    """[columns]: those that cost something beyond what every row reads; none unless errors have costs too."""
    selection = settings.reading_stakes().selection
    always, has_both = np.isin(data.encoder.names, selection.always), selection.costs and settings.decision.has_costs
    return ~always & (cost_model(selection, data.encoder).marginal(always) > 0) & bool(has_both)


def draft_rivals(data: Dataset, fits: Dataset, settings: Settings, executor: Executor, stages: Stages) -> None:
    """Keep the challenger and the first predictor with every column, each of which is one job, fitted side by side.

    fits: the table as `fit_rivals` will get it. It is a large one, on which nothing trains on the validation rows.
    """
    jobs = [partial(_keep, fit_reference, fits, settings, SerialExecutor(), stages)]
    if settings.review.challenger:
        jobs.append(partial(_keep, fit_challenger, data, settings.seed, stages))
    if whole_dataset(fits) is not None:
        executor.map(call, jobs, uses_device=True)


@one_thread()
def _keep(fit: Callable[..., object], *arguments: object) -> None:
    fit(*arguments)


def is_refitted(fitted: Fitted, data: Dataset) -> bool:
    """Whether the model that is measured has trained on the validation rows too. Its rivals then do the same."""
    return bool(data.test) and fitted.first_predictor is not None


def fit_challenger(data: Dataset, seed: int, stages: Stages, refit: bool = False) -> Challenger | None:
    """Only its predictions for the held-out rows are kept. Of a log it has only the whole rows, if those are enough."""
    if (whole := whole_dataset(data)) is None:
        return None

    def compute() -> Artifact:
        found = boosted_trees(whole, _held_out(whole).source, seed, refit)
        tensors = {"ids": torch.from_numpy(found.ids), "predictions": torch.from_numpy(found.predictions)}
        return Artifact(tensors, {"name": found.name, "training_rows": found.training_rows})

    kept = stages.run("challenger", {"data": data.key, "seed": seed, "refit": refit}, compute)
    return Challenger(ids=kept.tensors["ids"].numpy(), predictions=kept.tensors["predictions"].numpy(), **kept.facts)


def evaluate(
    fitted: Fitted, rivals: Rivals, data: Dataset, settings: Settings, executor: Executor
) -> tuple[Evaluation, Details]:
    """On the test rows or, without any, on the validation rows, with the model from before the refit."""
    held_out = replace(
        _held_out(data),
        audit_groups=lambda rows: read_groups(settings.data, rows.ids),
        segment_column=settings.data.segment_column,
    )
    model, whole = fitted.model if data.test else fitted.before_refit, whole_dataset(data)
    first = fitted.before_refit
    if not data.test and fitted.first_predictor and first.fallbacks:  # its fallbacks have trained on these rows
        model = first = replace(first, fallbacks=replace(first.fallbacks, fitted=()))
    if whole is not None and model.costs is not None and model.payoff is not None:
        others = Alternatives.fit(first, whole, settings, is_refitted(fitted, data))
        rivals = replace(rivals, alternatives=replace(others, nothing=rivals.free_columns or others.nothing))
    if is_log(data):
        whole_rows = None if whole is None else _held_out(whole).source
        evaluation, details = assess_on_log(model, rivals, held_out, whole_rows, settings, executor)
    else:
        evaluation, details = assess(model, rivals, held_out, settings, executor)
    evaluation["model_id"], evaluation["notices"] = fitted.model.model_id, [*data.notices, *evaluation["notices"]]
    if not data.test and fitted.first_predictor:
        evaluation["notices"].append(_BEFORE_REFIT)
        evaluation.pop("outages", None)
    if reason := data.facts.get("split_reason"):
        evaluation["split"] = reason
    if data.encoder.task.loss.curved:
        influences = (values for _, values in cell_influence(fitted.pretrained, data, settings, executor))
        details["influential"] = most_influential(data.encoder, zip(scan(data.train), influences, strict=True))
    return evaluation, details


def _held_out(data: Dataset) -> HeldOut:
    counts = RowCounts(train=len(data.train), valid=len(data.valid), test=len(data.test or ()))
    if data.test:
        return HeldOut(data.test, "test", counts, segment_names=data.segment_names)
    return HeldOut(data.valid, "valid", counts, segment_names=data.segment_names)
