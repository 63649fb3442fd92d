"""Fit a regressor's prediction intervals: how far a target may lie on each side, and then the conformal scores."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from diwift_dist.arrays import Float64s
from diwift_dist.boosting.booster import train_booster
from diwift_dist.boosting.trees import as_arrays
from diwift_dist.model import Model
from diwift_dist.model.boosted import NO_NODE, BoostedHead, tree_inputs
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.intervals import FLOOR_MARGIN, TAIL, Intervals, Predicted, Sides, Spread, with_prediction
from diwift_dist.network.context import rows_to_hold
from diwift_dist.network.feature_design import design_tree_features
from diwift_dist.stability.summary import PartSource
from diwift_dist.tables.dataset import Dataset, uniform_rows
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.rows import Rows, RowSource
from diwift_dist.tables.scorable import measured_on
from diwift_dist.tasks import Binary, Regression, Task
from diwift_dist.tasks.numeric_losses import Gamma, Quantile
from diwift_dist.tasks.scaling import weighted_quantile

INTERVAL_PARTS = 3  # one in so many validation rows is set aside for them
INTERVAL_ROWS = 5000  # but about this many at most, which pins a coverage of 90% to within a point
INTERVAL_MIN_VALID_ROWS = 27  # with fewer, the rows set aside could not vouch for 90%

_SEED = 0  # the split follows the run's seed already, and every fit on one table must leave out the same rows
_TRAINING_ROWS = 20_000
_LARGEST_ERROR = 10.0  # in expected errors; one beyond it counts no more towards their size
_SHORTEST_REACH = 0.05  # of a side, in expected errors
_FEWEST_AT_FLOOR = 5  # rows, for the floor to be a value of its own
_ROUNDS, _PATIENCE = 200, 12
_SIZE_TREES = {"learning_rate": 0.12, "num_leaves": 8, "min_data_in_leaf": 30, "lambda_l2": 10}
_SIDE_TREES = {"learning_rate": 0.04, "num_leaves": 4, "min_data_in_leaf": 100, "lambda_l2": 1}


def set_aside(data: Dataset) -> tuple[Dataset, RowSource | None]:
    """The table that fits may see, and the validation rows that they may not. Classes and tiny tables keep them all."""
    if not isinstance(data.encoder.task, Regression) or len(data.valid) < INTERVAL_MIN_VALID_ROWS:
        return data, None
    parts = max(INTERVAL_PARTS, round(len(data.valid) / INTERVAL_ROWS))
    aside = PartSource(data.valid, 0, parts, _SEED)
    return replace(data, valid=replace(aside, complement=True), key=f"{data.key}/intervals-{parts}"), aside


def fit_intervals(model: Model, before_refit: Model, data: Dataset, aside: RowSource) -> Intervals:
    """Widths are learned from the errors of `before_refit`, which never trained on the validation rows.

    The rows in `aside` calibrate them for `model`.
    """
    count = rows_to_hold(len(model.encoder.names), _TRAINING_ROWS)
    valid = _rows(model, data.valid, count // 2)
    errors = _Errors.of(before_refit, _rows(model, data.train, count), valid)
    spread = Spread.fit(errors.predicted.values, errors.predicted.masks, np.abs(errors.residuals), errors.weights)
    intervals = Intervals(spread, np.zeros(0), np.zeros(0), _fit_sides(model, spread, errors))

    # Training rows flatter some routes more than others, which only the validation rows show.
    predicted, targets, weights = _outcomes(before_refit, valid)
    scores = intervals.scores_of(predicted, targets)
    missed = scores > weighted_quantile(scores, weights, 1 - 2 * TAIL)
    intervals = replace(intervals, spread=spread.evened(predicted.masks, missed, weights))
    return intervals.calibrated(*_outcomes(model, _rows(model, aside, 2 * INTERVAL_ROWS)))


def _rows(model: Model, source: RowSource, count: int) -> Rows:
    rows = uniform_rows(measured_on(source, model.masks), count, _SEED)
    return rows.take(rows.weights > 0)


def _outcomes(model: Model, rows: Rows) -> tuple[Predicted, Float64s, Float64s]:
    """With the rows' targets and weights."""
    assert rows.targets is not None
    predictions, masks = model.predict_with_mask(rows.cells)
    return Predicted(model.answers(predictions), rows.cells, masks), rows.targets, rows.weights.astype(np.float64)


