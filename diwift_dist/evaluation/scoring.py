"""One pass over a split, shard by shard, that keeps a bounded record of what some models said."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from diwift_dist.evaluation.metrics import Floats, confusion, row_losses
from diwift_dist.executor import Executor
from diwift_dist.tables.rows import Rows, RowSource

if TYPE_CHECKING:
    from diwift_dist.model import Model

RANKED_ROWS = 400_000
RANKED_PROBABILITIES = 2**21


@dataclass(frozen=True)
class Scores:
    """What one model said. The sums are weighted, and cover every row of the split."""

    probabilities: Floats  # these three: one for each of the kept rows
    decisions: NDArray[np.int64]
    column_counts: NDArray[np.int32]
    loss: float
    reads: Floats  # by column
    confusion: Floats  # label by decision

    @property
    def weight(self) -> float:
        return float(self.confusion.sum())

    @staticmethod
    def merge(parts: Sequence["Scores"]) -> "Scores":
        return Scores(
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate([part.decisions for part in parts]),
            np.concatenate([part.column_counts for part in parts]),
            sum(part.loss for part in parts),
            np.sum([part.reads for part in parts], axis=0),
            np.sum([part.confusion for part in parts], axis=0),
        )


@dataclass(frozen=True)
class ScoredSplit:
    """Every row is kept unless the split is large. Then common classes are thinned, and weighted to make up for it."""

    kept: Rows  # without their cells
    scores: list[Scores]  # one for each model
    examples: Rows  # an even sample, with cells
    segment_sizes: NDArray[np.int64]

    @property
    def weights(self) -> Floats:
        return self.kept.weights.astype(np.float64)


def score_split(models: Sequence["Model"], source: RowSource, executor: Executor, examples: int = 0) -> ScoredSplit:
    counts = source.stratum_counts
    room = min(RANKED_ROWS, RANKED_PROBABILITIES // len(counts))
    keep = np.ones(len(counts)) if len(source) <= room else np.minimum(1, room / len(counts) / np.maximum(counts, 1))
    job = partial(_score_shard, models, source, keep, min(1, examples / max(len(source), 1)))
    parts = executor.map(job, range(source.shard_count))
    segments = max(len(part.segment_sizes) for part in parts)
    return ScoredSplit(
        Rows.concatenate([part.kept for part in parts]),
        [Scores.merge(of_model) for of_model in zip(*(part.scores for part in parts), strict=True)],
        Rows.concatenate([part.examples for part in parts]),
        np.sum([np.pad(part.segment_sizes, (0, segments - len(part.segment_sizes))) for part in parts], axis=0),
    )


def _score_shard(
    models: Sequence["Model"], source: RowSource, keep: Floats, example_share: float, index: int
) -> ScoredSplit:
    rows = source.shard(index)
    # Shuffled, because rows held in memory may come in the user's order.
    order = np.random.default_rng(index).permutation(len(rows))
    rows = rows.take(order[rows.weights[order] > 0])
    members = [np.flatnonzero(rows.labels == label) for label in range(len(keep))]
    chosen = [each[: int(np.ceil(share * len(each)))] for each, share in zip(members, keep, strict=True)]
    stands_for = np.array([len(each) / max(len(few), 1) for each, few in zip(members, chosen, strict=True)])
    places = np.concatenate(chosen)
    kept = replace(rows, cells=rows.cells[:, :0], weights=rows.weights * stands_for[rows.labels]).take(places)
    return ScoredSplit(
        kept,
        [_score(model, rows, places) for model in models],
        rows.take(np.arange(int(np.ceil(example_share * len(rows))))),  # a copy: a view would hold on to the shard
        np.zeros(0, np.int64) if rows.segments is None else np.bincount(rows.segments),
    )


def _score(model: "Model", rows: Rows, kept: NDArray[np.int64]) -> Scores:
    probabilities, masks = model.score(rows.cells)
    decisions, weights, classes = model.decide(probabilities), rows.weights.astype(np.float64), probabilities.shape[1]
    return Scores(
        probabilities[kept],
        decisions[kept],
        masks[kept].sum(axis=1, dtype=np.int32),
        float(weights @ row_losses(rows.labels, probabilities)),
        np.einsum("i,ij->j", weights, masks),
        confusion(rows.labels, decisions, weights, classes),
    )
