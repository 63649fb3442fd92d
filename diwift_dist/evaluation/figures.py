"""Each task's own figures: decisions, calibration, curves and gains for classes; bands and coverage for a number."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.config.run import DecisionSettings, positive_index
from diwift_dist.disclosure import MIN_GROUP_ROWS, band_ends, even_bands
from diwift_dist.estimates import Interval, proportion
from diwift_dist.evaluation.metrics import Outcomes
from diwift_dist.evaluation.outcomes import Scores
from diwift_dist.evaluation.schema import (
    Calibration,
    CalibrationBin,
    ClassCurves,
    Coverage,
    Curves,
    Decision,
    DecisionRates,
    Details,
    Evaluation,
    GainsBand,
    LossFacts,
    PredictionBand,
    RankOrdering,
)
from diwift_dist.model import Model
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Rows
from diwift_dist.tasks.metrics import Ranking, rankings

CURVE_CLASSES = 6
CURVE_POINTS = 160
CALIBRATION_BINS = 10
GAINS_BANDS = 10


def add_class_figures(
    evaluation: Evaluation,
    details: Details,
    model: Model,
    ours: Scores,
    reference: Scores | None,
    settings: DecisionSettings,
) -> None:
    """`reference` is what the model with every column said of the same rows."""
    classes, positive = evaluation["classes"], positive_index(model.encoder.classes, settings)
    ranked, theirs = _rankings(ours, positive), _rankings(reference, positive)
    rate = settings.false_positive_rate
    evaluation["decision"] = _decision(model, ours, settings)
    evaluation["calibration"] = calibration(ours.kept, positive)
    evaluation["recall_at_false_positive_rate"] = {
        "rate": rate,
        "recall": _mean_recall(ranked, rate),
        "no_selection": _mean_recall(theirs, rate),
    }
    if len(classes) == 2 and ranked:
        evaluation["rank_ordering"] = rank_ordering(ranked[positive], ours.kept.clusters)
    if reference is not None:
        share, interval = ours.kept.proportion(ours.kept.decisions == reference.kept.decisions)
        evaluation["agreement_with_no_selection"] = {"value": share, "interval": interval}
    drawn = ranked if len(ours.kept) >= MIN_GROUP_ROWS else ()
    for label in sorted(drawn, key=lambda label: -ranked[label].true_positives[-1])[:CURVE_CLASSES]:
        pair: ClassCurves = {
            "label": classes[label],
            "model": curves(ranked[label]),
            "no_selection": curves(theirs[label]) if theirs else None,
        }
        details["curves"].append(pair)


def _rankings(scores: Scores | None, positive: int) -> dict[int, Ranking]:
    if scores is None:
        return {}
    return rankings(scores.kept.truth, scores.kept.probabilities, scores.kept.weights, positive)


def _mean_recall(ranked: Mapping[int, Ranking], false_positive_rate: float) -> float | None:
    return float(np.mean([each.recall_at(false_positive_rate) for each in ranked.values()])) if ranked else None


def _decision(model: Model, scores: Scores, settings: DecisionSettings) -> Decision:
    classes, counts = model.encoder.classes, scores.sums["confusion"]
    positive = positive_index(classes, settings)
    proportions = decision_proportions(scores.kept, positive)
    decision: Decision = {
        "positive": str(classes.tolist()[positive]) if len(classes) == 2 else None,
        "threshold": model.threshold,
        "settings": settings.model_dump(),
        **decision_rates(counts, positive),
        "intervals": {name: each and each[1] for name, each in proportions.items()},
        "confusion": counts.tolist(),
    }
    if model.payoff is not None:
        per_row, constant = float(scores.mean("error_cost")), float(scores.mean("at_risk").min())
        decision["error_cost"] = {"per_row": per_row, "no_model": constant}
    return decision


def decision_rates(counts: Float64s, positive: int) -> DecisionRates:
    """From weighted counts of label by decision."""
    rates: DecisionRates = {"accuracy": _ratio(np.trace(counts), counts.sum())}
    if len(counts) == 2:
        found, false_alerts = counts[positive, positive], counts[1 - positive, positive]
        rates |= {
            "alert_rate": _ratio(found + false_alerts, counts.sum()),
            "precision": _ratio(found, found + false_alerts),
            "recall": _ratio(found, counts[positive].sum()),
            "false_positive_rate": _ratio(false_alerts, counts[1 - positive].sum()),
        }
    return rates


def decision_proportions(outcomes: Outcomes, positive: int) -> dict[str, tuple[float, Interval] | None]:
    """The same rates and the false-negative rate, each with its interval; None where no row counts towards one."""
    every_row = np.ones(len(outcomes), bool)
    events = {"accuracy": (outcomes.decisions == outcomes.truth, every_row)}
    if outcomes.probabilities.shape[1] == 2:
        alerted, is_positive = outcomes.decisions == positive, outcomes.truth == positive
        events |= {
            "alert_rate": (alerted, every_row),
            "precision": (is_positive, alerted),
            "recall": (alerted, is_positive),
            "false_positive_rate": (alerted, ~is_positive),
            "false_negative_rate": (~alerted, is_positive),
        }
    return {
        name: outcomes.take(among).proportion(happened[among]) if among.any() else None
        for name, (happened, among) in events.items()
    }


def stated_and_happened(outcomes: Outcomes, positive: int) -> tuple[Float64s, NDArray[np.bool_]]:
    """The probability of the positive one of two classes, or else of the likeliest class, and whether it came true."""
    followed = outcomes.task.followed(outcomes.probabilities, positive)
    return outcomes.probabilities[np.arange(len(followed)), followed], outcomes.truth == followed


def calibration(outcomes: Outcomes, positive: int) -> Calibration:
    stated, happened = stated_and_happened(outcomes, positive)
    weights = outcomes.weights
    places = np.minimum((stated * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    ends = band_ends(np.cumsum(np.bincount(places, minlength=CALIBRATION_BINS)), range(CALIBRATION_BINS))
    members = (np.searchsorted(ends, places) == band for band in range(len(ends)))
    bins = [_bin(stated[rows], happened[rows], weights[rows]) for rows in members]
    gaps = np.bincount(places, weights * (stated - happened))
    return {"bins": bins, "error": float(np.abs(gaps).sum() / weights.sum())}


def curves(ranking: Ranking) -> Curves:
    """Points spaced evenly along the ROC curve, and never so close that a step shows a few rows' outcomes."""
    length = np.cumsum(np.hypot(np.diff(ranking.false_positive_rate, prepend=0), np.diff(ranking.recall, prepend=0)))
    spaced = np.searchsorted(length, np.linspace(0, length[-1], CURVE_POINTS)).clip(max=len(length) - 1)
    ends = band_ends(ranking.rows_reached, spaced)
    rate, recall, precision = ranking.false_positive_rate[ends], ranking.recall[ends], ranking.precision[ends]
    return {
        "roc": _points(np.append(0, rate), np.append(0, recall)),
        "precision_recall": _points(np.append(0, recall), np.append(precision[:1], precision)),
        "share": float(ranking.precision[-1]),
    }


