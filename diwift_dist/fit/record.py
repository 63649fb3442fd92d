"""The last step of a fit: the decision threshold, and what the model keeps for review."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from diwift_dist.arrays import Float64s
from diwift_dist.config import Settings
from diwift_dist.config.run import adverse_side, known_positive, positive_index, required_adverse
from diwift_dist.costs.cost_table import cost_model
from diwift_dist.disclosure import withheld
from diwift_dist.evaluation.metrics import Outcomes
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.fit.decisions import check_decision, check_directions, check_stakes, with_threshold
from diwift_dist.fit.outage_calibration import with_outage_calibrations
from diwift_dist.model import Model
from diwift_dist.model.saved import ReviewRecord
from diwift_dist.model.tree import Tree
from diwift_dist.predict.scorer import allowed_columns
from diwift_dist.predict.usual_cells import profile_columns
from diwift_dist.review.reasons import for_model, read_reason_codes
from diwift_dist.review.rules import routes_taken, tree_of
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import RowSource
from diwift_dist.tables.scorable import measured_on

if TYPE_CHECKING:  # the stages need torch, and `rules` must work without it
    from diwift_dist.fit.stage import Fitted

ROUTE_SCORED_ROWS = 200_000  # about the most that give the routes' scores; a large model is slow to score


def check_saving(data: Dataset, settings: Settings) -> None:
    """Refuse, before any training, what `ready_to_save` would, and directions that the rows contradict."""
    classes = data.encoder.classes
    check_decision(classes, settings.decision)
    check_stakes(data, settings.decision)
    side = required_adverse if settings.review.reason_codes else adverse_side
    side(classes, settings.review.adverse, known_positive(classes, settings.decision))
    check_directions(data, settings)
    allowed_columns(data.encoder, settings.review.allow_changed)
    for_model(
        read_reason_codes(settings.review.reason_codes), data.encoder, cost_model(settings.selection, data.encoder)
    )


def ready_to_save(fitted: "Fitted", data: Dataset, settings: Settings, executor: Executor) -> Model:
    """The model with its threshold and its record, which are measured before any refit. No prediction changes."""
    model = replace(with_record(fitted.before_refit, data, settings, executor), predictor=fitted.model.predictor)
    return with_outage_calibrations(model, data, settings.seed)


def with_record(model: Model, data: Dataset, settings: Settings, executor: Executor) -> Model:
    """The same, for a model that has not trained on the validation rows."""
    model = with_threshold(model, data.valid, settings.decision, executor)  # unless its routes were set for one
    review = settings.review
    rows, scores = measure_routes(model, data.valid, executor) if isinstance(model.selector, Tree) else ((), ())
    positive = positive_index(model.encoder.classes, settings.decision)
    plausible, usual = profile_columns(model, data, review, executor)
    record = ReviewRecord(
        review.on_suspect_input,
        review.suspect_kinds,
        plausible,
        positive,
        adverse_side(model.encoder.classes, review.adverse, known_positive(model.encoder.classes, settings.decision)),
        for_model(read_reason_codes(review.reason_codes), model.encoder, model.cost_model),
        rows,
        scores,
        usual=usual,
        allow_changed=allowed_columns(model.encoder, review.allow_changed),
        explore=review.explore,
    )
    return replace(model, review=record)


def measure_routes(
    model: Model, source: RowSource, executor: Executor | None = None
) -> tuple[tuple[int, ...], tuple[float | None, ...]]:
    """For each route, its rows and its accuracy or mean absolute error; None where that is withheld."""
    source = measured_on(source, model.masks)
    totals = (executor or SerialExecutor()).map(partial(_route_totals, model, source), range(source.shard_count))
    sizes, scored, masses, sums = np.sum(totals, 0).tolist()
    means = (
        None if hidden else total / mass for total, mass, hidden in zip(sums, masses, withheld(scored), strict=True)
    )
    return tuple(map(int, sizes)), tuple(means)


def _route_totals(model: Model, source: RowSource, shard: int) -> Float64s:
    """[4, routes]: the rows; and those that are scored, their weight, and their weighted scores."""
    rows, count = source.shard(shard), int(tree_of(model).is_leaf.sum())
    taken, spaced = routes_taken(model, rows.cells), slice(None, None, math.ceil(len(source) / ROUTE_SCORED_ROWS) or 1)
    sizes, outcomes = np.bincount(taken, rows.weights > 0, count), Outcomes.of(model, rows.take(spaced))[0]
    scores = np.abs(outcomes.residuals) if outcomes.is_regression else outcomes.decisions == outcomes.truth
    totalled = outcomes.weights > 0, outcomes.weights, outcomes.weights * scores
    return np.array([sizes, *(np.bincount(taken[spaced], each, count) for each in totalled)], float)
