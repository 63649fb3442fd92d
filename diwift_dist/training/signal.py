"""Whether the columns say anything about the labels. A model is replaced by one that reads nothing only if not."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from diwift_dist import hyperparameters as hp
from diwift_dist.model.features import Kind
from diwift_dist.networks.features import Features
from diwift_dist.tables.batches import sample
from diwift_dist.tables.rows import Cells, Masks, Rows
from diwift_dist.training.context import TrainingContext

_SHUFFLES = 399
_MAX_VALUES = 2_000_000  # rows times features
_SHUFFLES_AT_ONCE = 50
_LEVEL_PRIOR_ROWS = 10.0  # added to each level's count, so that those of a few rows count for less


def outputs_beat_chance(context: TrainingContext, outputs: Tensor) -> bool:
    """Whether outputs for the validation sample go with its labels more than chance allows (a score test)."""
    valid = context.valid_sample
    shares = (valid.weights / valid.weights.sum()).double()
    scores, hits = (
        values.double() - shares @ values.double() for values in (outputs, context.loss.targets(valid.labels))
    )
    agreement = shares @ (scores * hits).sum(1)
    chance_variance = ((scores.T * shares @ scores) * (hits.T * shares @ hits)).sum() * shares.square().sum()
    return len(valid) < hp.SIGNAL_MIN_ROWS or bool(agreement > hp.SIGNAL_STANDARD_ERRORS * chance_variance.sqrt())


def columns_beat_chance(context: TrainingContext, features: Features, allowed: Masks) -> bool:
    """A permutation test on training and validation rows together, which a handful of positive rows can pass.

    It asks whether the strongest feature, or all of them together, go with the labels more than with shuffled ones.
    Steps and label rates were made from the labels, so they are left out. Categories with too many levels to have a
    feature for each get a third statistic, over all their levels.
    """
    fitted = features.fitted
    many_levels = np.unique(fitted.column[(fitted.kind == Kind.TABLE) & allowed[fitted.column]])
    fitted = fitted.subset(allowed[fitted.column] & ~np.isin(fitted.kind, (Kind.RAMP, Kind.TABLE, Kind.SHOWN)))
    if not fitted.width:
        return False
    count = min(max(_MAX_VALUES // fitted.width, 256), hp.SAMPLE_ROWS)
    rows = Rows.concatenate([sample(part, count, context.seed("signal")) for part in (context.train, context.valid)])
    inputs, targets = fitted(rows.cells), context.loss.targets(torch.tensor(rows.labels)).float().numpy()
    inputs = inputs - inputs.mean(0)
    variances = inputs.var(0) + hp.SIGNAL_VARIANCE_FLOOR
    errors = rows.weights[:, None] * (targets - np.average(targets, 0, rows.weights).astype(np.float32))
    levels = _level_sums(rows.cells[:, many_levels])
    rng = np.random.default_rng(context.seed("shuffles"))
    orders = [np.arange(len(rows)), *(rng.permutation(len(rows)) for _ in range(_SHUFFLES))]
    statistics = []
    for start in range(0, len(orders), _SHUFFLES_AT_ONCE):
        shuffled = errors[np.stack(orders[start : start + _SHUFFLES_AT_ONCE])]
        squares = np.square(np.tensordot(shuffled, inputs, (1, 0))).sum(1) / variances
        by_level = [np.square(levels @ one).sum() for one in shuffled]
        statistics.append(np.c_[squares.max(1), squares.sum(1), by_level])
    found = np.concatenate(statistics)
    return bool((found >= found[0]).mean(0).min() <= hp.SIGNAL_LEVEL)


def _level_sums(codes: Cells) -> csr_array:
    """[levels, rows], from [rows, columns]: adds up each level's rows, scaled so that their squares weigh alike."""
    rows, columns = np.nonzero(~np.isnan(codes))
    pairs = codes[rows, columns].astype(np.int64) * codes.shape[1] + columns
    _, level, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    return csr_array(((counts[level] + _LEVEL_PRIOR_ROWS) ** -0.5, (level, rows)), (len(counts), len(codes)))
