"""Whether a column has gone empty, constant, rescaled or out of step with its rows.

A feed often breaks for new rows only, so the whole table is tested and then ever shorter stretches at each end.
A fault is a figure that lies beyond its limit by some standard errors: chance alone seldom makes one, on any table.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from math import copysign, exp, hypot, inf, log, sqrt
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.stats import rankdata

from diwift_dist.amounts import plain
from diwift_dist.arrays import Float64s
from diwift_dist.production.table_sample import TARGET, Association, Feed, Flags
from diwift_dist.tables.kinds import KINDS, ColumnKind

Symptom = Literal["empty", "recoded", "constant", "rescaled", "shifted", "out of step"]
End = Literal["first", "last"]
Quirk = tuple[End, Symptom]

_SHORTEST_STRETCH = 24
_KEPT_CELLS = 0.75  # empty: under this share of the filled cells is left
_KEPT_VARIETY, _LOST_VARIETY = 0.25, 0.3  # constant: of the cells that differ from the commonest, as a share or of all
_NEWLY_UNKNOWN = 0.3  # recoded: this share of the cells has turned to values that the model never saw
_FACTOR, _FACTOR_IF_ORDERED = 1.5, 5.0  # rescaled: the typical size has moved by this factor
_OUTSIDE = 0.25  # shifted: this share of the cells lies outside the usual range
_KEPT_IMPORTANCE = 1 / 3  # out of step: shuffling the column costs under this share of what it did
_PARTNERS_TRIED, _PARTNERS_KEPT, _CLEAR_ASSOCIATION = 100, 3, 4.0  # the last in standard errors
_ORDERED = 0.3  # a correlation between neighbouring rows, above which a stretch need not resemble the whole


class FeedSummary(BaseModel):
    """A column as it was. Shares are of rows (`filled`, `unknown`) or of filled cells (`variety`).

    variety: the share that differs from the commonest value.
    ordered: whether neighbouring rows resemble each other, as in a time series or a sorted file.
    log_size, spread, usual_range: of a number. The mean of log |x| without zeros, the mean distance from the median,
        and the 1st to 99th percentile, widened by a tenth each way.
    importance, importance_sd, importance_error: its mean on held-out rows, its deviation, and the mean's error.
    associations: with the target and with its closest other columns, where they are beyond doubt.
    """

    kind: ColumnKind
    filled: float
    variety: float
    ordered: bool
    log_size: float | None = None
    spread: float = 0.0
    usual_range: tuple[float, float] | None = None
    unknown: float | None = None
    importance: float | None = None
    importance_sd: float = 0.0
    importance_error: float = 0.0
    associations: dict[str, Association] = {}

    @classmethod
    def of(cls, feed: Feed, held_out: Flags, sorted_by_target: bool) -> "FeedSummary":
        known = _known(feed)
        summary = cls(
            kind=feed.kind,
            filled=len(known) / len(feed.values),
            variety=_variety(known),
            ordered=sorted_by_target or KINDS[feed.kind].temporal or is_ordered(feed),
        )
        if KINDS[feed.kind].quantity and known.any():
            low, high = np.quantile(known, [0.01, 0.99]).tolist()
            summary.log_size, summary.spread = float(_log_sizes(known).mean()), _spread(known)
            summary.usual_range = (low - (high - low) / 10, high + (high - low) / 10)
        if feed.unknown is not None:
            summary.unknown = float(feed.unknown[held_out].mean())
        if feed.importance is not None:
            importance = feed.importance[held_out]
            summary.importance, summary.importance_sd = float(importance.mean()), float(importance.std())
            summary.importance_error = summary.importance_sd / sqrt(len(importance))
        clear = {}
        for name in sorted(feed.partners, key=lambda name: name != TARGET)[:_PARTNERS_TRIED]:
            if (found := Association.of(feed.bins, feed.partners[name])) and found.evidence > _CLEAR_ASSOCIATION:
                clear[name] = found
        closest = sorted(clear, key=lambda name: (name != TARGET, -clear[name].evidence))[:_PARTNERS_KEPT]
        summary.associations = {name: clear[name] for name in closest}
        return summary


@dataclass(frozen=True)
class Fault:
    """evidence: standard errors beyond the limit. end and share: the stretch, or None and 1 for the whole table."""

    symptom: Symptom
    evidence: float
    detail: str
    end: End | None
    share: float

    def describe(self, column: str) -> str:
        where = f" in the {self.end} {plain(self.share, 2)}% of the rows" if self.end else ""
        return f"{column!r} {_PHRASES[self.symptom]}{where}: {self.detail}."


_PHRASES: dict[Symptom, str] = {
    "empty": "has gone empty",
    "recoded": "has been recoded",
    "constant": "has gone constant",
    "rescaled": "has been rescaled or shifted",
    "shifted": "has been rescaled or shifted",
    "out of step": "is out of step with its rows",
}


def find_fault(
    feed: Feed, before: FeedSummary, quirks: Collection[Quirk] | None, standard_errors: float
) -> Fault | None:
    """The plainest symptom, in the stretch that shows it best. `quirks` are no faults; if none were ever looked
    for, only the whole table is tested."""
    found = _faults(feed, before, standard_errors, stretches=quirks is not None)
    faults = [fault for fault in found if (fault.end, fault.symptom) not in (quirks or ())]
    return min(faults, key=lambda fault: ([*_PHRASES].index(fault.symptom), -fault.evidence), default=None)


def find_quirks(feed: Feed, summary: FeedSummary) -> list[Quirk]:
    """How a column's own ends differ from its whole. Less evidence is asked for, so a borderline case stays a quirk."""
    return sorted({(fault.end, fault.symptom) for fault in _faults(feed, summary, 1.0, stretches=True) if fault.end})


