"""The bodies of the scheduled flows. Call these inside a flow; flows/ holds entry points to copy and edit."""

from collections.abc import Sequence
from typing import Any

from prefect.states import Completed, State

from diwift_dist.config import Settings
from diwift_dist.distributed.factory import open_executor
from diwift_dist.errors import FolderBusyError
from diwift_dist.production.drift import DriftLimits
from diwift_dist.production.gates import Gates
from diwift_dist.production.retrain import Verdict, retrain
from diwift_dist.production.scoring import Batch, score_batch
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.settings_file import load_settings
from diwift_dist.storage import Location
from diwift_dist.workflow.artifacts import as_text, post, table
from diwift_dist.workflow.flow import as_task, logs_to_prefect, train_in_tasks

__all__ = ["DriftLimits", "Gates", "load_settings", "scheduled_retrain", "scheduled_score"]

_FIGURES = {
    "rows": "Held-out rows",
    "auc": "AUC of the new model",
    "current_auc": "AUC of the current model",
    "stability": "Per-row stability",
    "share_of_rows_changed": "Share of rows whose columns changed",
}


def scheduled_retrain(settings: Settings, home: str, gates: Gates) -> State:
    """Ends as Promoted, Rejected or Skipped. All three are completed states: only a fault fails the run."""
    try:
        with logs_to_prefect():
            verdict = retrain(settings, Location.of(home), gates, _train)
    except FolderBusyError as error:
        return Completed(name="Skipped", message=str(error))
    if verdict.outcome == "unchanged":
        return Completed(name="Skipped", message=verdict.reasons[0])
    _post_verdict(verdict)
    return Completed(name=verdict.outcome.title(), message=f"{verdict.run}: {' '.join(verdict.reasons)}")


def scheduled_score(settings: Settings, home: str, keep: Sequence[str], limits: DriftLimits) -> State:
    """Scores `settings.data.tables` with the current model. Ends as Scored, Drifted or Skipped."""
    try:
        with logs_to_prefect():
            batch = as_task("score", lambda: score_batch(settings, Location.of(home), keep, limits, open_executor))
    except FolderBusyError as error:
        return Completed(name="Skipped", message=str(error))
    if batch.unchanged:
        return Completed(name="Skipped", message=f"This table and model were already scored, into {batch.predictions}")
    _post_drift(batch)
    message = f"{batch.rows:,} rows into {batch.predictions}; {len(batch.drifted)} columns drifted"
    return Completed(name="Drifted" if batch.drifted else "Scored", message=message)


def _train(settings: Settings, folder: RunFolder) -> None:
    with open_executor(settings, folder.location) as executor:
        train_in_tasks(settings, folder, executor)


def _post_verdict(verdict: Verdict) -> None:
    figures = verdict.figures
    rows: list[tuple[str, Any]] = [(title, figures[name]) for name, title in _FIGURES.items() if name in figures]
    rows += [(f"Columns that {way}", ", ".join(figures.get(f"columns_{way}", ())) or None) for way in ("came", "went")]
    reasons = "\n".join(f"- {as_text(reason)}" for reason in verdict.reasons)
    post("diwift-verdict", as_text(f"{verdict.run} was {verdict.outcome}."), reasons, table(("Figure", "Value"), rows))


def _post_drift(batch: Batch) -> None:
    header = ("Column", "Drift", "PSI", "Missing before", "Missing now", "Read before", "Read now")
    rows = [
        (
            record["column"],
            " and ".join(kind for kind in ("input", "read") if record[f"{kind}_drift"]) or None,
            *(record[name] for name in ("psi", "missing_before", "missing_now", "read_before", "read_now")),
        )
        for record in batch.columns
    ]
    post("diwift-drift", as_text(f"{batch.rows:,} rows scored by {batch.run}."), table(header, rows))
