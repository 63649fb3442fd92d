"""What the gates look at: a retrained model on its test rows, and the promoted models that it has to match."""

import logging
from collections.abc import Iterator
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
from diwift_dist.predict.outages import outage_of
from diwift_dist.production.baseline import Baseline, Score, Standard
from diwift_dist.production.drift import Profile, changed_columns
from diwift_dist.production.feed_faults import Fault, find_fault
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.table_sample import Feed, TableSample, lacking_for, table_of, with_shuffled
from diwift_dist.production.verdict import Figures
from diwift_dist.runs.folder import METRICS, read_config
from diwift_dist.runs.registry import BASELINE, RegistryState
from diwift_dist.stability.previous import compare_models
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.ingest.shortlist import NOT_SHORTLISTED
from diwift_dist.tables.ingest.splits import DROPPED
from diwift_dist.tables.rows import MemorySource, Rows, sample
from diwift_dist.tables.scorable import FEW_LACKING, FEWEST_ROWS, is_log, lacks, stands_for_all, without_rows
from diwift_dist.tasks.metrics import TITLES, Estimates, values_of

log = logging.getLogger(__name__)

_JUDGED_CELLS = 20_000_000  # keeps judging from growing with the table
_PERIODS = 8  # under a split by time, the test rows' score is also compared between this many periods
_MATERIAL_IMPORTANCE = 0.02  # a column with less than this share of the model's is not tested for being out of step
_CHOSEN_SHARE = 0.5  # of a decision's old rate, under which the rows may have been chosen by that decision
_BROKEN_PSI = 1.0  # for a model with no baseline but its drift profile


@dataclass(frozen=True)
class Promoted:
    """A model that is or was current, with its records. `profile` stands in where the baseline has no feeds.

    table: a sample of the one that it was judged on, if its run has kept that.
    """

    run: str
    model: Model
    baseline: Baseline
    profile: Profile | None = None
    table: TableSample | None = None


@dataclass(frozen=True)
class Incumbent:
    """What a candidate has to match. `best` is the standard's run, unless that is the current one or is lost."""

    current: Promoted
    standard: Standard
    best: Promoted | None = None


@dataclass(frozen=True)
class Rates:
    """The share of some rows that get one decision: `now`, against `before` or under the current model."""

    label: str
    now: Estimate
    before: Estimate
    rows: str


