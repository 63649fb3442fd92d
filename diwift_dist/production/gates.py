"""The gates that a retrained model must pass to replace the current one.

A gate is a function of the candidate and the limits. It yields a sentence for each way in which the model fails.
To add one, write it here, give any limit a field in `Gates`, and list it in `GATES`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress

from pydantic import Field, NonNegativeFloat

from diwift_dist.amounts import amount
from diwift_dist.config.section import Section
from diwift_dist.estimates import Estimate
from diwift_dist.model import Model
from diwift_dist.production.baseline import Baseline
from diwift_dist.production.candidate import Candidate, Incumbent, Promoted, predicted_by
from diwift_dist.production.verdict import Figures
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.text import quoted

_SOLO_RISE = 0.03  # of a column's score alone, before a gain can be laid at its door
_MOST_WARNINGS = 20


class Gates(Section):
    """A limit on a change fails only when the change is also beyond chance."""

    min_auc: float = Field(default=0.55, ge=0, le=1)
    """The lowest AUC that any classifier may have, the first included."""
    min_r2: float = Field(default=0.01, le=1)
    """The lowest R², or D² of its own loss, that any regressor may have, the first included."""
    max_auc_drop: NonNegativeFloat = 0.005
    """How far AUC may fall below the current model's, or the best earlier one's, on the same rows."""
    max_r2_drop: NonNegativeFloat = 0.01
    """The same for R² or D²."""
    max_total_drop: NonNegativeFloat = 0.02
    """How far AUC or R² may fall below the best that a model scored when it was promoted."""
    max_outage_drop: NonNegativeFloat = 0.02
    """How far the score may fall below the current model's while both do without one vendor."""
    min_stability: float = Field(default=0.6, ge=-1, le=1)
    """The lowest per-row Phi between the columns that the two models read."""
    max_cost_rise: NonNegativeFloat = 0.2
    """With column costs: the share by which a row's mean cost may rise, unless the score rises too."""
    max_total_cost_rise: NonNegativeFloat = 0.02
    """Under the profit objective, the share by which errors plus fees may rise, whatever AUC and cost do."""
    max_decision_change: float = Field(default=0.1, ge=0, le=1)
    """How far a decision's share may move from the current model's on the same rows; a third of it, if it doubles."""
    min_decision_kept: float = Field(default=1 / 3, ge=0, le=1)
    """On the training rows, the current model must make each decision at least so many times as often as it did."""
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

    def allowed_drop(self, metric: str) -> float:
        return self.max_auc_drop if metric == "auc" else self.max_r2_drop

    def is_past(self, change: Estimate, limit: float) -> bool:
        """Whether a change is both above the limit and beyond chance."""
        return change.value > limit and change.exceeds(0, self.standard_errors)


def below_minimum(candidate: Candidate, limits: Gates) -> Iterator[str]:
    minimum = limits.min_auc if candidate.metric == "auc" else limits.min_r2
    if candidate.score.value < minimum:
        yield f"{candidate.title} {candidate.score.value:.4f} is below the minimum of {minimum:g}."


