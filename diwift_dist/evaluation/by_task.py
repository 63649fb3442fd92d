"""Each task's own figures: rates, calibration and gains, or residuals and intervals; and metrics by group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.config.run import DecisionSettings
from diwift_dist.disclosure import MIN_GROUP_ROWS, band_ends, even_bands
from diwift_dist.estimates import Interval, proportion
from diwift_dist.evaluation.metrics import Outcomes, Ranking, interval_of, outcome_estimates, reading_estimates
from diwift_dist.evaluation.schema import (
    Calibration,
    CalibrationBin,
    Coverage,
    Curves,
    DecisionRates,
    ErrorCost,
    GainsBand,
    GroupMetrics,
    PredictionBand,
    RankOrdering,
)
from diwift_dist.model import Model
from diwift_dist.tables.encoder import RARE
from diwift_dist.tables.rows import Rows

CURVE_POINTS = 160
CALIBRATION_BINS = 10
GAINS_BANDS = 10
PREDICTION_BANDS = 40
NOMINAL_COVERAGE = 0.9
RESIDUAL_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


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


def error_cost(counts: Float64s, positive: int, settings: DecisionSettings) -> ErrorCost:
    """What wrong decisions cost for each row, from weighted counts of label by decision."""
    false_alert, miss = settings.false_positive_cost or 1.0, settings.false_negative_cost or 1.0
    shares, negative = counts / counts.sum(), 1 - positive
    return {
        "per_row": float(false_alert * shares[negative, positive] + miss * shares[positive, negative]),
        "no_model": float(min(false_alert * shares[negative].sum(), miss * shares[positive].sum())),
    }


def stated_and_happened(outcomes: Outcomes, positive: int) -> tuple[Float64s, NDArray[np.bool_]]:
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


def _bin(stated: Float64s, happened: NDArray[np.bool_], weights: Float64s) -> CalibrationBin:
    observed, interval = proportion(happened, weights)
    mean_stated = float(np.average(stated, weights=weights))
    return {"stated": mean_stated, "observed": observed, "interval": interval, "rows": len(stated)}


def _points(x: Float64s, y: Float64s) -> list[list[float]]:
    return np.column_stack([x, y]).round(4).tolist()


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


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


def by_group(outcomes: Outcomes, codes: NDArray, names: Sequence[str], positive: int) -> list[GroupMetrics]:
    """In the order of `names`, in which `codes` has each row's place.

    Small groups are pooled as "(other)". If that is still small, their rows join the largest group: were they just
    left out, the totals less the other groups would give their figures.
    """
    sizes = np.bincount(codes, minlength=len(names))
    if sizes.sum() < MIN_GROUP_ROWS:
        return []
    small = (sizes < MIN_GROUP_ROWS) | (np.array(names, object) == RARE)
    pool = len(names) if sizes[small].sum() >= MIN_GROUP_ROWS else int(np.where(small, 0, sizes).argmax())
    return [
        _group_metrics([*names, RARE][code], members, positive, pooled=code == pool and bool(sizes[small].any()))
        for code, members in outcomes.grouped(np.where(small[codes], pool, codes))
    ]


def as_segment(group: GroupMetrics) -> dict[str, object]:
    """The flat form that the key "segments" has."""
    segment = {"segment": group["group"], "rows": group["rows"], "pooled": group["pooled"], **group["metrics"]}
    return segment | ({"auc_interval": group["intervals"]["auc"]} if "auc" in segment else {})


def _group_metrics(name: str, group: Outcomes, positive: int, pooled: bool) -> GroupMetrics:
    estimates = outcome_estimates(group, positive) | reading_estimates(group)
    rates: dict[str, tuple[float, Interval] | None] = {}
    if group.is_regression:
        estimates |= {"mean_prediction": group.mean(group.decisions), "calibration_gap": group.mean(-group.residuals)}
    else:
        stated, happened = stated_and_happened(group, positive)
        estimates |= {"mean_prediction": group.mean(stated), "calibration_gap": group.mean(stated - happened)}
        rates = decision_proportions(group, positive)
    measured = {
        key: None if each is None else (each.value, interval_of(key, each)) for key, each in estimates.items()
    } | rates
    classes = np.arange(group.probabilities.shape[1])
    called = [group.proportion(group.decisions == label) for label in classes]
    return {
        "group": name,
        "rows": group.rows,
        "pooled": pooled,
        "metrics": {key: None if each is None else each[0] for key, each in measured.items()},
        "intervals": {key: None if each is None else each[1] for key, each in measured.items()},
        "decision_rates": [{"value": share, "interval": interval} for share, interval in called],
    }
