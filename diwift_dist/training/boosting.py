"""Train boosted trees with LightGBM, and keep them as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diwift_dist import hyperparameters as hp
from diwift_dist.model.boosted import MAX_LEAVES, NO_NODE, BoostedHead
from diwift_dist.model.features import FeatureMap, Kind
from diwift_dist.tasks import Binary, Multiclass, Task

_LARGEST = float(np.finfo(np.float32).max)
_BINS = 255  # LightGBM's own default


@dataclass(frozen=True)
class BoostingRows:
    """inputs: [rows, width], from `tree_inputs`. start: [rows, n_outputs], what the trees add to."""

    inputs: NDArray[np.float32]
    labels: NDArray
    weights: NDArray[np.float32]
    start: NDArray[np.float32]


def boost(
    task: Task,
    features: FeatureMap,
    train: BoostingRows,
    valid: BoostingRows,
    directions: NDArray[np.int64],
    max_rounds: int,
    min_gain: float,
    seed: int,
) -> BoostedHead | None:
    """Stopped once the validation loss no longer falls by `min_gain`; None if no tree can split.

    directions: [columns], 1 or -1 where the output may only rise or fall with the column.
    """
    import lightgbm  # after torch, and always on one thread: see docs/install.md

    # Each class has a tree and a rate for every level. Out of fold those rates all differ, and would fill every bin.
    rate_bins = max(_BINS // task.n_outputs, hp.BOOSTING_MIN_RATE_BINS)
    parameters = _objective(task) | {
        "learning_rate": hp.BOOSTING_RATE * task.n_outputs**0.25,
        "num_leaves": int(np.clip(len(train.labels) // hp.BOOSTING_ROWS_PER_LEAF, 4, MAX_LEAVES)),
        "min_data_in_leaf": hp.BOOSTING_MIN_SAMPLES_LEAF,
        "lambda_l2": hp.BOOSTING_L2 / task.n_outputs**0.5,
        "feature_fraction_bynode": hp.BOOSTING_FEATURE_SHARE,
        "monotone_constraints": (directions[features.column] * (features.kind == Kind.VALUE)).tolist(),
        "max_bin_by_feature": np.where(features.kind == Kind.TABLE, rate_bins, _BINS).tolist(),
        "feature_pre_filter": False,
        "force_col_wise": True,
        "deterministic": True,
        "num_threads": 1,
        "verbosity": -1,
        "seed": seed % 2**31,
    }
    training, validation = (
        lightgbm.Dataset(
            rows.inputs, rows.labels, weight=rows.weights, init_score=rows.start.ravel("F"), params=parameters
        )
        for rows in (train, valid)
    )
    stop = lightgbm.early_stopping(hp.BOOSTING_PATIENCE, verbose=False, min_delta=min_gain)
    booster = lightgbm.train(parameters, training, max_rounds, [validation], callbacks=[stop])
    head = as_arrays(features, booster.dump_model())
    return head if (head.feature != NO_NODE).any() else None


def _objective(task: Task) -> dict[str, object]:
    if isinstance(task, Multiclass):
        return {"objective": "multiclass", "num_class": task.n_classes}
    return {"objective": "binary" if isinstance(task, Binary) else "regression"}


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
