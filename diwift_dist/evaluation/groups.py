"""Metrics by group, for segments and audit columns."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from diwift_dist.disclosure import MIN_GROUP_ROWS
from diwift_dist.estimates import Interval
from diwift_dist.evaluation.classes import decision_proportions, stated_and_happened
from diwift_dist.evaluation.metrics import Outcomes, outcome_estimates, reading_estimates
from diwift_dist.evaluation.schema import GroupMetrics, Measured
from diwift_dist.tables.encoder import RARE
from diwift_dist.tasks import Binary
from diwift_dist.tasks.metrics import interval_of

_LEAST_REFERENCE_SHARE = 0.02  # of the rows; a smaller group's approval rate may be the highest by chance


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
    groups = [
        _group_metrics([*names, RARE][code], members, positive, pooled=code == pool and bool(sizes[small].any()))
        for code, members in outcomes.grouped(np.where(small[codes], pool, codes))
    ]
    return _with_approval_ratios(groups, 1 - positive) if isinstance(outcomes.task, Binary) else groups


def _with_approval_ratios(groups: list[GroupMetrics], approved: int) -> list[GroupMetrics]:
    """Against the group that is most often given the class `approved`."""
    least = min(_LEAST_REFERENCE_SHARE * sum(each["rows"] for each in groups), max(each["rows"] for each in groups))
    rates = [group["decision_rates"][approved] for group in groups]
    large = [rate for rate, group in zip(rates, groups, strict=True) if group["rows"] >= least]
    highest = max(large, key=lambda rate: rate["value"])
    for group, rate in zip(groups, rates, strict=True) if highest["value"] else ():
        group["approval_ratio"] = {"value": 1.0, "interval": None} if rate is highest else _ratio(rate, highest)
    return groups


def _ratio(rate: Measured, other: Measured) -> Measured:
    """Of two independent rates. Its interval joins theirs on the scale of logarithms."""
    (low, high), (other_low, other_high) = rate["interval"] or (0, 1), other["interval"] or (0, 1)
    value, base = rate["value"], other["value"]
    if not value:
        return {"value": 0.0, "interval": [0.0, high / other_low]}
    down = math.hypot(math.log(value / low), math.log(other_high / base))
    up = math.hypot(math.log(high / value), math.log(base / other_low))
    return {"value": value / base, "interval": [value / base * math.exp(-down), value / base * math.exp(up)]}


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
