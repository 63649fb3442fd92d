"""What the gates look at: a retrained model on its test rows, and the promoted models that it has to match."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from pydantic import ValidationError

from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.estimates import Z_95, Estimate, mean
from diwift_dist.evaluation.metrics import model_estimates
from diwift_dist.model import Model
from diwift_dist.model.format import load_model
from diwift_dist.production.baseline import Baseline, Score, Standard
from diwift_dist.production.drift import Profile, changed_columns
from diwift_dist.production.feed_faults import Fault, find_fault
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.table_sample import Feed, TableSample, with_shuffled
from diwift_dist.production.verdict import Figures
from diwift_dist.runs.folder import METRICS, STAGES, read_config
from diwift_dist.runs.registry import BASELINE, RegistryState
from diwift_dist.runs.stages import FolderStages
from diwift_dist.stability.previous import compare_models
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.ingest.from_files import open_dataset
from diwift_dist.tables.ingest.shortlist import NOT_SHORTLISTED
from diwift_dist.tables.ingest.splits import DROPPED
from diwift_dist.tables.rows import MemorySource, Rows, sample
from diwift_dist.tasks.metrics import TITLES, Estimates, values_of

log = logging.getLogger(__name__)

_JUDGED_CELLS = 20_000_000  # keeps judging from growing with the table
_PERIODS = 8  # under a split by time, the test rows' score is also compared between this many periods
_MATERIAL_IMPORTANCE = 0.02  # a column with less than this share of the model's is not tested for being out of step
_BROKEN_PSI = 1.0  # for a model with no baseline but its drift profile


@dataclass(frozen=True)
class Promoted:
    """A model that is or was current, with its records. `profile` stands in where the baseline has no feeds."""

    run: str
    model: Model
    baseline: Baseline
    profile: Profile | None = None


@dataclass(frozen=True)
class Incumbent:
    """What a candidate has to match. `best` is the standard's run, unless that is the current one or is lost."""

    current: Promoted
    standard: Standard
    best: Promoted | None = None