def rank_ordering(ranking: Ranking, clusters: NDArray | None = None) -> RankOrdering:
    """Gini is twice the AUC, less one."""
    auc, ks = (replace(each, clusters=clusters) for each in (ranking.auc(), ranking.ks()))
    interval = auc.share_interval()
    return {
        "gini": {"value": 2 * auc.value - 1, "interval": interval and [2 * end - 1 for end in interval]},
        "ks": {"value": ks.value, "interval": ks.share_interval()},
        "gains": gains_table(ranking),
    }


def gains_table(ranking: Ranking) -> list[GainsBand]:
    """Tenths of the rows from the highest score down; fewer bands where scores are tied or rows are few."""
    reached = ranking.true_positives + ranking.false_positives
    tenths = reached[-1] * np.arange(1, GAINS_BANDS + 1) / GAINS_BANDS
    ends = band_ends(ranking.rows_reached, np.searchsorted(reached, tenths * (1 - 1e-12)))
    rates = np.diff(ranking.true_positives[ends], prepend=0) / np.diff(reached[ends], prepend=0)
    return [
        {
            "share_of_rows": float(reached[end] / reached[-1]),
            "lowest_probability": float(ranking.scores[end]),
            "positive_rate": float(rate),
            "recall": float(ranking.recall[end]),
            "false_positive_rate": float(ranking.false_positive_rate[end]),
            "lift": float(ranking.precision[end] / ranking.precision[-1]),
        }
        for end, rate in zip(ends, rates, strict=True)
    ]


def _bin(stated: Float64s, happened: NDArray[np.bool_], weights: Float64s) -> CalibrationBin:
    observed, interval = proportion(happened, weights)
    mean_stated = float(np.average(stated, weights=weights))
    return {"stated": mean_stated, "observed": observed, "interval": interval, "rows": len(stated)}


def _points(x: Float64s, y: Float64s) -> list[list[float]]:
    return np.column_stack([x, y]).round(4).tolist()


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


PREDICTION_BANDS = 40
NOMINAL_COVERAGE = 0.9
RESIDUAL_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def add_number_figures(evaluation: Evaluation, details: Details, model: Model, ours: Outcomes, examples: Rows) -> None:
    details["bands"] = prediction_bands(ours)
    if covered := coverage(model, examples):
        evaluation["coverage"] = covered


def loss_facts(encoder: Encoder) -> LossFacts:
    loss, exposure = encoder.loss, None if encoder.exposure is None else encoder.names[encoder.exposure]
    return {"title": loss.title, "metric": loss.primary_metric, "factors": loss.multiplicative, "exposure": exposure}


def prediction_bands(outcomes: Outcomes) -> list[PredictionBand]:
    """Groups of rows with like predictions, from the lowest up."""
    return [_band(outcomes.take(members)) for members in even_bands(outcomes.decisions, PREDICTION_BANDS)]


def _band(own: Outcomes) -> PredictionBand:
    predicted, actual = own.mean(own.decisions).value, own.mean(own.truth).value
    spread = own.mean(np.square(own.residuals - (actual - predicted))).value ** 0.5
    return {"rows": own.rows, "predicted": predicted, "actual": actual, "spread": spread}


def residual_quantiles(outcomes: Outcomes) -> list[float]:
    return np.quantile(outcomes.residuals, RESIDUAL_QUANTILES, weights=outcomes.weights, method="inverted_cdf").tolist()


def coverage(model: Model, rows: Rows) -> Coverage | None:
    """None where the model had too few validation rows to give such intervals."""
    if model.intervals is None or model.intervals.coverages[-1] < NOMINAL_COVERAGE:
        return None
    (low, high), weights = model.predict_interval(rows.cells, NOMINAL_COVERAGE).T, rows.weights.astype(np.float64)
    share, interval = proportion((low <= rows.targets) & (rows.targets <= high), weights, rows.clusters)
    width = float(np.average(high - low, weights=weights))
    return {"nominal": NOMINAL_COVERAGE, "value": share, "interval": interval, "mean_width": width, "rows": len(rows)}