def is_ordered(feed: Feed) -> bool:
    known = _known(feed)
    if len(known) < _SHORTEST_STRETCH or not _variety(known):
        return False
    if KINDS[feed.kind].categorical:
        chance = np.square(np.unique(known, return_counts=True)[1] / len(known)).sum()
        return bool(((known[1:] == known[:-1]).mean() - chance) / (1 - chance) > _ORDERED)
    ranks = rankdata(known) - (len(known) + 1) / 2
    return bool(ranks[1:] @ ranks[:-1] / (ranks @ ranks) > _ORDERED)


def _faults(feed: Feed, before: FeedSummary, standard_errors: float, stretches: bool) -> Iterator[Fault]:
    rows = len(feed.values)
    feed = replace(feed, partners={name: feed.partners[name] for name in before.associations if name in feed.partners})
    spans: list[tuple[End | None, slice]] = [(None, slice(None))]
    size = rows * 2 // 3
    while stretches and size >= _SHORTEST_STRETCH:
        spans += [("last", slice(-size, None)), ("first", slice(size))]
        size = size * 2 // 3
    for end, span in spans:
        part = feed.take(span)
        for symptom, evidence, detail in _measure(part, before, comparable=end is None or not before.ordered):
            if evidence > standard_errors:
                yield Fault(symptom, evidence, detail, end, 100 * len(part.values) / rows)


def _measure(feed: Feed, before: FeedSummary, comparable: bool) -> Iterator[tuple[Symptom, float, str]]:
    """Each symptom's evidence. `comparable` says that, if sound, these rows are like a random sample of the table."""
    known, rows = _known(feed), len(feed.values)
    filled = len(known) / rows
    yield (
        "empty",
        _below(filled, _KEPT_CELLS * before.filled, rows),
        f"{1 - filled:.0%} of its cells are missing, where {1 - before.filled:.0%} were",
    )
    if not len(known):
        return
    if before.log_size is not None and len(sizes := _log_sizes(known)) >= _SHORTEST_STRETCH / 2:
        change, limit = float(sizes.mean()) - before.log_size, _FACTOR_IF_ORDERED if before.ordered else _FACTOR
        if abs(change) > log(limit) and _spread_follows(known, before.spread, copysign(sqrt(limit), change)):
            evidence = _in_errors(abs(change) - log(limit), float(sizes.std()), len(sizes))
            yield (
                "rescaled",
                evidence,
                f"its values are about {plain(float(f'{exp(min(change, 700)):.2g}'), 2)} times what they were",
            )
    if not comparable:
        return
    variety = _variety(known)
    yield (
        "constant",
        _below(variety, max(_KEPT_VARIETY * before.variety, before.variety - _LOST_VARIETY), len(known)),
        f"one value fills {1 - variety:.0%} of its cells, where the commonest filled {1 - before.variety:.0%}",
    )
    if before.usual_range and not before.ordered:
        inside = float(((known >= before.usual_range[0]) & (known <= before.usual_range[1])).mean())
        yield (
            "shifted",
            _below(inside, 1 - _OUTSIDE, len(known)),
            f"{1 - inside:.0%} of its values lie outside its range",
        )
    if feed.unknown is not None and before.unknown is not None:
        unknown = float(feed.unknown.mean())
        yield (
            "recoded",
            _below(1 - unknown, 1 - before.unknown - _NEWLY_UNKNOWN, rows),
            f"{unknown:.0%} of its values are new to the current model, where {before.unknown:.0%} were",
        )
    for evidence, detail in _out_of_step(feed, before):
        yield "out of step", evidence - 1, detail


def _out_of_step(feed: Feed, before: FeedSummary) -> Iterator[tuple[float, str]]:
    """A shuffled column looks as it did, but is of no use to the model, and goes with nothing that it used to.

    These figures are noisy, so each is tested against its old value and not its limit, at one standard error more.
    """
    if feed.importance is not None and before.importance is not None and before.importance > 0:
        importance, deviation = float(feed.importance.mean()), max(float(feed.importance.std()), before.importance_sd)
        if importance < _KEPT_IMPORTANCE * before.importance:
            error = hypot(deviation / sqrt(len(feed.values)), before.importance_error)
            use = f"the current model gets {max(importance / before.importance, 0):.0%} of the use from it that it did"
            yield _in_errors(before.importance - importance, error, 1), use
    found = {name: Association.of(feed.bins, bins) for name, bins in feed.partners.items()}
    losses = {name: now.loss_since(before.associations[name]) for name, now in found.items() if now}
    if TARGET in losses:
        yield losses[TARGET], "it no longer goes with the target"
    if len(losses) > 1 and all(losses.values()):  # a single loss may be the partner's fault
        yield max(losses.values()), "it no longer goes with the columns that it did"


def _below(share: float, limit: float, rows: int) -> float:
    return _in_errors(limit - share, sqrt(limit * (1 - limit)), rows) if limit > 0 else -inf


def _in_errors(excess: float, deviation: float, rows: int) -> float:
    return excess * sqrt(rows) / max(deviation, 1e-12)


def _known(feed: Feed) -> Float64s:
    return np.clip(feed.values[~np.isnan(feed.values)], -1e300, 1e300)


def _variety(known: Float64s) -> float:
    return 1 - int(np.unique(known, return_counts=True)[1].max()) / len(known) if len(known) else 0.0


def _log_sizes(known: Float64s) -> Float64s:
    return np.log(np.abs(known[known != 0]))


def _spread_follows(known: Float64s, before: float, factor: float) -> bool:
    """Whether the spread grew by this factor, or shrank if it is negative. A shift changes the size but not that."""
    return _spread(known) > before * factor if factor > 0 else _spread(known) < before / -factor


def _spread(known: Float64s) -> float:
    return float(np.abs(known - np.median(known)).mean())
