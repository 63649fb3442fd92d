"""Whether a retrained model may replace the current one. `judge` shows the gates in order."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat

from diwift_dist.amounts import amount
from diwift_dist.config.section import Section
from diwift_dist.estimates import Estimate, mean
from diwift_dist.evaluation.metrics import TITLES, Estimates, model_estimates, primary_metric, values_of
from diwift_dist.model import Model
from diwift_dist.production.baseline import Baseline, Score, Standard
from diwift_dist.production.drift import Profile, changed_columns
from diwift_dist.production.feed_faults import Fault, find_fault
from diwift_dist.production.table_sample import Feed, TableSample, with_shuffled
from diwift_dist.production.verdict import Figures
from diwift_dist.stability.previous import compare_models
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.ingest.shortlist import NOT_SHORTLISTED
from diwift_dist.tables.ingest.splits import DROPPED
from diwift_dist.tables.rows import MemorySource, Rows, sample
from diwift_dist.tables.text import quoted

_JUDGED_CELLS = 20_000_000  # keeps judging from growing with the table
_PERIODS = 8  # under a split by time, the test rows' score is also compared between this many periods
_SOLO_RISE = 0.03  # of a column's score alone, before a gain can be laid at its door
_MATERIAL_IMPORTANCE = 0.02  # a column with less than this share of the model's is not tested for being out of step
_MOST_WARNINGS = 20
_BROKEN_PSI = 1.0  # for a model with no baseline but its drift profile


class Gates(Section):
    """A limit on a change fails only when the change is also beyond chance."""

    min_auc: float = Field(default=0.55, ge=0, le=1)
    """The lowest AUC that any classifier may have, the first included."""
    min_r2: float = Field(default=0.01, le=1)
    """The lowest R² that any regressor may have, the first included."""
    max_auc_drop: NonNegativeFloat = 0.005
    """How far AUC may fall below the current model's, or the best earlier one's, on the same rows."""
    max_r2_drop: NonNegativeFloat = 0.01
    """The same for R²."""
    max_total_drop: NonNegativeFloat = 0.02
    """How far AUC or R² may fall below the best that a model scored when it was promoted."""
    min_stability: float = Field(default=0.6, ge=-1, le=1)
    """The lowest per-row Phi between the columns that the two models read."""
    max_cost_rise: NonNegativeFloat = 0.2
    """With column costs: the share by which a row's mean cost may rise, unless the score rises too."""
    max_column_gain: float = Field(default=0.15, ge=0, le=1)
    """The share of the way to a perfect score that one new or changed column may bring."""
    max_column_score: float = Field(default=0.98, ge=0, le=1)
    """The highest AUC or R² that one column may newly reach alone."""
    standard_errors: NonNegativeFloat = 3.0
    """What counts as beyond chance. At 0, every limit holds exactly."""
    unchecked_columns: tuple[str, ...] = ()
    """Columns that may change in any way, and bring any gain."""
    require_approval: bool = False
    """Hold a model that passes, for `diwift approve` or `diwift decline`."""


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
class Judgement:
    """failures: by gate, a sentence for each. warnings: faults in columns that neither model reads."""

    failures: dict[str, list[str]]
    baseline: Baseline | None
    figures: Figures
    warnings: list[str] = field(default_factory=list)

    @property
    def reasons(self) -> list[str]:
        return [sentence for sentences in self.failures.values() for sentence in sentences]


