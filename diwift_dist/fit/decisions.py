"""What follows the positive class: monotone directions, checked against the rows, and the decision threshold."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.config import Settings
from diwift_dist.config.run import DecisionSettings, positive_index, required_positive
from diwift_dist.costs.payoff import Payoff
from diwift_dist.errors import InputError
from diwift_dist.estimates import mean
from diwift_dist.evaluation.outcomes import score_split
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.model import Model
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Column, Encoder, ordinary
from diwift_dist.tables.rows import Cells, RowSource, sample, scan
from diwift_dist.tables.scorable import measured_on
from diwift_dist.tables.text import quoted
from diwift_dist.tasks.metrics import Ranking

_CLEARLY = 3.5  # standard errors, which a column with no effect reaches once in 4,000 tables
_ROWS, _CELLS = 20_000, 5_000_000  # the most that are sampled
_CONTROLS = 40  # the most columns that a trend is judged beside
_NEAR_COPY = 0.9  # a rank correlation
logger = logging.getLogger(__name__)


def for_second_class(settings: Settings, encoder: Encoder) -> Settings:
    """With the directions as the predictor takes them. Its output is the log-odds of the second class."""
    monotone = settings.selection.monotone
    if not any(monotone.values()) or required_positive(encoder.classes, settings.decision, "The directions depend"):
        return settings
    return settings.updated({"selection.monotone": {name: -sign for name, sign in monotone.items()}})


def check_directions(data: Dataset, settings: Settings) -> None:
    """Refuse a direction that the training rows clearly contradict, unless it is confirmed."""
    selection, encoder = settings.selection, data.encoder
    if undirected := [name for name in selection.confirmed_directions if not selection.monotone.get(name)]:
        raise InputError(f"The direction of {quoted(undirected)} is confirmed, but none is given for it")
    signs = np.array([selection.monotone.get(name, 0) for name in encoder.names])
    signs[encoder.categorical] = 0
    if not signs.any() or len(encoder.classes) > 2:  # `check_constraints` refuses categories and many classes
        return
    positive = required_positive(encoder.classes, settings.decision, "The directions depend")
    against = _contradicted(data, signs if positive else -signs, settings.seed)
    if not (names := [name for name in against if name not in selection.confirmed_directions]):
        return
    two_classes, rises = len(encoder.classes) == 2, selection.monotone[names[0]] > 0
    subject = f"the probability of {encoder.classes.tolist()[positive]!r}" if two_classes else "the target"
    raise InputError(
        f"The training rows contradict the direction of {quoted(names)}: {subject} is to "
        f"{'rise' if rises else 'fall'} with {names[0]!r}, but clearly {'falls' if rises else 'rises'}. "
        f"{'A direction binds the positive class. ' * two_classes}Reverse it, or keep it with --confirm-direction COL "
        f"(in Python, confirmed_directions={names!r})"
    )


def _contradicted(data: Dataset, signs: Float64s, seed: int) -> list[str]:
    """By a linear model of the label on the columns' ranks, so that a trend which other columns explain is no ground.

    Near copies hide each other's trend, so a column is not judged beside those of its copies that have a direction.
    Where no single trend is clear, the directions are judged together, as they are wrong together for the other class.
    """
    columns = data.encoder.columns
    rows = sample(data.train, min(_ROWS, _CELLS // len(columns)), derive_seed(seed, "directions"))
    label, weights = pd.Series(rows.labels).rank(pct=True).to_numpy(), rows.weights.astype(np.float64)
    scores = np.column_stack([_scores(column, rows.cells[:, at], label) for at, column in enumerate(columns)])
    scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-12)
    strongest = np.argsort(-np.abs(label @ scores), kind="stable")[: min(_CONTROLS, len(rows) // 20)]
    directed, free = np.flatnonzero(signs), signs[strongest] == 0
    trends = np.zeros(len(directed))
    for place, at in enumerate(directed):
        unlike = (np.abs(scores[:, at] @ scores[:, strongest]) < _NEAR_COPY) & (strongest != at)
        trends[place] = signs[at] * _trend(scores[:, at], scores[:, strongest[free | unlike]], label, weights)
    against = trends < -_CLEARLY
    if not against.any() and _trend(scores @ signs, scores[:, strongest[free]], label, weights) < -_CLEARLY:
        against = trends < 0
    return [columns[at].name for at in directed[against]]


def _scores(column: Column, cells: Cells, label: Float64s) -> Float64s:
    """[rows], centred: a number's rank, or the mean label of a category with enough rows; and else zero."""
    if column.categorical:
        codes, centred = np.nan_to_num(cells + 1).astype(int), label - label.mean()
        counts = np.bincount(codes)[codes]
        return np.bincount(codes, centred)[codes] / counts * (counts >= 20)
    ranks = pd.Series(ordinary(cells)).rank(pct=True)
    return (ranks - ranks.mean()).fillna(0).to_numpy()


