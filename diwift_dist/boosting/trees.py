"""Train boosted trees with LightGBM on masked rows, and keep them as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s
from diwift_dist.boosting.booster import Arguments, train_booster
from diwift_dist.model.boosted import MAX_LEAVES, NO_NODE, BoostedHead, tree_inputs
from diwift_dist.model.features import FeatureKind, FeatureMap
from diwift_dist.model.predictors import NetworkHead
from diwift_dist.tables.rows import Masks, Rows, is_unfetched
from diwift_dist.tasks import Task

BOOSTING_RATE = 0.09  # with one output; it rises slowly with more
BOOSTING_ROWS_PER_LEAF = 120  # sets the leaves in a tree on small tables
BOOSTING_MIN_SAMPLES_LEAF = 10
BOOSTING_MIN_RATE_BINS = 24  # of a level's label rate, where there are many classes
BOOSTING_L2 = 5.0
BOOSTING_FEATURE_SHARE = 0.5  # considered at each split
BOOSTING_PATIENCE = 15  # rounds
AVERAGED_RATE_POWER, AVERAGED_ROUNDS_POWER = 0.2, 0.6  # on the boosters in an average, which give factors for each

_LARGEST = float(np.finfo(np.float32).max)
_BINS = 255  # LightGBM's own default
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Shape:
    """parameters: LightGBM's, in place of the usual ones. averaged: the boosters of which this will be one.

    Averaging takes away the boosters' noise but not their bias, so each goes well beyond what would suit it alone.
    patience_share: of its rounds, for which it waits for a gain. Late in a long run, noise hides a few rounds' gain.
    bins: the most for one input.
    """

    parameters: Arguments
    averaged: int = 1
    patience_share: float = 0.0
    bins: int = _BINS


USUAL_SHAPE = Shape({})


@dataclass(frozen=True)
class BoostingRows:
    """inputs: [rows, width], from `tree_inputs`. start: [rows, n_outputs], what the trees add to."""

    inputs: NDArray[np.float32]
    labels: NDArray
    weights: NDArray[np.float32]
    start: NDArray[np.float32]

    @staticmethod
    def concatenate(parts: Sequence["BoostingRows"]) -> "BoostingRows":
        return BoostingRows(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])))

    def with_pairs(self, rates: Float32s, shown: Masks) -> "BoostingRows":
        """With an input for each pair of categories. rates, shown: [rows, pairs]."""
        if not shown.shape[1]:
            return self
        return replace(self, inputs=np.c_[self.inputs, np.where(shown, rates, np.float32(np.nan))])

    @property
    def arguments(self) -> Arguments:
        return {"data": self.inputs, "label": self.labels, "weight": self.weights, "init_score": self.start.ravel("F")}


def boost(
    task: Task,
    features: FeatureMap,
    train: BoostingRows,
    valid: BoostingRows | None,
    directions: NDArray[np.int64],
    max_rounds: int,
    min_gain: float,
    seed: int,
    shape: Shape = USUAL_SHAPE,
) -> BoostedHead | None:
    """Stopped once the loss of any validation rows no longer falls by `min_gain`; None if no tree can split.

    directions: [columns], 1 or -1 where the output may only rise or fall with the column.
    """
    if not len(features.column):
        return None
    # Each class has a tree and a rate for every level. Out of fold those rates all differ, and would fill every bin.
    rate_bins = min(max(_BINS // task.n_outputs, BOOSTING_MIN_RATE_BINS), shape.bins)
    parameters: dict[str, Any] = {
        "learning_rate": BOOSTING_RATE * task.n_outputs**0.25,
        "num_leaves": int(np.clip(len(train.labels) // BOOSTING_ROWS_PER_LEAF, 4, MAX_LEAVES)),
        "min_data_in_leaf": BOOSTING_MIN_SAMPLES_LEAF,
        "lambda_l2": BOOSTING_L2 / task.n_outputs**0.5,
        "feature_fraction_bynode": BOOSTING_FEATURE_SHARE,
        "monotone_constraints": (directions[features.column] * (features.kind == FeatureKind.VALUE)).tolist(),
        "max_bin_by_feature": np.where(features.kind == FeatureKind.TABLE, rate_bins, shape.bins).tolist(),
        "feature_pre_filter": False,
        **shape.parameters,
    }
    parameters["learning_rate"] *= shape.averaged**AVERAGED_RATE_POWER
    training, validation = train.arguments, valid.arguments if valid else None
    stopping = BOOSTING_PATIENCE, min_gain, shape.averaged**AVERAGED_ROUNDS_POWER, shape.patience_share
    booster = train_booster(task, parameters, training, validation, max_rounds, seed, *stopping)
    head = as_arrays(features, booster.dump_model())
    return head if (head.feature != NO_NODE).any() else None


def as_arrays(features: FeatureMap, dump: Mapping[str, Any]) -> BoostedHead:
    """From `Booster.dump_model`, in which each round has one tree for each output."""
    outputs = dump["num_tree_per_iteration"]
    shape = (outputs, len(dump["tree_info"]) // outputs, MAX_LEAVES - 1)
    feature, threshold = np.full(shape, NO_NODE, np.int32), np.zeros(shape)
    default_left, children = np.zeros(shape, bool), np.zeros((*shape, 2), np.int8)
    values = np.zeros((*shape[:2], MAX_LEAVES), np.float32)

    def write(tree: tuple[int, int], node: Mapping[str, Any], counts: list[int]) -> int:
        """Returns the node's index. counts: the inner nodes and the leaves so far."""
        is_leaf = "leaf_value" in node
        index = counts[is_leaf]
        counts[is_leaf] += 1
        if is_leaf:
            values[*tree, index] = node["leaf_value"]
            return ~index
        feature[*tree, index], threshold[*tree, index] = node["split_feature"], node["threshold"]
        # Where training saw no NaN, LightGBM reads one as zero.
        default_left[*tree, index] = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        children[*tree, index] = [write(tree, node[side], counts) for side in ("left_child", "right_child")]
        return index

    for number, tree in enumerate(dump["tree_info"]):
        write((number % outputs, number // outputs), tree["tree_structure"], [0, 0])
    return BoostedHead(features, feature, _rounded_down(threshold), default_left, children, values)


def _rounded_down(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """A float32 is at most a threshold exactly where it is at most this."""
    nearest = thresholds.clip(-_LARGEST, _LARGEST).astype(np.float32)
    return np.nextafter(nearest, -_LARGEST, out=nearest, where=nearest > thresholds)


@dataclass(frozen=True)
class BoostingStart:
    """What the trees add to: a share of a network's outputs, and the rest from the intercept, [n_outputs]."""

    intercept: Float32s
    network: NetworkHead | None
    share: float

    @property
    def offset(self) -> Float32s:
        return (1 - self.share) * self.intercept

    def outputs(self, rows: Rows, masks: Masks, out_of_fold: bool) -> Float32s:
        outputs = np.tile(self.offset, (len(rows), 1))
        if self.network is not None and self.share:
            features = self.network.features
            inputs = features(rows.cells, masks, features.out_of_fold(rows.units) if out_of_fold else 0)
            outputs += self.share * self.network.from_inputs(inputs)
        return outputs


def boosting_rows(features: FeatureMap, start: BoostingStart, rows: Rows, masks: Masks, training: bool) -> BoostingRows:
    """Training rows get their levels' statistics out of fold."""
    inputs, outputs, masks = [], [], masks & ~is_unfetched(rows.cells)
    for first in range(0, len(rows), _BLOCK_ROWS):
        block, shown = rows.take(slice(first, first + _BLOCK_ROWS)), masks[first : first + _BLOCK_ROWS]
        inputs.append(tree_inputs(features, block.cells, shown, features.out_of_fold(block.units) if training else 0))
        outputs.append(start.outputs(block, shown, training))
    return BoostingRows(np.concatenate(inputs), rows.labels, rows.weights, np.concatenate(outputs))
