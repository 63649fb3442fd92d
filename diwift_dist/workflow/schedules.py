"""The bodies of the scheduled flows. Call these inside a flow; flows/ holds entry points to copy and edit."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Annotated

from prefect import get_run_logger
from prefect.context import FlowRunContext
from prefect.runtime import deployment, flow_run
from prefect.states import Completed, State
from pydantic import Field

from diwift_dist.config import Settings
from diwift_dist.config.data import without_passwords
from diwift_dist.config.flags import load_settings
from diwift_dist.distributed.factory import open_executor
from diwift_dist.errors import FolderBusyError
from diwift_dist.model.saved import Policy
from diwift_dist.production.batch import ScoredBatch, score_batch
from diwift_dist.production.drift import DriftLimits
from diwift_dist.production.gates import Gates
from diwift_dist.production.retrain import retrain
from diwift_dist.production.verdict import Verdict, this_user
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.queries import queried
from diwift_dist.runs.registry import RUNS
from diwift_dist.storage import Location
from diwift_dist.tasks.metrics import TITLES
from diwift_dist.workflow.artifacts import as_text, figure, post, table
from diwift_dist.workflow.flow import as_task, logs_to_prefect, train_in_tasks

__all__ = ["DriftLimits", "Gates", "Table", "load_settings", "scheduled_retrain", "scheduled_score"]

Table = Annotated[str, Field(json_schema_extra={"not": {"pattern": r"://[^/?]*:[^/?]+@|[?&]\w*password="}})]
"""A flow's parameter for a table. Prefect's server checks the pattern, and so stores no address with a password."""

_WHOSE = {"": "of the new model", "current_": "of the current model", "promoted_": "of the current model when promoted"}
_FIGURES = {
    "rows": "Held-out rows",
    **{f"{whose}{name}": f"{title} {words}" for name, title in TITLES.items() for whose, words in _WHOSE.items()},
    "total_cost": "Errors and fees per row of the new model",
    "current_total_cost": "Errors and fees per row of the current model",
    "decision_change": "Change in the decision rate",
    "stability": "Per-row stability",
    "share_of_rows_changed": "Share of rows whose columns changed",
    "columns_came": "Columns that came",
    "columns_went": "Columns that went",
}


def scheduled_retrain(settings: Settings, home: str, gates: Gates) -> State:
    """Ends as Promoted, Held, Rejected or Skipped. All are completed states: only a fault fails the run."""
    by = f"flow run {flow_run.name}{f' of {deployment.name}' if deployment.name else ''} ({this_user()})"
    try:
        with logs_to_prefect(), _queried(settings, Location.of(home) / RUNS) as read:
            verdict = retrain(read, Location.of(home), gates, _train, by)
    except FolderBusyError as error:
        return Completed(name="Skipped", message=str(error))
    if verdict.outcome == "unchanged":
        return Completed(name="Skipped", message=verdict.reasons[0])
    _post_verdict(verdict)
    return Completed(name=verdict.outcome.title(), message=f"{verdict.run}: {' '.join(verdict.reasons)}")


def scheduled_score(
    settings: Settings,
    home: str,
    keep: Sequence[str],
    limits: DriftLimits,
    *,
    interval: float | None = None,
    reasons: bool = True,
    on_suspect_input: Policy | None = None,
    fees: bool = False,
    unavailable: Sequence[str] = (),
) -> State:
    """Scores `settings.data.tables` with the current model. Ends as Scored, Drifted or Skipped."""
    try:
        with logs_to_prefect(), _queried(settings, None) as read:
            batch = as_task(
                "score",
                lambda: score_batch(
                    read,
                    Location.of(home),
                    keep,
                    limits,
                    open_executor,
                    interval,
                    reasons,
                    on_suspect_input,
                    fees,
                    unavailable,
                ),
            )
    except FolderBusyError as error:
        return Completed(name="Skipped", message=str(error))
    if batch.unchanged:
        return Completed(name="Skipped", message=f"This table and model were already scored, into {batch.predictions}")
    if unavailable:
        without = f"without {', '.join(unavailable)}; drift is not judged during an outage"
        return Completed(name="Scored", message=f"{batch.rows:,} rows into {batch.predictions}, {without}")
    _post_drift(batch)
    message = f"{batch.rows:,} rows into {batch.predictions}; {len(batch.drifted)} columns drifted"
    message += f", and so did the {', '.join(batch.drifted_answers)}" if batch.drifted_answers else ""
    return Completed(name="Drifted" if batch.drifted or batch.drifted_answers else "Scored", message=message)


def _queried(settings: Settings, out: Location | None) -> AbstractContextManager[Settings]:
    """A retry of this flow run reads the same rows, and the next run new ones."""
    context = FlowRunContext.get()
    if context and (run := context.flow_run) and (public := without_passwords(run.parameters)) != run.parameters:
        context.client.update_flow_run(run.id, parameters=public)
        get_run_logger().warning("A password was removed from this run's parameters. Give it as PGPASSWORD instead.")
    return queried(settings, out, str(flow_run.id))


def _train(settings: Settings, folder: RunFolder) -> None:
    with open_executor(settings, folder.location) as executor:
        train_in_tasks(settings, folder, executor)


def _post_verdict(verdict: Verdict) -> None:
    figures = {
        name: ", ".join(value) or None if isinstance(value, list) else value for name, value in verdict.figures.items()
    }
    rows = [(title, figure(name, figures[name])) for name, title in _FIGURES.items() if name in figures]
    notes = [*verdict.reasons, *(f"Warning: {warning}" for warning in verdict.warnings)]
    reasons = "\n".join(f"- {as_text(note)}" for note in notes)
    post("diwift-verdict", as_text(f"{verdict.run} was {verdict.outcome}."), reasons, table(("Figure", "Value"), rows))


def _post_drift(batch: ScoredBatch) -> None:
    header = ("Column", "Drift", "PSI", "Missing before", "Missing now", "Read before", "Read now")
    rows = [
        (
            found.column,
            " and ".join(["input"] * found.input_drift + ["read"] * found.read_drift) or None,
            *(found.psi, found.missing_before, found.missing_now, found.read_before, found.read_now),
        )
        for found in batch.columns
    ]
    answers = [
        (
            f"{one.name} for {one.of}" if one.of else one.name,
            "yes" if one.drifted else None,
            one.psi,
            one.before,
            one.now,
        )
        for one in batch.answers
    ]
    tables = table(header, rows), table(("Answer", "Drift", "PSI", "Before", "Now"), answers)
    post("diwift-drift", as_text(f"{batch.rows:,} rows scored by {batch.run}."), *tables[: 1 + bool(answers)])
