"""One scheduled batch: predictions by a home's current model, and how far the batch has drifted."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from diwift_dist.config import Settings
from diwift_dist.executor import Executor
from diwift_dist.model.saved import Policy
from diwift_dist.predict.scorer import Scorer
from diwift_dist.predict.table import Scoring
from diwift_dist.production.drift import AnswerDrift, ColumnDrift, DriftLimits, Profile, answer_drift, drift
from diwift_dist.production.model_registry import dated_folders, next_name
from diwift_dist.runs.lock import hold
from diwift_dist.runs.outputs import check_folder_spares_inputs, input_files
from diwift_dist.runs.registry import SCORES, current_run
from diwift_dist.runs.stages import stage_key
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.ingest.fingerprint import fingerprint_table
from diwift_dist.tables.io.sql import Sources

log = logging.getLogger(__name__)

PREDICTIONS, DRIFT = "predictions.parquet", "drift.json"

Engine = Callable[[Settings, Location], AbstractContextManager[Executor]]


class DriftReport(BaseModel):
    """A batch's drift.json."""

    format_version: int = 1
    run: str
    table: str
    rows: int
    columns: list[ColumnDrift]
    answers: list[AnswerDrift] = []


@dataclass(frozen=True)
class ScoredBatch:
    """unchanged: this model had scored this table already, and the rest is from then."""

    run: str
    predictions: Location
    rows: int
    columns: list[ColumnDrift]
    unchanged: bool
    answers: list[AnswerDrift]

    @property
    def drifted(self) -> list[str]:
        return [found.column for found in self.columns if found.drifted]

    @property
    def drifted_answers(self) -> list[str]:
        return [found.name for found in self.answers if found.drifted]


def score_batch(
    settings: Settings,
    home: Location,
    keep: Sequence[str],
    limits: DriftLimits,
    engine: Engine,
    interval: float | None = None,
    reasons: bool = True,
    on_suspect_input: Policy | None = None,
    fees: bool = False,
    unavailable: Sequence[str] = (),
) -> ScoredBatch:
    """Score the settings' one table, unless this model already has. Raises FolderBusyError if another run is at it.

    Of the review settings, the policies apply where they differ from their defaults; else the model's own do.
    With anything `unavailable`, rows leave the routes of the profile, so drift is not judged.
    """
    (table,), run, review = settings.data.tables, current_run(home), settings.review
    (source,) = Sources.of(settings.data).tables
    if on_suspect_input is None and review.on_suspect_input != "flag":
        on_suspect_input = review.on_suspect_input
    asked = {"run": run.name, "data": settings.data, "keep": list(keep), "limits": limits}
    asked |= {"interval": interval, "reasons": reasons, "on_suspect_input": on_suspect_input}
    asked |= {"allow_changed": list(review.allow_changed)} if review.allow_changed else {}
    asked |= {"fees": True} if fees else {}
    asked |= {"unavailable": list(unavailable)} if unavailable else {}
    key = stage_key("score", asked | {"input": fingerprint_table(source)})[:12]
    # The lock is for this table alone, so that schedules for other tables do not turn each other away.
    turn = home / SCORES / ".locks" / stage_key("score", {"table": table, "query": settings.data.query})
    check_folder_spares_inputs(home, (), input_files(settings))
    with storage_errors(f"score into {home}"), hold(turn):
        begun = [folder for folder in dated_folders(home / SCORES) if folder.name.endswith(key)]
        folder = begun[-1] if begun else home / SCORES / next_name(home / SCORES, key)
        report = _finished_report(folder)
        unchanged = report is not None
        if report is None:
            allowed = review.allow_changed or None
            scorer = Scorer.load(run, settings.data, on_suspect_input=on_suspect_input, allow_changed=allowed)
            profile = Profile.read(run, scorer.model)
            scoring = Scoring(
                scorer.without(unavailable),
                source,
                folder / PREDICTIONS,
                keep=keep,
                reasons=reasons,
                interval=interval,
                fees=fees,
                edges=profile.edges,
                score_edges=profile.score_edges,
                remedy="the parameter allow_changed: [{!r}]",
            )
            with engine(settings, folder) as executor:
                summary = scoring.run(executor)
            columns = [] if unavailable else drift(profile, summary, limits)
            answers = [] if unavailable else answer_drift(profile, scorer.model, summary, limits)
            report = DriftReport(run=run.name, table=table, rows=summary.rows, columns=columns, answers=answers)
            (folder / DRIFT).write_json(report.model_dump(mode="json"))  # last: it marks the batch as done
    batch = ScoredBatch(run.name, folder / PREDICTIONS, report.rows, report.columns, unchanged, report.answers)
    if batch.drifted and not unchanged:
        log.warning("These columns have drifted: %s", ", ".join(batch.drifted))
    if batch.drifted_answers and not unchanged:
        log.warning("The model's answers have drifted in: %s", ", ".join(batch.drifted_answers))
    return batch


def _finished_report(folder: Location) -> DriftReport | None:
    with suppress(FileNotFoundError, ValidationError):
        if (folder / PREDICTIONS).exists():
            return DriftReport.model_validate_json((folder / DRIFT).read_bytes())
    return None
