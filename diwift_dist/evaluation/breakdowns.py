"""A model's metrics broken down: by segment or audit column, and by route, with a picture of the masks."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import row_keys
from diwift_dist.disclosure import MIN_GROUP_ROWS, withheld
from diwift_dist.estimates import Interval
from diwift_dist.evaluation.figures import decision_proportions, residual_quantiles, stated_and_happened
from diwift_dist.evaluation.metrics import Outcomes, outcome_estimates, reading_estimates
from diwift_dist.evaluation.outcomes import ScoredSplit, Scores
from diwift_dist.evaluation.schema import GroupMetrics, Measured, RouteSummary
from diwift_dist.model import Model
from diwift_dist.model.tree import Tree
from diwift_dist.review.approximate_rules import describe_group
from diwift_dist.review.rules import routes
from diwift_dist.tables.encoder import RARE
from diwift_dist.tables.rows import Masks, Rows
from diwift_dist.tasks import Binary
from diwift_dist.tasks.metrics import Metrics, interval_of, values_of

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


COLUMN_SETS = 8
PICTURE_ROWS = 300
PICTURE_COLUMNS = 40


def route_summaries(model: Model, split: ScoredSplit, positive: int) -> tuple[list[RouteSummary], int]:
    """The busiest first, and how many there are. A selector that is a network gets its commonest column sets."""
    if not isinstance(model.selector, Tree):
        return _column_sets(model, split.examples, positive)
    summaries = _tree_routes(model, split.scores[0], positive)
    return sorted(summaries, key=lambda summary: -summary["share"]), len(summaries)


def _tree_routes(model: Model, scores: Scores, positive: int) -> list[RouteSummary]:
    summaries, all_routes = [], routes(model)
    hidden = withheld(np.bincount(scores.routes, minlength=len(all_routes)))
    for place, route in enumerate(all_routes):
        members = scores.routes == place
        summary = _summary(route.number, route.columns, route.cost, scores.kept, members, positive, hidden[place])
        summary["conditions"] = route.conditions
        summaries.append(summary)
    return summaries


def _column_sets(model: Model, rows: Rows, positive: int) -> tuple[list[RouteSummary], int]:
    outcomes, masks = Outcomes.of(model, rows)
    _, first, group, sizes = np.unique(row_keys(masks), return_index=True, return_inverse=True, return_counts=True)
    routing, summaries = model.selector.routing, []
    listed = np.argsort(-sizes, kind="stable")[:COLUMN_SETS]
    hidden = withheld([*sizes[listed], sizes.sum() - sizes[listed].sum()])
    for number, index in enumerate(listed, 1):
        members, mask = group == index, masks[first[index]]
        # A routed selector's choice rests only on routing columns that it read.
        deciding = np.flatnonzero(routing & mask if model.objective in ("routed", "profit") else routing).tolist()
        columns, cost = list(compress(model.encoder.names, mask)), float(outcomes.costs[first[index]])
        summary = _summary(number, columns, cost, outcomes, members, positive, hidden[number - 1])
        described = deciding if sizes[index] >= MIN_GROUP_ROWS else []  # a rule for a few rows would give their values
        summary["approximation"] = describe_group(model.encoder, rows.cells, described, members)
        summaries.append(summary)
    return summaries, len(sizes)


def _summary(
    number: int, columns: list[str], cost: float, outcomes: Outcomes, members: Masks, positive: int, hidden: bool
) -> RouteSummary:
    own = outcomes.take(np.flatnonzero(members))
    summary: RouteSummary = {
        "number": number,
        "columns": columns,
        "cost": cost,
        "rows": own.rows,
        "share": float(own.weights.sum() / outcomes.weights.sum()),
        "metrics": {} if hidden else _route_metrics(own, positive),
    }
    if own.is_regression and not hidden:
        summary["residual_quantiles"] = residual_quantiles(own)
    return summary


def _route_metrics(own: Outcomes, positive: int) -> Metrics:
    if own.is_regression:
        errors = outcome_estimates(own)
        return values_of(errors | {"mean_residual": own.mean(own.residuals)})
    rate = own.mean(own.truth == positive) if isinstance(own.task, Binary) else None
    return values_of({"accuracy": own.mean(own.decisions == own.truth), "positive_rate": rate})


def mask_picture(names: list[str], masks: Masks) -> dict[str, str]:
    """Evenly spaced rows, once rows with like masks have been put together; one string of bits for each column."""
    shares = masks.mean(axis=0)
    columns = np.argsort(-shares, kind="stable")[:PICTURE_COLUMNS]
    shown = masks[:, columns]
    most_even_last = np.argsort(-np.abs(shares[columns] - 0.5), kind="stable")
    order = np.lexsort(~shown[:, most_even_last].T)
    chosen = order[np.linspace(0, len(order) - 1, min(len(order), PICTURE_ROWS)).round().astype(int)]
    return {names[column]: "".join(np.where(masks[chosen, column], "1", "0")) for column in columns}
