"""A whole run: from tables to a published model, metrics and report."""

import logging
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from diwift_dist.config import Settings
from diwift_dist.evaluation.decisions import check_decision, with_threshold
from diwift_dist.executor import Executor
from diwift_dist.networks.runtime import one_thread
from diwift_dist.pipeline.checks import check_run
from diwift_dist.pipeline.dataset import ingested
from diwift_dist.pipeline.evaluate import evaluate
from diwift_dist.pipeline.fit import fit_reference
from diwift_dist.pipeline.tracking import StepRunner, TrackedStages, run_directly
from diwift_dist.pipeline.train import train
from diwift_dist.pipeline.tuning import Sweeper
from diwift_dist.report.page import render_report
from diwift_dist.runs.carry_over import previous_warnings
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.model_format import save_model
from diwift_dist.stages import Artifact
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset

log = logging.getLogger(__name__)

_LIBRARIES = ("diwift-dist", "torch", "numpy", "pandas", "pyarrow", "scikit-learn", "ray", "prefect")


def run_pipeline(
    settings: Settings, out: Location, executor: Executor, *, sweeper: Sweeper | None = None
) -> dict[str, Any]:
    """Check the input, lock `out` and run. Returns what metrics.json holds."""
    check_run(settings, out)
    with RunFolder.open(out) as folder:
        return run_stages(settings, folder, executor, sweeper=sweeper)


@one_thread()  # sums depend on the thread count, and every engine must give the same bits
def run_stages(
    settings: Settings,
    folder: RunFolder,
    executor: Executor,
    *,
    sweeper: Sweeper | None = None,
    run_step: StepRunner = run_directly,
) -> dict[str, Any]:
    """The stages in order, into a folder that the caller holds."""
    stages, warnings = TrackedStages(folder.stages, run_step), previous_warnings(settings)
    for warning in warnings:
        log.warning("%s", warning)
    data = ingested(settings, stages, executor)
    for notice in data.notices:
        log.info("%s", notice)
    check_decision(data.encoder.classes, settings.decision)

    trained = train(data, settings, executor, stages, sweeper=sweeper, step=stages.step)
    tuned = trained.settings
    reference = fit_reference(trained.data, tuned, executor, stages)
    fitted = replace(trained.fitted, model=with_threshold(trained.fitted.model, data.valid, tuned.decision))

    def measure() -> Artifact:
        """The pretrained network is kept too, for `diwift influence`."""
        return Artifact(fitted.pretrained.to_tensors(), evaluate(fitted, reference, data, tuned, executor))

    inputs = {
        "ingest": data.facts["ingest_key"],
        "models": [fitted.key, reference.key],
        "settings": tuned.model_dump(mode="json", exclude={"engine", "stability", "tuning"}),
    }
    evaluation = stages.run("evaluate", inputs, measure)
    metrics = {**evaluation.facts, **trained.facts, **_front(folder.location, data), "seconds": dict(stages.seconds)}
    metrics["warnings"] = [*warnings, *metrics.get("warnings", ())]
    details = metrics.pop("details")
    config = _config(settings, tuned, data, evaluation.key)

    def publish() -> None:
        report = render_report({**metrics, "details": details, "config": config})
        folder.publish(partial(save_model, fitted.model), metrics, report, config)

    stages.step("publish", publish)
    return metrics


def _config(settings: Settings, tuned: Settings, data: Dataset, evaluation_key: str) -> dict[str, Any]:
    return {
        "settings": settings.model_dump(mode="json"),
        **({"tuned_settings": tuned.model_dump(mode="json")} if settings.tuning.trials else {}),
        "inputs": data.facts["fingerprints"],
        "split": {name: data.facts[name] for name in ("seen_until", "test_from") if name in data.facts},
        "stages": {"ingest": data.facts["ingest_key"], "evaluate": evaluation_key},
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
    }


def _front(out: Location, data: Dataset) -> Mapping[str, Any]:
    """The front that `diwift stability` left in this folder, if it was drawn for the same rows."""
    with suppress(FileNotFoundError, ValueError):
        front = (out / "front.json").read_json()
        if isinstance(front, dict) and front.get("data_key") == data.key:
            return {"front": front}
    return {}
