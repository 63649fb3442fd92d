"""Choose each column's features from a sample of training rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from diwift_dist import hyperparameters as hp
from diwift_dist.networks.features import Features, Kind
from diwift_dist.tables.batches import stratum_boosts
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.limits import ONE_HOT_LEVELS
from diwift_dist.tables.rows import Rows
from diwift_dist.tasks import Regression, Task

Array = NDArray[np.float64]
Feature = tuple[Kind, float, float]


def design_features(encoder: Encoder, rows: Rows) -> Features:
    columns, task = encoder.columns, encoder.task
    knots, scores = np.zeros((2, len(columns), hp.KNOTS), np.float32)
    weights = rows.weights.astype(np.float64)
    if not isinstance(task, Regression):  # rare classes often sit in the tails, which their extra weight spreads out
        weights = weights * stratum_boosts(np.bincount(rows.labels, rows.weights))[rows.labels]
    table: list[tuple[int, Kind, float, float]] = []
    for index, column in enumerate(columns):
        present = ~np.isnan(rows.cells[:, index])
        values = rows.cells[present, index].astype(np.float64)
        chosen: list[Feature] = [] if present.all() else [(Kind.MISSING, 0.0, 0.0)]
        if column.kind == "category":
            chosen += [(Kind.LEVEL, code, 0.0) for code in np.unique(values[values <= ONE_HOT_LEVELS])]
        elif len(values):
            knots[index], scores[index] = _normal_scores(values, weights[present])
            smooth = np.interp(values, knots[index], scores[index])
            chosen += [(Kind.SHOWN, 0.0, 0.0), (Kind.SMOOTH, 0.0, 0.0)]
            chosen += _steps(task, values, smooth, rows.labels[present])
            chosen += [(Kind.WAVE, phase, math.tau / period) for period in column.periods for phase in (0, math.pi / 2)]
        table += [(index, *feature) for feature in chosen]
    owner, kind, a, b = zip(*table, strict=True)
    parameters = [torch.tensor(np.array(values, np.float32)) for values in (a, b, np.zeros(len(table)), knots, scores)]
    features = Features(torch.tensor(owner), torch.tensor(kind), *parameters)
    batch = features.batch(rows.take(slice(4096)))
    means = batch.weights @ batch.inputs / batch.weights.sum()
    return replace(features, centre=means * (features.kind == Kind.RAMP))


def _normal_scores(values: Array, weights: Array) -> tuple[Array, Array]:
    """Knots of the map from a value to the normal score of its rank, which no skew or unit can change."""
    distinct, position = np.unique(values, return_inverse=True)
    mass = np.bincount(position, weights) / weights.sum()
    ranks = np.cumsum(mass) - mass / 2
    exact = ndtri(ranks)
    if len(distinct) > hp.KNOTS:
        chosen = np.unique(np.searchsorted(ranks, ndtr(np.linspace(exact[0], exact[-1], hp.KNOTS)) - 1e-12))
        chosen = chosen.clip(max=len(distinct) - 1)
        distinct, exact = distinct[chosen], exact[chosen]
    padding = (hp.KNOTS - len(distinct), 0)
    return np.pad(distinct, padding, "edge"), np.pad(exact, padding, "edge")


def _steps(task: Task, values: Array, smooth: Array, labels: NDArray) -> Iterator[Feature]:
    """Thresholds at which the labels' mean jumps in a way that a smooth curve misses."""
    distinct, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) > hp.MAX_STEP_CANDIDATES:
        bin_of = np.unique((np.cumsum(counts) - counts) * hp.MAX_STEP_CANDIDATES // len(values), return_inverse=True)[1]
    else:
        bin_of = np.arange(len(distinct))
    bins = bin_of[position]
    size = np.bincount(bins).astype(np.float64)
    if len(size) < 3 or labels.min() == labels.max():
        return
    means = (_bin_means if isinstance(task, Regression) else _bin_rates)(bins, labels, size)
    starts = np.flatnonzero(np.diff(bin_of)) + 1
    for cut in _jumps(np.bincount(bins, smooth) / size, means, size):
        low, high = distinct[starts[cut] - 1], distinct[starts[cut]]
        yield Kind.RAMP, low, 1 / (high - low)


def _bin_rates(bins: NDArray[np.intp], labels: NDArray, size: Array) -> Array:
    """[bins, outputs]: class rates under Anscombe's transform, which gives each a variance of 1 / size."""
    hits = np.stack([np.bincount(bins, labels == label) for label in np.unique(labels)], 1, dtype=np.float64)
    rates = 2 * np.arcsin(np.sqrt((hits + 0.375) / (size[:, None] + 0.75)))
    return rates[:, 1:] if hits.shape[1] == 2 else rates


def _bin_means(bins: NDArray[np.intp], labels: NDArray, size: Array) -> Array:
    """[bins, 1]: a numeric target's means, in units of its spread, which gives each a variance of at most 1 / size."""
    clipped = labels.astype(np.float64).clip(-hp.STEP_TARGET_CLIP, hp.STEP_TARGET_CLIP)
    return (np.bincount(bins, clipped) / size / (clipped.std() or 1.0))[:, None]


def _jumps(position: Array, means: Array, size: Array) -> list[int]:
    """Forward selection among steps between bins, by weighted least squares on their means."""
    root = np.sqrt(size)[:, None]
    target = means * root
    candidates = np.tri(len(size), len(size) - 1, -1) * root
    basis = np.linalg.qr(np.vander(position, min(4, len(size) - 1)) * root)[0]
    target, candidates = target - basis @ (basis.T @ target), candidates - basis @ (basis.T @ candidates)
    cuts: list[int] = []
    while len(cuts) < hp.MAX_STEP_FEATURES:
        lengths = np.square(candidates).sum(0) + 1e-6
        chi_square = np.square(candidates.T @ target).sum(1) / lengths
        best = int(chi_square.argmax())
        if chi_square[best] < hp.STEP_CHI_SQUARE + 2 * (target.shape[1] - 1):
            break
        cuts.append(best)
        direction = candidates[:, best, None] / np.sqrt(lengths[best])
        target = target - direction @ (direction.T @ target)
        candidates = candidates - direction @ (direction.T @ candidates)
    return sorted(cuts)