@dataclass(frozen=True)
class _Errors:
    """Training rows, and after them the validation rows, which are `held_out`. Arrays are [rows].

    residuals: the target less its prediction. Those of training rows are scaled up to the size of the others, and
    weigh less the more that takes.
    """

    rows: Rows
    held_out: np.ndarray
    predicted: Predicted
    residuals: Float64s
    weights: Float64s

    @classmethod
    def of(cls, model: Model, train: Rows, valid: Rows) -> Self:
        rows, scale = Rows.concatenate([train, valid]), model.encoder.target_scale
        assert scale is not None
        held_out, (predicted, targets, weights) = np.arange(len(rows)) >= len(train), _outcomes(model, rows)
        reach = scale.limit * scale.step * np.maximum(model.encoder.exposures(rows.cells), 1)
        residuals = np.clip(targets, scale.origin - reach, scale.origin + reach) - predicted.values
        seen, new = (np.average(np.abs(residuals[part]), weights=weights[part]) for part in (~held_out, held_out))
        optimism = np.where(held_out, 1.0, max(new / seen, 1.0) if seen else 1.0)
        return cls(rows, held_out, predicted, residuals * optimism, weights / optimism**2)


def _fit_sides(model: Model, spread: Spread, errors: _Errors) -> Sides:
    """The size of an error is learned first, since every row tells of that and only a few tell of a tail."""
    predicted, weights, held_out = errors.predicted, errors.weights, errors.held_out
    relative = errors.residuals / spread(predicted.values, predicted.masks)
    sizes = np.minimum(np.abs(relative), _LARGEST_ERROR)
    cells, masks = with_prediction(predicted, spread)
    features = _features(model, replace(errors.rows, cells=cells, labels=sizes).take(~held_out))
    inputs = tree_inputs(features, cells, masks, np.where(held_out, 0, features.out_of_fold(errors.rows.ids)))
    every = np.arange(len(weights))

    def boosted(
        task: Task, shape: dict, labels: Float64s, start: float, rows: np.ndarray = every, shares: Float64s = weights
    ) -> tuple[BoostedHead, Float64s]:
        """Trees that add to `start`, and their sum for every row. `labels` and `shares` are those of `rows`."""
        train, valid = (
            {"data": inputs[rows[part]], "label": labels[part], "weight": shares[part] / shares[part].mean()}
            | {"init_score": np.full(part.sum(), start)}
            for part in (~held_out[rows], held_out[rows])
        )
        booster = train_booster(task, {**shape, "feature_pre_filter": False}, train, valid, _ROUNDS, _SEED, _PATIENCE)
        sums = np.asarray(booster.predict(inputs, raw_score=True, num_threads=1))
        return as_arrays(features, booster.dump_model()), start + sums

    size_trees, log_sizes = boosted(Regression(Gamma()), _SIZE_TREES, sizes, 0.0)
    heads, offsets = [size_trees], [0.0]

    assert errors.rows.targets is not None
    at_floor, floor_trees, floor_offset = errors.rows.targets == model.lowest_answer, [], []
    unbounded = np.zeros(len(weights), bool)  # the rows whose low end is the floor, so that none is missed below
    if _FEWEST_AT_FLOOR <= at_floor[~held_out].sum() < (~held_out).sum():
        floor_offset = [float(logit(np.average(at_floor, weights=weights)))]
        trees, log_odds = boosted(Binary(), _SIZE_TREES, at_floor.astype(np.float64), floor_offset[0])
        floor_trees, unbounded = [trees], FLOOR_MARGIN * expit(log_odds) > TAIL

    for sign, doubled in ((-1, every[:0]), (1, every[unbounded])):
        # Where no row is missed below, twice as many may be above. So half of each such row is put out of the tail.
        reaches = np.log(np.maximum(sign * relative / np.exp(log_sizes), _SHORTEST_REACH))
        labels = np.r_[reaches, np.full(len(doubled), np.log(_SHORTEST_REACH))]
        shares = np.r_[np.where(np.isin(every, doubled), 0.5, 1) * weights, weights[doubled] / 2]
        offsets.append(weighted_quantile(labels, shares, 1 - TAIL))
        task = Regression(Quantile(1 - TAIL))
        heads.append(boosted(task, _SIDE_TREES, labels, offsets[-1], np.r_[every, doubled], shares)[0])
    return Sides(_side_by_side([*heads, *floor_trees]), np.array([*offsets, *floor_offset]))


def _features(model: Model, rows: Rows) -> FeatureMap:
    """Of the columns that can be read, and of the prediction after them."""
    encoder = replace(model.encoder, columns=(*model.encoder.columns, Column("", "number")))
    readable = np.r_[model.selector.needed, True]
    return design_tree_features(encoder, rows, readable, np.zeros_like(readable))


def _side_by_side(heads: list[BoostedHead]) -> BoostedHead:
    """One head with an output for each. The shorter ones end in trees that add nothing."""
    rounds = max(head.values.shape[1] for head in heads)

    def joined(name: str) -> np.ndarray:
        arrays = [getattr(head, name) for head in heads]
        widths = [[(0, 0), (0, rounds - one.shape[1]), *[(0, 0)] * (one.ndim - 2)] for one in arrays]
        filler = NO_NODE if name == "feature" else 0
        return np.concatenate([np.pad(*pair, constant_values=filler) for pair in zip(arrays, widths, strict=True)])

    return BoostedHead(heads[0].features, *map(joined, ("feature", "threshold", "default_left", "children", "values")))