def _trend(scores: Float64s, controls: Float64s, label: Float64s, weights: Float64s) -> float:
    """The label's slope on `scores` given the controls, in standard errors that allow for unequal noise."""
    root = np.sqrt(weights)[:, None]
    design, both = root * np.c_[np.ones(len(label)), controls], root * np.c_[scores, label]
    own, unexplained = (both - design @ np.linalg.lstsq(design, both)[0]).T
    if own @ own <= 1e-9 * (both[:, 0] @ both[:, 0]):  # the controls hold a copy of it
        return 0.0
    products = own * unexplained
    return float(products.sum() / max(np.linalg.norm(products), 1e-9))


def check_decision(classes: NDArray, settings: DecisionSettings) -> None:
    """Refuse, before any training, settings that these classes cannot meet."""
    if len(classes) != 2 and (settings.sets_threshold or settings.positive is not None):
        found = f"the label has {len(classes)}" if len(classes) else "this is regression"
        raise InputError(f"Costs of errors, an alert budget and a positive class need two classes; {found}.")
    if settings.alert_budget is not None:
        required_positive(classes, settings, "The alerts of a budget depend")
    elif len(set(settings.error_costs)) > 1:
        required_positive(classes, settings, "The costs of errors depend")
    positive_index(classes, settings)


def check_stakes(data: Dataset, settings: DecisionSettings) -> None:
    """Refuse a stake that is no column of amounts, or that some row lacks."""
    if (payoff := Payoff.of(settings, data.encoder)) and payoff.stakes:
        for split, source in {"training": data.train, "validation": data.valid, "test": data.test}.items():
            for rows in () if source is None else scan(source):
                payoff.check_stakes(rows, split)


def with_threshold(
    model: Model, valid: RowSource, settings: DecisionSettings, executor: Executor | None = None
) -> Model:
    """With the payoff and threshold that the settings ask for; unchanged if they ask for none, or it has its own."""
    classes = model.encoder.classes
    check_decision(classes, settings)
    if not settings.sets_threshold or model.has_threshold:
        return model
    if payoff := Payoff.of(settings, model.encoder):
        model = replace(model, payoff=payoff, threshold=payoff.threshold)
        if payoff.stakes:
            return model
    positive = positive_index(classes, settings)
    kept = score_split([model], measured_on(valid, model.masks), executor or SerialExecutor()).scores[0].kept
    # A saved threshold is always on the second class. Negating, unlike 1 - p, keeps every score distinct.
    sign = 1 if positive else -1
    is_positive, scores = kept.truth == positive, sign * kept.probabilities[:, 1]
    ranking = Ranking(is_positive, scores, kept.weights)
    thresholds = _thresholds(sign * ranking.scores, positive)
    if settings.alert_budget is not None:
        alerts = ranking.true_positives + ranking.false_positives
        levels = np.searchsorted(alerts, settings.alert_budget * alerts[-1] * (1 + 1e-12), side="right")
        if levels == 0:
            logger.warning("No threshold raises any alert within the budget: too many rows share the highest score.")
        return replace(model, threshold=float(thresholds[levels]))

    (miss, _), (false_alert, _) = settings.error_costs
    costs = np.append(0, false_alert * ranking.false_positives - miss * ranking.true_positives)
    observed = float(thresholds[costs.argmin()])
    calibrated = (false_alert if positive else miss) / (false_alert + miss)

    def row_costs(threshold: float) -> Float64s:
        alerted = (sign * scores >= threshold) == positive
        return false_alert * (alerted & ~is_positive) + miss * (~alerted & is_positive)

    # For calibrated probabilities the costs alone fix the best threshold. The cheapest one on the validation rows
    # has been fitted to their noise, so it must win clearly.
    saving = mean(row_costs(calibrated) - row_costs(observed), kept.weights)
    return replace(model, threshold=observed if saving.value > 3 * saving.standard_error else calibrated)


def _thresholds(levels: Float64s, positive: int) -> Float64s:
    """Threshold k alerts on the first k levels, which are probabilities of the second class in order of alarm."""
    ascending = np.sort(levels)
    below, above = ascending[:-1], ascending[1:]
    between = np.maximum((below + above) / 2, np.nextafter(below, 2))
    thresholds = np.concatenate([ascending[:1], between, np.nextafter(ascending[-1:], 2)])
    return thresholds[::-1] if positive else thresholds
