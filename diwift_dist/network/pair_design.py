"""Choose the pairs of categories whose label rates the boosted trees get, and work those rates out.

Trees find the interactions of small categories by themselves. They cannot single out one manager with one resource.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from diwift_dist.arrays import Float32s
from diwift_dist.model.features import MANY_LEVELS, FeatureKind, FeatureMap, fold_of
from diwift_dist.model.pairs import PairRates, pair_keys
from diwift_dist.network.label_rates import LEVEL_FOLDS, level_statistics
from diwift_dist.tables.encoder import LARGEST_CELL, Encoder
from diwift_dist.tables.rows import Masks, Rows
from diwift_dist.tasks import Task

Pairs = Sequence[Sequence[int]]

MAX_PAIRS = 24
_PAIRED_COLUMNS = 10  # the categories with the most levels
_JUDGED_VALUES = 3_000_000  # rows times inputs
_FEWEST_ROWS = 200  # that read both columns
_FEWEST_SHARING = 2  # rows or entities, for a pair of levels to have a rate; that of one would give away its label
_EVIDENCE = 3.0  # standard errors


def fit_pairs(task: Task, pairs: Pairs, rows: Rows) -> tuple[tuple[PairRates, ...], Float32s]:
    """The rates for new rows, and [rows, pairs]: those for these rows, each without its own fold.

    A pair's rates are those of a category whose levels are the pairs that occur.
    """
    fitted, out_of_fold = [], np.full((len(rows), len(pairs)), np.nan, np.float32)
    for at, (first, second) in enumerate(pairs):
        known = ~np.isnan(keys := pair_keys(rows.cells, first, second)[:, 0])
        unseen = PairRates(first, second, np.zeros(1, np.int32), np.zeros(1, np.float32))
        if not known.any():
            fitted.append(unseen)
            continue
        found, codes = np.unique(keys[known].astype(np.int32), return_inverse=True)
        coded = replace(replace(rows, cells=rows.cells[:, :0]).take(known), cells=codes[:, None].astype(np.float32))
        tables = level_statistics(task, coded, 0, len(found), out_of_fold=True)[:, 0]
        tables = np.where(np.abs(tables) < 1e-9, 0, tables).astype(np.float32)  # as for a pair that was never seen
        folds, counts = fold_of(coded.units, LEVEL_FOLDS), np.zeros((LEVEL_FOLDS, len(found)), np.int64)
        distinct = np.unique(np.c_[coded.units, codes], axis=0, return_index=True)[1]
        np.add.at(counts, (folds[distinct], codes[distinct]), 1)
        tables *= counts.sum(0) - np.pad(counts, ((1, 0), (0, 0))) >= _FEWEST_SHARING
        out_of_fold[known, at] = tables[1 + folds, codes]
        kept = counts.sum(0) >= _FEWEST_SHARING
        fitted.append(PairRates(first, second, found[kept], tables[0, kept]) if kept.any() else unseen)
    return tuple(fitted), out_of_fold


def candidate_pairs(encoder: Encoder, readable: Masks) -> Pairs:
    """One of the two has many levels. With several classes there are none, since each would need its own rate."""
    sizes = np.array([len(column.levels) for column in encoder.columns]) * readable * (encoder.task.n_outputs == 1)
    largest = [at for at in np.argsort(-sizes, kind="stable")[:_PAIRED_COLUMNS].tolist() if sizes[at] > 1]
    return [[first, second] for first, second in combinations(largest, 2) if sizes[first] > MANY_LEVELS]


def telling_pairs(task: Task, candidates: Pairs, features: FeatureMap, rows: Rows, masks: Masks) -> Pairs:
    """The candidates whose rates clearly tell what a linear model of the trees' other inputs does not, best first."""
    first = slice(_JUDGED_VALUES // max(features.width, 1))
    rows, masks = rows.take(first), masks[first]
    inputs = features(rows.cells, None, features.out_of_fold(rows.units)).clip(-8, 8)
    root = np.sqrt(rows.weights.astype(np.float64))[:, None]
    basis, sizes, _ = np.linalg.svd(np.c_[np.ones(len(rows)), inputs] * root, full_matrices=False)
    basis = basis[:, sizes > 1e-9 * sizes[0]]
    left = np.c_[rows.labels, np.nan_to_num(fit_pairs(task, candidates, rows)[1])] * root
    left -= basis @ (basis.T @ left)
    unit = np.unique(rows.units, return_inverse=True)[1]

    def evidence(at: int) -> float:
        both = masks[:, candidates[at]].all(1)
        gains = np.bincount(unit, left[:, 0] * left[:, 1 + at] * both).astype(np.float64)
        # Two rows that share a pair each count the other, which doubles the variance.
        return gains.sum() / max(np.sqrt(2 * gains @ gains), 1e-30) if both.sum() >= _FEWEST_ROWS else 0.0

    found = np.array([evidence(at) for at in range(len(candidates))])
    return [candidates[at] for at in np.argsort(-found, kind="stable")[:MAX_PAIRS] if found[at] > _EVIDENCE]


def with_pair_features(features: FeatureMap, count: int) -> FeatureMap:
    """For cells that are `widened` by that many pairs, each of which is a feature as it stands."""
    added = {"column": len(features.knots) + np.arange(count), "kind": FeatureKind.VALUE, "centre": 0}
    added |= {"a": -LARGEST_CELL, "b": LARGEST_CELL}
    changed = {
        name: np.append(old := getattr(features, name), np.full(count, new, old.dtype)) for name, new in added.items()
    }
    changed |= {name: np.pad(getattr(features, name), ((0, count), (0, 0))) for name in ("knots", "scores")}
    return replace(features, **changed)
