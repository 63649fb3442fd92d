"""What a model scored and saw when it was judged. The next candidate's table is held against it."""

import numpy as np
from pydantic import BaseModel
from scipy.stats import rankdata

from diwift_dist.estimates import Estimate
from diwift_dist.model import Model
from diwift_dist.production.feed_faults import FeedSummary, Quirk, find_quirks, is_ordered
from diwift_dist.production.table_sample import Feed, TableSample
from diwift_dist.runs.registry import BASELINE
from diwift_dist.storage import Location
from diwift_dist.tables.kinds import KINDS
from diwift_dist.tables.scorable import FEWEST_ROWS
from diwift_dist.tasks.metrics import classification_estimates, regression_estimates

_BINS = 32
_PRIOR_ROWS = 2  # a bin's mean is drawn towards the table's as by this many rows


class Score(BaseModel):
    """AUC, R² or a share, with its standard error."""

    value: float
    error: float

    @classmethod
    def of(cls, estimate: Estimate) -> "Score":
        return cls(value=estimate.value, error=estimate.standard_error)

    def less(self, other: "Score") -> Estimate:
        """The difference from a score on other rows, whose error is independent of this one's."""
        return Estimate(self.value - other.value, np.array([self.error, other.error]))


class Standard(BaseModel):
    """What passes from one promotion to the next, until a person accepts a change. It keeps losses from adding up.

    run, score: the best of those models, and what it scored when it was promoted.
    quirks: for the target and each column read, how the table's ends differed from its whole when it was first read.
    """

    run: str
    score: Score
    quirks: dict[str, list[Quirk]] = {}


class Baseline(BaseModel):
    """A run's baseline.json. It holds figures about each column, and none of its values but two percentiles.

    own: the standard that this run sets if it is the first, or is accepted by hand.
    inherited: the standard after this run, if the gates promote it.
    feeds: by column, and for the target. Empty for a run of the first release whose table was not kept.
    alone: by column, the score of a look-up table on that column alone.
    read_feeds: by column, of the cells that the model read. A log is held against these.
    decisions: by class, its share of the model's decisions on held-out rows. Format 1 lacks both of these.
    """

    format_version: int = 2
    own: Standard
    inherited: Standard
    feeds: dict[str, FeedSummary] = {}
    alone: dict[str, Score] = {}
    read_feeds: dict[str, FeedSummary] = {}
    decisions: list[Score] = []

    @classmethod
    def of(cls, run: str, model: Model, score: Score, table: TableSample, before: Standard | None) -> "Baseline":
        feeds = table.feeds(model, seed=0)
        sorted_by_target = is_ordered(feeds[table.target_name])
        summaries = {name: FeedSummary.of(feed, table.tested, sorted_by_target) for name, feed in feeds.items()}
        watched = {table.target_name, *(name for name, feed in feeds.items() if feed.importance is not None)}
        quirks = {name: find_quirks(feeds[name], summaries[name]) for name in sorted(watched)}
        read = table.read_feeds(model)
        read_feeds = {name: FeedSummary.of(*pair, sorted_by_target) for name, pair in read.items()}
        quirks |= {name: find_quirks(read[name][0], read_feeds[name]) for name in read if name not in feeds}
        own = inherited = Standard(run=run, score=score, quirks=quirks)
        if before is not None:
            best = own if score.value - score.error >= before.score.value - before.score.error else before
            inherited = Standard(run=best.run, score=best.score, quirks=quirks | before.quirks)
        alone = {name: found for name in table.encoder.names if (found := _score_alone(*table.fetched(name)))}
        shares = table.decision_shares([model], held_out=True) if len(model.encoder.classes) else None
        decisions = list(map(Score.of, shares[0])) if shares else []
        return cls(
            own=own, inherited=inherited, feeds=summaries, alone=alone, read_feeds=read_feeds, decisions=decisions
        )

    def write(self, run: Location) -> None:
        (run / BASELINE).write_json(self.model_dump(mode="json"))


def _score_alone(feed: Feed, table: TableSample) -> Score | None:
    """Fitted on the training rows and scored on the others. A numeric target is taken by rank."""
    values, held_out, rows = feed.values, table.held_out, table.rows
    if rows.explored is not None and min(held_out.sum(), (~held_out).sum()) < FEWEST_ROWS:
        return None
    edges = np.unique(values[~np.isnan(values)])
    if KINDS[feed.kind].ordered and len(edges) > _BINS:
        edges = np.unique(np.nanquantile(values, np.arange(1, _BINS + 1) / _BINS, method="lower"))
    bins = np.searchsorted(edges, values)  # a missing cell sorts last
    regression = rows.targets is not None
    truth = rankdata(rows.targets)[:, None] if regression else np.eye(len(table.encoder.classes))[rows.labels]
    sums = np.zeros((len(edges) + 1, truth.shape[1]))
    np.add.at(sums, bins[~held_out], truth[~held_out])
    counts = np.bincount(bins[~held_out], minlength=len(sums))[:, None]
    predictions = ((sums + _PRIOR_ROWS * truth[~held_out].mean(axis=0)) / (counts + _PRIOR_ROWS))[bins[held_out]]
    weights = np.ones(len(predictions))
    if regression:
        estimate = regression_estimates(truth[held_out, 0], predictions[:, 0], weights)["r2"]
    else:
        estimate = classification_estimates(rows.labels[held_out], predictions, weights)["auc"]
    return None if estimate is None else Score.of(estimate)
