"""What only a classifier has: rates at its threshold, calibration, curves and a gains table."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.config.decision import DecisionSettings
from diwift_dist.disclosure import band_ends
from diwift_dist.estimates import Floats, Interval, proportion
from diwift_dist.evaluation.outcomes import Outcomes
from diwift_dist.evaluation.ranking import Ranking
from diwift_dist.evaluation.schema import (
    Calibration,
    CalibrationBin,
    Curves,
    DecisionRates,
    ErrorCost,
    GainsBand,
    RankOrdering,
)

CURVE_POINTS = 160
CALIBRATION_BINS = 10
GAINS_BANDS = 10


def decision_rates(counts: Floats, positive: int) -> DecisionRates:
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


def error_cost(counts: Floats, positive: int, settings: DecisionSettings) -> ErrorCost:
    """What wrong decisions cost for each row, from weighted counts of label by decision."""
    false_alert, miss = settings.false_positive_cost or 1.0, settings.false_negative_cost or 1.0
    shares, negative = counts / counts.sum(), 1 - positive
    return {
        "per_row": float(false_alert * shares[negative, positive] + miss * shares[positive, negative]),
        "no_model": float(min(false_alert * shares[negative].sum(), miss * shares[positive].sum())),
    }


def stated_and_happened(outcomes: Outcomes, positive: int) -> tuple[Floats, NDArray[np.bool_]]:
    """The probability of the positive one of two classes, or else of the likeliest class, and whether it came true."""
    probabilities = outcomes.probabilities
    if probabilities.shape[1] == 2:
        return probabilities[:, positive], outcomes.truth == positive
    return probabilities.max(axis=1), outcomes.truth == probabilities.argmax(axis=1)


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


def _bin(stated: Floats, happened: NDArray[np.bool_], weights: Floats) -> CalibrationBin:
    observed, interval = proportion(happened, weights)
    mean_stated = float(np.average(stated, weights=weights))
    return {"stated": mean_stated, "observed": observed, "interval": interval, "rows": len(stated)}


def _points(x: Floats, y: Floats) -> list[list[float]]:
    return np.column_stack([x, y]).round(4).tolist()


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None