def judge(run: str, model: Model, data: Dataset, incumbent: Incumbent | None, gates: Gates, by_time: bool) -> Judgement:
    """Judge the model of a new run on that run's table. The first model of a registry has no incumbent."""
    assert data.test is not None  # splits by id and by time always have one
    model = replace(model, encoder=data.encoder)  # a saved model forgets how the columns that it cannot read are coded
    rows = sample(data.test, _JUDGED_CELLS // len(data.encoder.names), seed=0)
    candidate = _Candidate(run, model, TableSample.of(data, by_time, seed=0), rows, gates, by_time, incumbent)
    if candidate.estimates[candidate.metric] is None:
        reason = f"The test rows' target has only one value, so no {candidate.title} can be measured."
        return Judgement({"minimum": [reason]}, None, {"rows": len(rows)})
    failures = {"minimum": list(candidate.below_minimum())}
    if incumbent is None:
        failures["leak"] = list(candidate.giveaways(None))
        return Judgement(failures, candidate.baseline, candidate.figures())

    current = incumbent.current
    faults = candidate.feed_faults(incumbent)
    read = {*model.needed_columns, *current.model.needed_columns, candidate.table.target_name}
    failures["feed"] = [sentence for name, sentence in faults.items() if name in read]
    warnings = [f"{sentence} Neither model reads it." for name, sentence in faults.items() if name not in read]
    warnings = warnings[:_MOST_WARNINGS]
    if not candidate.comparable(current.model):
        failures["classes"] = ["The label's classes differ from the current model's, so the two cannot be compared."]
        return Judgement(failures, candidate.baseline, candidate.figures(), warnings)

    rivals = {"the current model": current}
    if incumbent.best and candidate.comparable(incumbent.best.model):
        rivals[f"the best earlier model ({incumbent.best.run})"] = incumbent.best
    figures = candidate.figures(current)
    failures["leak"] = list(candidate.giveaways(current)) or list(candidate.sudden_gains(current))
    failures["drop"] = [text for name, rival in rivals.items() for text in candidate.drop(name, rival)][:1]
    failures["total drop"] = list(candidate.total_drop(incumbent, explain=not failures["feed"]))
    failures["cost"] = [text for name, rival in rivals.items() for text in candidate.cost_rise(name, rival)][:1]
    if (phi := figures["stability"]) is not None and phi < gates.min_stability:  # undefined if all masks agree
        failures["stability"] = [f"Per-row stability {phi:.3f} is below the minimum of {gates.min_stability:g}."]
    return Judgement(failures, candidate.baseline, figures, warnings)


@dataclass(frozen=True)
class _Candidate:
    """A new model with its table and its test `rows`. Each gate yields a sentence for each way in which it fails."""

    run: str
    model: Model
    table: TableSample
    rows: Rows
    gates: Gates
    by_time: bool
    incumbent: Incumbent | None
    _rival_estimates: dict[str, Estimates] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        return primary_metric(self.table.encoder.task)

    @property
    def title(self) -> str:
        return TITLES[self.metric]

    @property
    def allowed_drop(self) -> float:
        return self.gates.max_r2_drop if self.metric == "r2" else self.gates.max_auc_drop

    @cached_property
    def estimates(self) -> Estimates:
        return model_estimates(self.model, self.rows)

    @cached_property
    def score(self) -> Score:
        """Under a split by time the next test rows are another period's, so the error covers how periods differ."""
        estimate = self._estimate(self.estimates)
        errors = estimate.errors[np.argsort(self.rows.ids)]
        between = np.linalg.norm([part.sum() for part in np.array_split(errors, _PERIODS)]) if self.by_time else 0.0
        return Score(value=estimate.value, error=max(estimate.standard_error, float(between)))

    @cached_property
    def baseline(self) -> Baseline:
        before = self.incumbent.standard if self.incumbent else None
        return Baseline.of(self.run, self.model, self.score, self.table, before)

    def comparable(self, rival: Model) -> bool:
        return rival.encoder.classes.tolist() == self.model.encoder.classes.tolist()

    def figures(self, current: Promoted | None = None) -> Figures:
        names = ["r2", "rmse", "mae"] if self.metric == "r2" else ["auc"]
        names += ["cost_per_row"] * (self.model.costs is not None)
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

    def below_minimum(self) -> Iterator[str]:
        minimum = self.gates.min_r2 if self.metric == "r2" else self.gates.min_auc
        if self.score.value < minimum:
            yield f"{self.title} {self.score.value:.4f} is below the minimum of {minimum:g}."

    def feed_faults(self, incumbent: Incumbent) -> dict[str, str]:
        """A sentence for each column that is not as it was when the current model was promoted."""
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
            if name not in found and (fault := find_fault(feed, before, quirks, self.gates.standard_errors)):
                faults[name] = fault
        # One broken column also spoils the use of those that are read beside it.
        broken = {*found, *(name for name, fault in faults.items() if fault.symptom != "out of step")}
        if broken & {*current.model.needed_columns, self.table.target_name}:
            faults = {name: fault for name, fault in faults.items() if name in broken}
        found |= {name: fault.describe(name) for name, fault in faults.items()}
        if sum(fault.symptom == "out of step" for fault in faults.values()) > 1:
            found[self.table.target_name] = f"It may be {self.table.target_name!r} itself that is out of step."
        return {name: sentence for name, sentence in found.items() if name not in self.gates.unchecked_columns}

    def giveaways(self, current: Promoted | None) -> Iterator[str]:
        """Columns that newly predict the target almost alone, whether or not the model reads them."""
        for name, alone in self.baseline.alone.items():
            if alone.value > self.gates.max_column_score and self._is_newly_strong(name, current):
                yield f"{name!r} may leak the target: alone, it reaches {self.title} {alone.value:.4f}."

    def sudden_gains(self, current: Promoted) -> Iterator[str]:
        """New or strengthened columns without which most of a large gain is lost."""
        before, errors = current.baseline.own.score, self.gates.standard_errors
        gains = [Score.of(self._gain_over(current)), self.score.less(before)]
        gain = gains[1].value
        if gain <= self.gates.max_column_gain * (1 - before.value) or not any(
            part.exceeds(0, errors) for part in gains
        ):
            return
        for name in self.model.needed_columns:
            if self._is_newly_strong(name, current):
                cells = with_shuffled(self.rows.cells, self.model.encoder.names.index(name), seed=0)
                without = self._estimate(model_estimates(self.model, replace(self.rows, cells=cells)))
                if without.value < self.score.value - gain / 2:
                    yield (
                        f"{name!r} may leak the target: it is new or much stronger, and takes {self.title} from "
                        f"{before.value:.4f} to {self.score.value:.4f}."
                    )

    def drop(self, name: str, rival: Promoted) -> Iterator[str]:
        gain = self._gain_over(rival)
        if Score(value=-gain.value, error=gain.standard_error).exceeds(self.allowed_drop, self.gates.standard_errors):
            yield (
                f"{self.title} {self.score.value:.4f} is {-gain.value:.4f} below {name}'s "
                f"{self.score.value - gain.value:.4f} on the same rows; {self.allowed_drop:g} is allowed."
            )

    def total_drop(self, incumbent: Incumbent, explain: bool) -> Iterator[str]:
        """Catches a table that has become worse for both models, at once or little by little."""
        standard, allowed = incumbent.standard, max(self.gates.max_total_drop, self.allowed_drop)
        if not (drop := standard.score.less(self.score)).exceeds(allowed, self.gates.standard_errors):
            return
        yield (
            f"{self.title} {self.score.value:.4f} is {drop.value:.4f} below the {standard.score.value:.4f} that "
            f"{standard.run} scored when it was promoted; {allowed:g} is allowed in all."
        )
        if explain and (suspects := self._weakened_columns(incumbent.best or incumbent.current)):
            yield f"Look first at {quoted(suspects)}, from which that model now gets less than it did."

    def cost_rise(self, name: str, rival: Promoted) -> Iterator[str]:
        """Both models pay today's prices. Paying more is allowed for a score that is better beyond chance."""
        if self.model.costs is None:
            return
        now, before = (self._estimate(side, "cost_per_row") for side in (self.estimates, self._estimates_of(rival)))
        errors = self.gates.standard_errors
        better = Score.of(self._gain_over(rival)).exceeds(self.allowed_drop, errors / 2)
        if Score.of(now - before).exceeds(self.gates.max_cost_rise * before.value, errors) and not better:
            yield (
                f"A row costs {amount(now.value)} against {name}'s {amount(before.value)}, for no clear gain in "
                f"{self.title}; {self.gates.max_cost_rise:.0%} more is allowed."
            )

    def _estimate(self, estimates: Estimates, name: str | None = None) -> Estimate:
        estimate = estimates[name or self.metric]
        assert estimate is not None  # `judge` stops where the rows define no score
        return estimate

    def _estimates_of(self, rival: Promoted) -> Estimates:
        """On the candidate's test rows, and at the candidate's costs."""
        if rival.run not in self._rival_estimates:
            cells = self.table.encoder.translate(self.rows.cells, rival.model.encoder)
            estimates = model_estimates(rival.model, replace(self.rows, cells=cells))
            masks = pd.DataFrame(rival.model.masks(cells), columns=rival.model.encoder.names)
            paid = self.model.cost_model.cost(masks.reindex(columns=self.model.encoder.names, fill_value=False).values)
            self._rival_estimates[rival.run] = estimates | {"cost_per_row": mean(paid, self.rows.weights)}
        return self._rival_estimates[rival.run]

    def _gain_over(self, rival: Promoted) -> Estimate:
        return self._estimate(self.estimates) - self._estimate(self._estimates_of(rival))

    def _tested_feeds(self, promoted: Promoted) -> dict[str, Feed]:
        """The feeds that its baseline knows, with the importance of those that mattered to it."""
        before = promoted.baseline.feeds
        total = sum(max(summary.importance or 0, 0) for summary in before.values())
        feeds = self.table.feeds(promoted.model if self.comparable(promoted.model) else None, seed=0)
        return {
            name: feed
            if (before[name].importance or 0) > _MATERIAL_IMPORTANCE * total
            else replace(feed, importance=None, partners={})
            for name, feed in feeds.items()
            if name in before
        }

    def _is_newly_strong(self, name: str, current: Promoted | None) -> bool:
        if name in self.gates.unchecked_columns:
            return False
        if current is None or name not in current.model.encoder.names:
            return True
        now, before = self.baseline.alone.get(name), current.baseline.alone.get(name)
        # With no record of the column, it cannot have scored more alone than the model did with all its columns.
        before = before or current.baseline.own.score
        return now is not None and now.less(before).exceeds(_SOLO_RISE, self.gates.standard_errors)

    def _weakened_columns(self, promoted: Promoted) -> list[str]:
        """Up to three, the greatest loss of importance first; with no record of it, those that now have none."""
        losses = {}
        for name, feed in self.table.feeds(promoted.model if self.comparable(promoted.model) else None, 0).items():
            if feed.importance is not None:
                now, before = feed.importance[self.table.held_out], promoted.baseline.feeds.get(name)
                if before and before.importance is not None:
                    losses[name] = before.importance - now.mean()
                elif now.mean() < 2 * now.std() / len(now) ** 0.5:
                    losses[name] = now.std()
        ranked = sorted(losses, key=lambda name: -losses[name])[:3]
        return [name for name in ranked if losses[name] > max(0, losses[ranked[0]] / 2)]
