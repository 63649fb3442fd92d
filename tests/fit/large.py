"""A small table that is fitted as a large one is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diwift_dist.config import Settings
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.rows import DerivedSource
from tests.support import BRIEF

SETTINGS = Settings().updated(BRIEF | {"workers": 2})


@dataclass(frozen=True)
class Sharded(DerivedSource):
    shards: int

    @property
    def shard_count(self):
        return self.shards

    def shard(self, index):
        return self.source.shard(0).take(slice(index, None, self.shards))


def as_if_large(monkeypatch):
    """A stage then holds 1,000 rows."""
    for name, value in {
        "network.context.DESIGN_CELLS": 0,
        "fit.select.BEYOND_SAMPLE_ROWS": 1000,
        "fit.large_selection.FIRST_WIDENING_ROWS": 2000,
        "fit.boost.LEAST_PART_ROWS": 1000,
        "fit.boost.GROWTH": 2,
        "fit.boost.MOST_ROUNDS": 40,
    }.items():
        monkeypatch.setattr(f"diwift_dist.{name}", value)


def table(rows, seed):
    """A chequerboard, a shop's own rate, and a rare kind of row in which another number matters."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    shop, rare = rng.integers(0, 50, rows), rng.random(rows) < 0.05
    score = frame["a"] + frame["b"] + np.sign(np.sin(3 * frame["a"]) * frame["b"]) + shop % 3 - 1
    score += 6 * rare * frame["c"] + rng.logistic(size=rows) / 2
    return frame.assign(shop=[f"s{code}" for code in shop], kind=np.where(rare, "rare", "usual")), score.to_numpy()


def dataset(labelled=lambda score: score > 0, **options):
    (train, train_score), (valid, valid_score) = table(5000, 0), table(2000, 1)
    return dataset_from_frames(train, labelled(train_score), valid, labelled(valid_score), **options)