def broken_feed(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """A column that either model reads, or the target, is not as it was when the current model was promoted."""
    yield from _feed_faults(candidate, limits, in_use=True)


def other_classes(candidate: Candidate, limits: Gates) -> Iterator[str]:
    if candidate.incumbent and not candidate.current:
        (classes, loss), (before, old) = map(predicted_by, (candidate.model, candidate.incumbent.current.model))
        if classes != before:
            yield "The label's classes differ from the current model's, so the two cannot be compared."
        else:
            yield f"The loss is {loss}, and the current model's is {old}, so the two cannot be compared."


def leak(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """A column newly gives the target away, or brings a sudden gain."""
    yield from list(_giveaways(candidate, limits)) or _sudden_gains(candidate, limits)


def drop(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """The score is below a rival's on the same rows."""
    if candidate.seeks_profit:
        return
    score, allowed = candidate.estimate(candidate.metric), limits.allowed_drop(candidate.metric)
    for name, rival in candidate.rivals.items():
        theirs = candidate.estimate(candidate.metric, rival)
        if limits.is_past(loss := theirs - score, allowed):
            yield (
                f"{candidate.title} {score.value:.4f} is {loss.value:.4f} below {name}'s {theirs.value:.4f} on the "
                f"same rows; {allowed:g} is allowed."
            )
            return


def total_drop(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """The table has become worse for both models, at once or little by little."""
    if not (candidate.incumbent and candidate.current):
        return
    standard, allowed = candidate.incumbent.standard, max(limits.max_total_drop, limits.allowed_drop(candidate.metric))
    if not limits.is_past(loss := standard.score.less(candidate.score), allowed):
        return
    current_loss = replace(loss, value=loss.value + candidate.gain_over(candidate.current).value)
    if candidate.seeks_profit and not limits.is_past(current_loss, allowed):
        return  # the current model scores as it did, so the table is sound, and this one has chosen to buy less
    yield (
        f"{candidate.title} {candidate.score.value:.4f} is {loss.value:.4f} below the {standard.score.value:.4f} that "
        f"{standard.run} scored when it was promoted; {allowed:g} is allowed in all."
    )
    explained = any(broken_feed(candidate, limits))
    if not explained and (suspects := _weakened_columns(candidate, candidate.incumbent.best or candidate.current)):
        yield f"Look first at {quoted(suspects)}, from which that model now gets less than it did."


def cost_rise(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """A row costs more than under a rival, at today's prices. That is allowed for a clearly better score."""
    if candidate.model.costs is None or candidate.seeks_profit:
        return
    for name, rival in candidate.rivals.items():
        now, before = candidate.estimate("cost_per_row"), candidate.estimate("cost_per_row", rival)
        gain = candidate.gain_over(rival)
        better = gain.value > limits.allowed_drop(candidate.metric) and gain.exceeds(0, limits.standard_errors / 2)
        if limits.is_past(now - before, limits.max_cost_rise * before.value) and not better:
            yield (
                f"A row costs {amount(now.value)} against {name}'s {amount(before.value)}, for no clear gain in "
                f"{candidate.title}; {limits.max_cost_rise:.0%} more is allowed."
            )
            return


def lost_profit(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """Under the profit objective: errors and fees come to more than a rival's, at today's costs of both."""
    for name, rival in candidate.rivals.items() if candidate.seeks_profit else ():
        now, before = candidate.estimate("total_cost"), candidate.estimate("total_cost", rival)
        if limits.is_past(now - before, limits.max_total_cost_rise * before.value):
            yield (
                f"Errors and fees come to {amount(now.value)} a row against {name}'s {amount(before.value)} on the "
                f"same rows; {limits.max_total_cost_rise:.0%} more is allowed."
            )
            return


def worse_in_an_outage(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """With one vendor down, it scores less or costs more than the current model does without that vendor."""
    wider = limits.model_copy(update=dict.fromkeys(("max_auc_drop", "max_r2_drop"), limits.max_outage_drop))
    for vendor, during in candidate.during_outages():
        for sentence in (*drop(during, wider), *lost_profit(during, limits)):
            yield f"While {vendor!r} is down: {sentence}"


def unjudged_rows(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """The table is a log, and too many of its test rows lack what a model reads."""
    if candidate.unjudged:
        yield (
            f"{candidate.unjudged:.0%} of the test rows lack a cell that it or the current model reads, and too few "
            "explored rows can stand in for them. Collect with explore, so that it can be judged."
        )


def decision_change(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """It decides for a class much more or less often than the current model does. A score need not show that."""
    if (rates := candidate.decision_rates) is None:
        return
    low, high = sorted((rates.now, rates.before), key=lambda rate: rate.value)
    doubles = high.value > 2 * low.value and limits.max_decision_change < 1
    if limits.is_past(high - low, limits.max_decision_change / (3 if doubles else 1)):
        yield (
            f"It decides {rates.label!r} for {rates.now.value:.1%} of rows, against the current model's "
            f"{rates.before.value:.1%} on {rates.rows}; {100 * limits.max_decision_change:g} points of change are "
            "allowed, or a third of that where the rate doubles or halves."
        )


def accepted_rows_only(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """The current model accepts nearly all the training rows, as where only those that it accepts get an outcome."""
    if rates := candidate.vanished_decision(held_out=False, kept=limits.min_decision_kept):
        yield (
            f"Nearly all the training rows are ones that the current model accepted: it decides {rates.label!r} for "
            f"{rates.now.value:.1%} of them, and did for {rates.before.value:.1%} of rows when it was promoted. They "
            "say little of the rows that it turns down, so add outcomes for some of those."
        )


def instability(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """Rows read other columns than under the current model. Phi is undefined if all masks agree."""
    if (phi := candidate.figures.get("stability")) is not None and phi < limits.min_stability:
        yield f"Per-row stability {phi:.3f} is below the minimum of {limits.min_stability:g}."


GATES: dict[str, Callable[[Candidate, Gates], Iterator[str]]] = {
    "minimum": below_minimum,
    "feed": broken_feed,
    "classes": other_classes,
    "leak": leak,
    "drop": drop,
    "total drop": total_drop,
    "cost": cost_rise,
    "profit": lost_profit,
    "outage": worse_in_an_outage,
    "unjudged": unjudged_rows,
    "accepted only": accepted_rows_only,
    "decisions": decision_change,
    "stability": instability,
}
"""Every gate, in the order in which a verdict gives its reasons."""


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
    candidate = Candidate.of(run, model, data, incumbent, by_time, gates.standard_errors)
    if candidate.estimates[candidate.metric] is None:
        reason = f"The test rows' target has only one value, so no {candidate.title} can be measured."
        return Judgement({"minimum": [reason]}, None, {"rows": len(candidate.rows)})
    failures = {name: list(gate(candidate, gates)) for name, gate in GATES.items()}
    unread = _feed_faults(candidate, gates, in_use=False)
    warnings = [f"{text} Neither model reads it." for text in unread[:_MOST_WARNINGS]]
    return Judgement(failures, candidate.baseline, candidate.figures, warnings)


def _feed_faults(candidate: Candidate, limits: Gates, *, in_use: bool) -> list[str]:
    """Of the target and the columns that either model or its fallbacks read, or else of the others."""
    if candidate.incumbent is None:
        return []
    models = candidate.model, candidate.incumbent.current.model
    used = {
        candidate.table.target_name,
        *(name for one in models for name in compress(one.encoder.names, one.ever_read)),
    }
    faults = candidate.feed_faults.items()
    return [text for name, text in faults if name not in limits.unchecked_columns and (name in used) == in_use]


def _giveaways(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """Columns that newly predict the target almost alone, whether or not the model reads them."""
    for name, alone in candidate.baseline.alone.items():
        if alone.value > limits.max_column_score and _is_newly_strong(name, candidate, limits):
            title = "AUC" if candidate.metric == "auc" else "R²"  # of the target's ranks, under any loss
            yield f"{name!r} may leak the target: alone, it reaches {title} {alone.value:.4f}."


def _sudden_gains(candidate: Candidate, limits: Gates) -> Iterator[str]:
    """New or strengthened columns without which most of a large gain is lost."""
    if (current := candidate.current) is None:
        return
    now, before = candidate.score, current.baseline.own.score
    gain = now.less(before)
    beyond_chance = any(limits.is_past(each, 0) for each in (candidate.gain_over(current), gain))
    if gain.value <= limits.max_column_gain * (1 - before.value) or not beyond_chance:
        return
    for name in candidate.model.needed_columns:
        if _is_newly_strong(name, candidate, limits) and candidate.score_without(name) < now.value - gain.value / 2:
            yield (
                f"{name!r} may leak the target: it is new or much stronger, and takes {candidate.title} from "
                f"{before.value:.4f} to {now.value:.4f}."
            )


def _is_newly_strong(name: str, candidate: Candidate, limits: Gates) -> bool:
    current = candidate.incumbent.current if candidate.incumbent else None
    if name in limits.unchecked_columns:
        return False
    if current is None or name not in current.model.encoder.names:
        return True
    now, before = candidate.baseline.alone.get(name), current.baseline.alone.get(name)
    # With no record of the column, it cannot have scored more alone than the model did with all its columns.
    before = before or current.baseline.own.score
    return now is not None and limits.is_past(now.less(before), _SOLO_RISE)


def _weakened_columns(candidate: Candidate, promoted: Promoted) -> list[str]:
    """Up to three, the greatest loss of importance first; with no record of it, those that now have none."""
    losses = {}
    for name, feed in candidate.feeds_for(promoted).items():
        if feed.importance is not None:
            now, before = feed.importance[candidate.table.tested], promoted.baseline.feeds.get(name)
            if before and before.importance is not None:
                losses[name] = before.importance - now.mean()
            elif now.mean() < 2 * now.std() / len(now) ** 0.5:
                losses[name] = now.std()
    ranked = sorted(losses, key=lambda name: -losses[name])[:3]
    return [name for name in ranked if losses[name] > max(0, losses[ranked[0]] / 2)]
