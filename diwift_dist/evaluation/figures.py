"""What a scored split says about a model and its reference, as JSON values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

from diwift_dist.estimates import Estimate, Floats, mean
from diwift_dist.evaluation.metrics import confusion, row_losses
from diwift_dist.evaluation.ranking import Ranking, macro_average, rankings
from diwift_dist.evaluation.scoring import ScoredSplit, Scores

HEADLINE = ("auc", "average_precision", "log_loss", "columns_per_row")
CURVE_POINTS = 160
CURVE_CLASSES = 6
CALIBRATION_BINS = 10


class Figures:
    """One model's headline figures and curves."""

    def __init__(self, split: ScoredSplit, scores: Scores, positive: int, false_positive_rate: float) -> None:
        labels, weights = split.kept.labels, split.weights
        ranked = rankings(labels, scores.probabilities, weights, positive)
        losses = mean(row_losses(labels, scores.probabilities), weights)
        self.estimates = {
            "auc": macro_average([ranking.auc() for ranking in ranked.values()]),
            "average_precision": macro_average([ranking.average_precision() for ranking in ranked.values()]),
            "log_loss": Estimate(scores.loss / scores.weight, losses.errors),
            "columns_per_row": Estimate(
                float(scores.reads.sum()) / scores.weight, mean(scores.column_counts, weights).errors
            ),
        }
        recalls = [ranking.recall_at(false_positive_rate) for ranking in ranked.values()]
        self.recall = float(np.mean(recalls)) if recalls else None
        commonest = sorted(ranked, key=lambda label: -ranked[label].true_positives[-1])[:CURVE_CLASSES]
        self.curves = {label: _curves(ranked[label]) for label in commonest}

    def values(self) -> dict[str, float | None]:
        return {name: estimate.value if estimate else None for name, estimate in self.estimates.items()}

    def intervals(self) -> dict[str, list[float] | None]:
        def interval(name: str, estimate: Estimate) -> list[float] | None:
            if name in ("auc", "average_precision"):
                return estimate.share_interval()
            return [max(end, 0.0) for end in estimate.interval()]

        return {name: interval(name, estimate) if estimate else None for name, estimate in self.estimates.items()}

    def less(self, other: "Figures") -> dict[str, dict[str, Any] | None]:
        """Paired on the same rows, so the interval is narrower than either figure's own."""
        differences: dict[str, dict[str, Any] | None] = dict.fromkeys(HEADLINE)
        for name, ours in self.estimates.items():
            if ours and (theirs := other.estimates[name]):
                gap = ours - theirs
                differences[name] = {"value": gap.value, "interval": gap.interval()}
        return differences


def _curves(ranking: Ranking) -> dict[str, Any]:
    return {
        "roc": _thinned(np.append(0, ranking.false_positive_rate), np.append(0, ranking.recall)),
        "precision_recall": _thinned(np.append(0, ranking.recall), np.append(ranking.precision[0], ranking.precision)),
        "share": float(ranking.precision[-1]),
    }


def _thinned(x: Floats, y: Floats) -> list[list[float]]:
    """Points spaced evenly along the curve."""
    length = np.append(0, np.cumsum(np.hypot(np.diff(x), np.diff(y))))
    chosen = np.unique(np.searchsorted(length, np.linspace(0, length[-1], CURVE_POINTS)).clip(max=len(x) - 1))
    return np.column_stack([x[chosen], y[chosen]]).round(4).tolist()


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


def decision_rates(counts: Floats, positive: int) -> dict[str, float | None]:
    """From weighted counts of label by decision."""
    rates = {"accuracy": _ratio(np.trace(counts), counts.sum())}
    if len(counts) == 2:
        found, false_alerts = counts[positive, positive], counts[1 - positive, positive]
        rates |= {
            "alert_rate": _ratio(found + false_alerts, counts.sum()),
            "precision": _ratio(found, found + false_alerts),
            "recall": _ratio(found, counts[positive].sum()),
            "false_positive_rate": _ratio(false_alerts, counts[1 - positive].sum()),
        }
    return rates


def calibration(split: ScoredSplit, positive: int) -> dict[str, Any]:
    """Stated against observed chance: of the positive one of two classes, or else of the likeliest class."""
    labels, weights, probabilities = split.kept.labels, split.weights, split.scores[0].probabilities
    if probabilities.shape[1] == 2:
        stated, happened = probabilities[:, positive], labels == positive
    else:
        stated, happened = probabilities.max(axis=1), labels == probabilities.argmax(axis=1)
    places = np.minimum((stated * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    bins = [_bin(stated[places == at], happened[places == at], weights[places == at]) for at in np.unique(places)]
    gaps = np.bincount(places, weights * (stated - happened))
    return {"bins": bins, "error": float(np.abs(gaps).sum() / weights.sum())}


def _bin(stated: Floats, happened: NDArray[np.bool_], weights: Floats) -> dict[str, Any]:
    observed, rows = float(np.average(happened, weights=weights)), weights.sum() ** 2 / (weights @ weights)
    low, high = beta.ppf([0.025, 0.975], observed * rows + 0.5, (1 - observed) * rows + 0.5)  # Jeffreys
    return {
        "stated": float(np.average(stated, weights=weights)),
        "observed": observed,
        "interval": [min(float(low), observed), max(float(high), observed)],
        "rows": len(stated),
    }


def by_segment(split: ScoredSplit, names: Sequence[str], positive: int) -> list[dict[str, Any]]:
    """The largest segment first."""
    if split.kept.segments is None:
        return []
    scores, all_weights = split.scores[0], split.weights
    classes = scores.probabilities.shape[1]
    segments = []
    for code in sorted(np.unique(split.kept.segments).tolist(), key=lambda code: -split.segment_sizes[code]):
        members = np.flatnonzero(split.kept.segments == code)
        labels, weights, probabilities = split.kept.labels[members], all_weights[members], scores.probabilities[members]
        ranked = rankings(labels, probabilities, weights, positive).values()
        auc = macro_average([ranking.auc() for ranking in ranked])
        precision = macro_average([ranking.average_precision() for ranking in ranked])
        segments.append(
            {
                "segment": names[code],
                "rows": int(split.segment_sizes[code]),
                "auc": auc and auc.value,
                "auc_interval": auc and auc.share_interval(),
                "average_precision": precision and precision.value,
                "log_loss": mean(row_losses(labels, probabilities), weights).value,
                "columns_per_row": mean(scores.column_counts[members], weights).value,
                **decision_rates(confusion(labels, scores.decisions[members], weights, classes), positive),
            }
        )
    return segments
