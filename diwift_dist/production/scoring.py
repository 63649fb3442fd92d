"""One scheduled batch: predictions by a home's current model, and how far the batch has drifted."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from diwift_dist.config import Settings
from diwift_dist.executor import Executor
from diwift_dist.pipeline.scoring import Scoring
from diwift_dist.production.drift import PROFILE, DriftLimits, Profile, drift
from diwift_dist.production.home import dated_folders, dated_name
from diwift_dist.runs.lock import hold
from diwift_dist.runs.model_format import load_model
from diwift_dist.runs.registry import current_run
from diwift_dist.stages import stage_key
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.ingest.fingerprint import fingerprint_table

log = logging.getLogger(__name__)

SCORES, PREDICTIONS, DRIFT = "scores", "predictions.parquet", "drift.json"

Engine = Callable[[Settings, Location], AbstractContextManager[Executor]]


@dataclass(frozen=True)
class Batch:
    run: str
    predictions: Location
    rows: int
    columns: list[dict[str, Any]]
    unchanged: bool

    @property
    def drifted(self) -> list[str]:
        return [record["column"] for record in self.columns if record["input_drift"] or record["read_drift"]]


def score_batch(settings: Settings, home: Location, keep: Sequence[str], limits: DriftLimits, engine: Engine) -> Batch:
    """Score the settings' one table, unless this model already has. Raises FolderBusyError if another run is at it."""
    (table,), run = settings.data.tables, current_run(home)
    asked = {"run": run.name, "data": settings.data, "keep": list(keep), "limits": limits}
    key = stage_key("score", asked | {"input": fingerprint_table(table)})[:12]
    # The lock is for this table alone, so that schedules for other tables do not turn each other away.
    turn = home / SCORES / ".locks" / stage_key("score", {"table": table})
    with storage_errors(f"score into {home}"), hold(turn):
        begun = [folder for folder in dated_folders(home / SCORES) if folder.name.endswith(key)]
        folder = begun[-1] if begun else home / SCORES / dated_name(key)
        unchanged = (folder / DRIFT).exists() and (folder / PREDICTIONS).exists()
        if not unchanged:
            baseline = Profile.from_json((run / PROFILE).read_json())
            scoring = Scoring(
                load_model(run), table, folder / PREDICTIONS, keep=keep, data=settings.data, edges=baseline.edges
            )
            with engine(settings, folder) as executor:
                summary = scoring.run(executor)
            facts = {"run": run.name, "table": table, "rows": summary.rows, "columns": drift(baseline, summary, limits)}
            (folder / DRIFT).write_json({"format_version": 1, **facts})  # last: it marks the batch as done
        saved = (folder / DRIFT).read_json()
    batch = Batch(run.name, folder / PREDICTIONS, saved["rows"], saved["columns"], unchanged)
    if batch.drifted and not unchanged:
        log.warning("These columns have drifted: %s", ", ".join(batch.drifted))
    return batch
