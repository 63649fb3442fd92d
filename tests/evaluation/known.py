"""A model whose every answer is known in advance, so that the figures computed from it can be checked."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from diwift_dist.tables.encoder import Column, Encoder
from diwift_dist.tables.rows import Rows

ENCODER = Encoder((Column("score", "number"), Column("extra", "number")), np.array(["bad", "good"]))


@dataclass(frozen=True)
class KnownModel:
    """The first cell, times `slope`, is the log-odds. The second is read where the first is above zero."""

    slope: float = 1.0
    threshold: float | None = None
    encoder: Encoder = ENCODER

    def score(self, cells):
        second = expit(self.slope * cells[:, 0].astype(np.float64))
        return np.column_stack([1 - second, second]), np.column_stack([np.ones(len(cells), bool), cells[:, 0] > 0])

    def decide(self, probabilities):
        return (probabilities[:, 1] >= (0.5 if self.threshold is None else self.threshold)).astype(np.int64)


@dataclass(frozen=True)
class Sharded:
    rows: Rows
    shard_count: int = 1

    @property
    def stratum_counts(self):
        return np.bincount(self.rows.labels, minlength=2)

    def __len__(self):
        return len(self.rows)

    def shard(self, index):
        return self.rows.take(slice(index, None, self.shard_count))


def calibrated_rows(count, shift=0.0, seed=0):
    """Rows on which KnownModel() states the true probabilities."""
    rng = np.random.default_rng(seed)
    cells = (2 * rng.normal(size=(count, 2)) + shift).astype(np.float32)
    labels = (rng.random(count) < expit(cells[:, 0])).astype(np.int64)
    return Rows(cells, labels, np.ones(count, np.float32), np.arange(count), rng.choice(3, count, p=[0.2, 0.7, 0.1]))
