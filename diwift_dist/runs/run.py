"""A whole run: from tables to a published model, metrics and report."""

import logging
import platform
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import NotRequired, cast

from diwift_dist.boosting.booster import require_lightgbm
from diwift_dist.config import Settings
from diwift_dist.costs.payoff import profit_advice
from diwift_dist.evaluation.rivals import draft_rivals, evaluate, fit_challenger, fit_rivals, is_refitted
from diwift_dist.evaluation.schema import Evaluation
from diwift_dist.executor import Executor
from diwift_dist.fit.own_log import log_warnings
from diwift_dist.fit.record import check_saving, ready_to_save
from diwift_dist.fit.train import TrainFacts, train
from diwift_dist.fit.tuning import Sweeper
from diwift_dist.model import Model
from diwift_dist.model.format import save_model
from diwift_dist.network.context import is_large
from diwift_dist.network.runtime import one_thread
from diwift_dist.report.page import render_report
from diwift_dist.runs.carry_over import previous_warnings
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.stages import Artifact
from diwift_dist.runs.tracking import StepRunner, TrackedStages, ingested, run_directly
from diwift_dist.stability.front import StabilityFront
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset

log = logging.getLogger(__name__)

_LIBRARIES = ("diwift-dist", "torch", "numpy", "pandas", "pyarrow", "scikit-learn", "ray", "prefect")


class RunMetrics(Evaluation, TrainFacts):
    """What `metrics.json` holds. The keys of `fit.stage.FitFacts` are there too."""

    seconds: dict[str, float]
    front: NotRequired[StabilityFront]


@one_thread()  # sums depend on the thread count, and every engine must give the same bits
def run_stages(
    settings: Settings,
    folder: RunFolder,
    executor: Executor,
    *,
    sweeper: Sweeper | None = None,
    run_step: StepRunner = run_directly,
) -> RunMetrics:
    """The stages in order, into a folder that the caller holds."""
    require_lightgbm()
    stages, warnings = TrackedStages(folder.stages, run_step), previous_warnings(settings) + profit_advice(settings)
    for warning in warnings:
        log.warning("%s", warning)
    data = ingested(settings, stages, executor)
    for notice in dict.fromkeys((*data.notices, data.facts["split_reason"])):
        log.info("%s", notice)
    check_saving(data, settings)

    trained = train(data, settings, executor, stages, sweeper=sweeper, step=stages.step)
    tuned = trained.settings
    fitted = replace(trained.fitted, model=ready_to_save(trained.fitted, data, tuned, executor))
    if is_large(data.train, len(data.encoder.names)):
        stages.ahead("rivals", partial(draft_rivals, data, trained.data, tuned, executor, stages))
    rivals = fit_rivals(trained.data, tuned, executor, stages)
    if tuned.review.challenger:
        rivals = replace(rivals, challenger=fit_challenger(data, tuned.seed, stages, is_refitted(fitted, data)))

    def measure() -> Artifact:
        """The pretrained network is kept too, for `diwift influence`."""
        evaluation, details = evaluate(fitted, rivals, data, tuned, executor)
        return Artifact(fitted.pretrained.to_tensors(), {"evaluation": evaluation, "details": details})

    inputs = {
        "ingest": data.facts["ingest_key"],
        "fit": fitted.key,
        "models": [model.digest for model in (fitted.model, *vars(rivals).values()) if isinstance(model, Model)],
        "settings": tuned.model_dump(mode="json", exclude={"engine", "stability", "tuning"}),
    }
    kept = stages.run("evaluate", inputs, measure)
    metrics = cast(RunMetrics, {**fitted.facts, **kept.facts["evaluation"], **trained.facts})
    metrics["warnings"], metrics["seconds"] = [*warnings, *log_warnings(metrics.get("log"))], dict(stages.seconds)
    if front := _front(folder.location, data):
        metrics["front"] = front
    config = _config(settings, tuned, data, kept.key)

    def publish() -> None:
        report = render_report(metrics, kept.facts["details"], config)
        folder.publish(partial(save_model, fitted.model, held=True), metrics, report, config)

    stages.step("publish", publish)
    return metrics


def _config(settings: Settings, tuned: Settings, data: Dataset, evaluation_key: str) -> dict[str, object]:
    return {
        "settings": settings.model_dump(mode="json"),
        **({"tuned_settings": tuned.model_dump(mode="json")} if settings.tuning.trials else {}),
        "inputs": data.facts["fingerprints"],
        "split": {name: data.facts[name] for name in ("seen_until", "test_from", "grouped_by") if name in data.facts},
        "stages": {"ingest": data.facts["ingest_key"], "evaluate": evaluation_key},
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
    }


def _front(out: Location, data: Dataset) -> StabilityFront | None:
    """The front that `diwift stability` left in this folder, if it was drawn for the same rows."""
    with suppress(FileNotFoundError, ValueError):
        front = (out / "front.json").read_json()
        if isinstance(front, dict) and front.get("data_key") == data.key:
            return cast(StabilityFront, front)
    return None