@dataclass(frozen=True)
class Candidate:
    """A new model, with a sample of its table and its test `rows`. A registry's first model has no incumbent.

    Of a log, `rows` are those that it and its rivals can all score, weighted to stand for `all_rows`.
    unjudged: the share of those for which nothing can stand, if that is not small.
    """

    run: str
    model: Model
    table: TableSample
    rows: Rows
    by_time: bool
    incumbent: Incumbent | None
    standard_errors: float  # what counts as beyond chance in a column's change
    all_rows: Rows
    unjudged: float
    _rival_estimates: dict[str, Estimates] = field(default_factory=dict)

    @classmethod
    def of(
        cls, run: str, model: Model, data: Dataset, incumbent: Incumbent | None, by_time: bool, standard_errors: float
    ) -> "Candidate":
        assert data.test is not None  # splits by id and by time always have one
        model = replace(model, encoder=data.encoder)  # a saved model forgets how its unread columns are coded
        rows = sample(data.test, _JUDGED_CELLS // len(data.encoder.names), seed=0)
        kept, unjudged = rows, 0.0
        if is_log(data):
            lacking = lacks(rows.cells, model.masks(rows.cells))
            if incumbent:
                lacking |= lacking_for(incumbent.current.model, data.encoder, rows.cells)
            if incumbent and incumbent.best:  # it may have read other cells, and must not cost the comparison its rows
                theirs = lacking_for(incumbent.best.model, data.encoder, rows.cells)
                if (theirs & ~lacking).mean() > FEW_LACKING:
                    incumbent = replace(incumbent, best=None)
                else:
                    lacking |= theirs
            kept, share = without_rows(rows, lacking), float(lacking.mean())
            unjudged = 0.0 if stands_for_all(kept, share) else share
            kept = kept if len(kept) >= FEWEST_ROWS else rows
        table = TableSample.of(data, by_time, seed=0)
        return cls(run, model, table, kept, by_time, incumbent, standard_errors, rows, unjudged)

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

    def during_outages(self) -> Iterator[tuple[str, "Candidate"]]:
        """For each vendor that it calls: it and the current model without that one, if enough rows can judge both."""
        if not (self.incumbent and self.current):
            return
        for group, down in self.model.outages.items():
            vendor, model, theirs = (
                self.model.cost_model.group_names[group],
                self.model.without([down]),
                self.current.model,
            )
            try:
                theirs = theirs.without(outage_of(theirs, vendor))
            except InputError:  # it has no such vendor, or was saved before models could do without one
                continue
            cells = self.all_rows.cells
            lacking = lacks(cells, model.masks(cells)) | lacking_for(theirs, self.table.encoder, cells)
            rows = without_rows(self.all_rows, lacking)
            if len(rows) >= FEWEST_ROWS and stands_for_all(rows, float(lacking.mean())):
                incumbent = Incumbent(replace(self.current, model=theirs), self.incumbent.standard)
                during = replace(self, model=model, rows=rows, incumbent=incumbent, _rival_estimates={})
                if during.estimates[self.metric] is not None:
                    yield vendor, during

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
            source = MemorySource(self.all_rows, int(self.all_rows.strata.max()) + 1)
            changes = compare_models(current.model, self.model, source, seed=0)
            found |= {
                "stability": changes["per_row"],
                "share_of_rows_changed": changes["rows_changed"] / changes["rows"],
            }
            found |= {name: changes[name] for name in ("columns_came", "columns_went")}
        if rates := self.decision_rates:
            found["decision_change"] = abs(rates.now.value - rates.before.value)
        return Figures(**found)

    @cached_property
    def decision_rates(self) -> Rates | None:
        """This model's and the current one's, on the same rows, for the class in which they differ most.

        They are today's held-out rows, unless the current model chose those, when they show no row that it turned down.
        """
        if not (self.current and len(self.model.encoder.classes)):
            return None
        chosen = self.vanished_decision(held_out=True, kept=_CHOSEN_SHARE)
        for table, where in ((chosen and self.current.table, "its own"), (self.table, "the same")):
            if table and (shares := table.decision_shares([self.model, self.current.model], held_out=True)):
                rates = [
                    Rates(label, new, current, f"{where} held-out rows")
                    for label, new, current in zip(self._labels, *shares, strict=True)
                ]
                if len(rates) == 2:
                    return min(rates, key=lambda each: each.before.value)
                return max(rates, key=lambda each: abs(each.now.value - each.before.value))
        return None

    def vanished_decision(self, held_out: bool, kept: float) -> Rates | None:
        """A decision that the current model makes on these rows under `kept` times as often as when it was promoted."""
        if not (self.current and len(then := self.current.baseline.decisions) == 2):
            return None
        shares = self.table.decision_shares([self.current.model], held_out)
        for label, now, before in zip(self._labels, shares[0], then, strict=True) if shares else ():
            if now.value < kept * before.value and before.less(Score.of(now)).exceeds(0, self.standard_errors):
                rows = "held-out rows" if held_out else "training rows"
                return Rates(label, now, Estimate(before.value, np.array([before.error])), rows)
        return None

    @property
    def _labels(self) -> list[str]:
        return [str(label) for label in self.model.encoder.classes.tolist()]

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
            elif kinds[column.name] != column.kind and not self._in_doubt(column, current):
                found[column.name] = f"{column.name!r} was read as a {column.kind}, and now as a {kinds[column.name]}."
        if current.profile:
            cells = encoder.translate(self.table.rows.cells, current.model.encoder)
            for name, psi in changed_columns(current.profile, current.model, cells, _BROKEN_PSI).items():
                found.setdefault(
                    name, f"{name!r} has changed beyond drift: its population stability index is {psi:.1f}."
                )

        faults: dict[str, Fault] = {}
        tested = {name: (feed, current.baseline.feeds[name]) for name, feed in self._tested_feeds(current).items()}
        for name, (feed, _) in self.table.read_feeds(current.model).items():
            if name in current.baseline.read_feeds:
                tested.setdefault(name, (feed, current.baseline.read_feeds[name]))
        for name, (feed, before) in tested.items():
            quirks = incumbent.standard.quirks.get(name)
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

    def _in_doubt(self, column: Column, current: Promoted) -> bool:
        """Whether either table, being a log, may have had too few of an unread column's cells to tell its kind."""
        baseline = current.baseline
        had_gaps = baseline.format_version > 1 and bool(baseline.feeds) and column.name not in baseline.feeds
        return column.name not in current.model.needed_columns and (had_gaps or column.name in self.table.gaps)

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


def _load(run: Location) -> Promoted:
    model, table = load_model(run), None
    with suppress(DiwiftError):  # only the current and the newest run keep their table
        table = TableSample.of(table_of(run), "test_from" in read_config(run)["split"], seed=0)
    if (run / BASELINE).exists():
        try:
            baseline = Baseline.model_validate_json((run / BASELINE).read_bytes())
        except ValidationError:
            log.warning("%s is damaged, so it is rebuilt from what the run kept", run / BASELINE)
        else:
            if baseline.format_version == 1 and table:
                anew = Baseline.of(run.name, model, baseline.own.score, table, None)
                baseline = baseline.model_copy(update={"read_feeds": anew.read_feeds, "decisions": anew.decisions})
            return Promoted(run.name, model, baseline, table=table)
    score = _recorded_score(run, model)
    if table is None:
        standard = Standard(run=run.name, score=score)
        return Promoted(run.name, model, Baseline(own=standard, inherited=standard), Profile.read(run))
    baseline = Baseline.of(run.name, model, score, table, None)
    baseline.write(run)
    return Promoted(run.name, model, baseline, table=table)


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