@dataclass(frozen=True)
class Candidate:
    """A new model, with a sample of its table and its test `rows`. A registry's first model has no incumbent."""

    run: str
    model: Model
    table: TableSample
    rows: Rows
    by_time: bool
    incumbent: Incumbent | None
    standard_errors: float  # what counts as beyond chance in a column's change
    _rival_estimates: dict[str, Estimates] = field(default_factory=dict)

    @classmethod
    def of(
        cls, run: str, model: Model, data: Dataset, incumbent: Incumbent | None, by_time: bool, standard_errors: float
    ) -> "Candidate":
        assert data.test is not None  # splits by id and by time always have one
        model = replace(model, encoder=data.encoder)  # a saved model forgets how its unread columns are coded
        rows = sample(data.test, _JUDGED_CELLS // len(data.encoder.names), seed=0)
        return cls(run, model, TableSample.of(data, by_time, seed=0), rows, by_time, incumbent, standard_errors)

    @property
    def metric(self) -> str:
        return self.table.encoder.task.primary_metric

    @property
    def title(self) -> str:
        return TITLES[self.metric]

    @property
    def seeks_profit(self) -> bool:
        """Then it may rightly give up accuracy to save fees, or pay more to save errors."""
        return self.model.objective == "profit"

    @cached_property
    def estimates(self) -> Estimates:
        return model_estimates(self.model, self.rows)

    @cached_property
    def score(self) -> Score:
        """Under a split by time the next test rows are another period's, so the error covers how periods differ."""
        estimate = self.estimate(self.metric)
        errors = estimate.errors[np.argsort(self.rows.ids)]
        between = np.linalg.norm([part.sum() for part in np.array_split(errors, _PERIODS)]) if self.by_time else 0.0
        return Score(value=estimate.value, error=max(estimate.standard_error, float(between)))

    @cached_property
    def baseline(self) -> Baseline:
        before = self.incumbent.standard if self.incumbent else None
        return Baseline.of(self.run, self.model, self.score, self.table, before)

    @property
    def current(self) -> Promoted | None:
        """The current model, if there is one that this one can be compared with."""
        return self.incumbent.current if self.incumbent and self._comparable(self.incumbent.current) else None

    @property
    def rivals(self) -> dict[str, Promoted]:
        """The models to compare with on the same rows, by what a sentence calls them."""
        if not (self.incumbent and self.current):
            return {}
        rivals, best = {"the current model": self.current}, self.incumbent.best
        if best and self._comparable(best):
            rivals[f"the best earlier model ({best.run})"] = best
        return rivals

    @cached_property
    def figures(self) -> Figures:
        current = self.current
        names = ["auc"] if self.metric == "auc" else [self.metric, "rmse", "mae"]
        names += ["cost_per_row"] * (self.model.costs is not None)
        names += ["total_cost"] * self.seeks_profit
        found: dict = {"rows": len(self.rows)} | {name: values_of(self.estimates)[name] for name in names}
        if current is not None:
            found |= {f"current_{name}": values_of(self._estimates_of(current))[name] for name in names}
            found[f"promoted_{self.metric}"] = current.baseline.own.score.value
            source = MemorySource(self.rows, int(self.rows.strata.max()) + 1)
            changes = compare_models(current.model, self.model, source, seed=0)
            found |= {
                "stability": changes["per_row"],
                "share_of_rows_changed": changes["rows_changed"] / changes["rows"],
            }
            found |= {name: changes[name] for name in ("columns_came", "columns_went")}
        return Figures(**found)

    @cached_property
    def feed_faults(self) -> dict[str, str]:
        """A sentence for each column that is not as it was when the current model was promoted."""
        if (incumbent := self.incumbent) is None:
            return {}
        current, encoder = incumbent.current, self.table.encoder
        kinds = {column.name: column.kind for column in encoder.columns}
        found = {}
        for column in current.model.encoder.columns:
            if column.name not in kinds:
                why = encoder.set_aside.get(column.name, "the table no longer has it")
                if why not in (DROPPED, NOT_SHORTLISTED):
                    found[column.name] = f"{column.name!r} can no longer be read: {why}."
            elif kinds[column.name] != column.kind:
                found[column.name] = f"{column.name!r} was read as a {column.kind}, and now as a {kinds[column.name]}."
        if current.profile:
            cells = encoder.translate(self.table.rows.cells, current.model.encoder)
            for name, psi in changed_columns(current.profile, current.model, cells, _BROKEN_PSI).items():
                found.setdefault(
                    name, f"{name!r} has changed beyond drift: its population stability index is {psi:.1f}."
                )

        faults: dict[str, Fault] = {}
        for name, feed in self._tested_feeds(current).items():
            quirks, before = incumbent.standard.quirks.get(name), current.baseline.feeds[name]
            if name not in found and (fault := find_fault(feed, before, quirks, self.standard_errors)):
                faults[name] = fault
        # One broken column also spoils the use of those that are read beside it.
        broken = {*found, *(name for name, fault in faults.items() if fault.symptom != "out of step")}
        if broken & {*current.model.needed_columns, self.table.target_name}:
            faults = {name: fault for name, fault in faults.items() if name in broken}
        found |= {name: fault.describe(name) for name, fault in faults.items()}
        if sum(fault.symptom == "out of step" for fault in faults.values()) > 1:
            found[self.table.target_name] = f"It may be {self.table.target_name!r} itself that is out of step."
        return found

    def estimate(self, name: str, rival: Promoted | None = None) -> Estimate:
        """One metric on the test rows: this model's, or a rival's."""
        estimate = (self._estimates_of(rival) if rival else self.estimates)[name]
        assert estimate is not None  # `judge` stops where the rows define no score
        return estimate

    def gain_over(self, rival: Promoted) -> Estimate:
        return self.estimate(self.metric) - self.estimate(self.metric, rival)

    def score_without(self, column: str) -> float:
        """The score when this column's cells are shuffled among the test rows."""
        cells = with_shuffled(self.rows.cells, self.model.encoder.names.index(column), seed=0)
        return values_of(model_estimates(self.model, replace(self.rows, cells=cells)))[self.metric] or 0.0

    def feeds_for(self, promoted: Promoted) -> dict[str, Feed]:
        """Today's columns, with their importance to that model if it has the same classes."""
        return self.table.feeds(promoted.model if self._comparable(promoted) else None, seed=0)

    def _tested_feeds(self, promoted: Promoted) -> dict[str, Feed]:
        """The feeds that its baseline knows, with the importance of those that mattered to it."""
        before = promoted.baseline.feeds
        total = sum(max(summary.importance or 0, 0) for summary in before.values())
        feeds = self.feeds_for(promoted)
        return {
            name: feed
            if (before[name].importance or 0) > _MATERIAL_IMPORTANCE * total
            else replace(feed, importance=None, partners={})
            for name, feed in feeds.items()
            if name in before
        }

    def _comparable(self, rival: Promoted) -> bool:
        return predicted_by(rival.model) == predicted_by(self.model)

    def _estimates_of(self, rival: Promoted) -> Estimates:
        """On the candidate's test rows, and at the candidate's costs."""
        if rival.run not in self._rival_estimates:
            cells = self.table.encoder.translate(self.rows.cells, rival.model.encoder)
            estimates = model_estimates(rival.model, replace(self.rows, cells=cells))
            masks = pd.DataFrame(
                rival.model.calls.paid(cells, rival.model.masks(cells)), columns=rival.model.encoder.names
            )
            paid = self.model.cost_model.cost(masks.reindex(columns=self.model.encoder.names, fill_value=False).values)
            if self.seeks_profit and (payoff := self.model.payoff):
                decisions = rival.model.decide(rival.model.predict_with_mask(cells)[0], cells)
                errors = payoff.error_costs(self.rows.cells, self.rows.labels, decisions)
                estimates["total_cost"] = mean(errors + paid, self.rows.weights)
            self._rival_estimates[rival.run] = estimates | {"cost_per_row": mean(paid, self.rows.weights)}
        return self._rival_estimates[rival.run]


def predicted_by(model: Model) -> tuple[list, str]:
    """Its classes, and its loss with any exposure. Two models' scores can be compared only where both are the same."""
    encoder = model.encoder
    per = "" if encoder.exposure is None else f" per {encoder.names[encoder.exposure]!r}"
    return encoder.classes.tolist(), encoder.loss.title + per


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
    metric = model.encoder.task.primary_metric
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
