"""Loading what a candidate has to match, from a registry of this release or of the first."""

import logging
from contextlib import suppress

from pydantic import ValidationError

from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.estimates import Z_95
from diwift_dist.evaluation.metrics import primary_metric
from diwift_dist.model import Model
from diwift_dist.model.format import load_model
from diwift_dist.production.baseline import Baseline, Score, Standard
from diwift_dist.production.drift import Profile
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.promotion import Incumbent, Promoted
from diwift_dist.production.table_sample import TableSample
from diwift_dist.runs.folder import METRICS, STAGES, read_config
from diwift_dist.runs.registry import BASELINE, RegistryState
from diwift_dist.runs.stages import FolderStages
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.ingest.from_files import open_dataset

log = logging.getLogger(__name__)


def load_incumbent(registry: ModelRegistry, state: RegistryState) -> Incumbent | None:
    if state.run is None:
        return None
    current = _load(registry.run(state.run))
    standard = current.baseline.own if state.run in state.accepted else current.baseline.inherited
    best = None
    if standard.run != state.run:
        with suppress(DiwiftError):  # old runs may be deleted; the standard still has the score
            best = _load(registry.run(standard.run))
    return Incumbent(current, standard, best)


def table_of(run: Location) -> Dataset:
    """The encoded table in a run's stages."""
    return open_dataset(FolderStages(run / STAGES).place("ingest", read_config(run)["stages"]["ingest"]))


def _load(run: Location) -> Promoted:
    model = load_model(run)
    if (run / BASELINE).exists():
        try:
            return Promoted(run.name, model, Baseline.model_validate_json((run / BASELINE).read_bytes()))
        except ValidationError:
            log.warning("%s is damaged, so it is rebuilt from what the run kept", run / BASELINE)
    score = _recorded_score(run, model)
    try:
        table = TableSample.of(table_of(run), "test_from" in read_config(run)["split"], seed=0)
    except DiwiftError:  # only the current and the newest run keep their table
        standard = Standard(run=run.name, score=score)
        return Promoted(run.name, model, Baseline(own=standard, inherited=standard), Profile.read(run))
    baseline = Baseline.of(run.name, model, score, table, None)
    baseline.write(run)
    return Promoted(run.name, model, baseline)


def _recorded_score(run: Location, model: Model) -> Score:
    metric = primary_metric(model.encoder.task)
    try:
        metrics = (run / METRICS).read_json()
        value = metrics["test"][metric]
        low, high = metrics["intervals"][metric] or (value, value)
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{run} has no {BASELINE} and its {METRICS} is damaged, so the gates cannot know what it scored; "
            "roll back to another run"
        ) from None
    # A model with no score can only have been promoted by hand, and any score matches it.
    return Score(value=0.0, error=1.0) if value is None else Score(value=value, error=(high - low) / (2 * Z_95))
