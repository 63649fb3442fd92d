"""Models whose every answer is known in advance, so that the figures computed from them can be checked."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from diwift_dist.config import Settings
from diwift_dist.evaluation.assessment import HeldOut, Rivals, assess
from diwift_dist.executor import SerialExecutor
from diwift_dist.model import Model
from diwift_dist.model.head import Head
from diwift_dist.model.predictors import Blend
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.tables.encoder import Column, Encoder
from diwift_dist.tables.rows import Rows
from diwift_dist.tasks.scaling import TargetScale

ENCODER = Encoder((Column("score", "number"), Column("extra", "number")), np.array(["bad", "good"]))
PRICES = replace(ENCODER, classes=np.array([]), target_scale=TargetScale(origin=1000.0, step=10.0, limit=1e6))


@dataclass(frozen=True)
class Formula(Head):
    """A function of the cells, in which hidden and missing ones are zero."""

    function: object

    def raw_predict(self, cells, masks):
        raw = self.function(np.nan_to_num(cells.astype(np.float64)))
        return raw if raw.ndim == 2 else raw[:, None]

    def to_saved(self):
        return {"kind": "formula"}


def hand_made(encoder, tree, function, **fields):
    predictor = Blend((Formula(function),), np.ones(1), np.zeros(encoder.task.n_outputs))
    return Model(encoder, tree, predictor, "routed", [], **fields)


def known_model(slope=1.0, encoder=ENCODER, **fields):
    """The first cell, times `slope`, is the raw output. The second is read where the first is above zero."""
    tree = Tree.branch(ThresholdSplit(0, 0.0), Tree.leaf([True, False]), Tree.leaf([True, True]))
    return hand_made(encoder, tree, lambda cells: slope * cells[:, 0], **fields)


@dataclass(frozen=True)
class Sharded:
    rows: Rows
    shard_count: int = 1

    @property
    def stratum_counts(self):
        return np.bincount(self.rows.strata, minlength=2)

    def __len__(self):
        return len(self.rows)

    def shard(self, index):
        return self.rows.take(slice(index, None, self.shard_count))


def calibrated_rows(count, shift=0.0, seed=0):
    """Rows on which known_model() states the true probabilities."""
    rng = np.random.default_rng(seed)
    cells = (2 * rng.normal(size=(count, 2)) + shift).astype(np.float32)
    labels = (rng.random(count) < expit(cells[:, 0])).astype(np.int64)
    return Rows(cells, labels, np.ones(count, np.float32), np.arange(count), rng.choice(3, count, p=[0.2, 0.7, 0.1]))


def priced_rows(count, seed=0):
    """Rows on which known_model(encoder=PRICES) is unbiased, and errs three times as much on its second route."""
    rows = calibrated_rows(count, seed=seed)
    labels = rows.cells[:, 0] + np.where(rows.cells[:, 0] > 0, 1.5, 0.5) * np.random.default_rng(1).normal(size=count)
    bins, targets = np.digitize(labels, [-2, 0, 2]), PRICES.decode_targets(labels)
    return replace(rows, labels=labels.astype(np.float32), bins=bins, targets=targets)


def assessed(model, rows, settings=(), shards=1, audit=(), split="test", segments=("east", "north", "west"), **rivals):
    """`audit` maps a column to a function that gives the groups of row ids."""
    held_out = HeldOut(
        Sharded(rows, shards),
        split,
        {"train": 5000, "valid": 1000, "test": len(rows)},
        lambda kept: {name: groups(kept.ids) for name, groups in dict(audit).items()},
        "region",
        segments,
    )
    return assess(model, Rivals(**rivals), held_out, Settings().updated(dict(settings)), SerialExecutor())
