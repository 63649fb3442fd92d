"""What a model reads: its routes with their metrics, and a picture of the masks."""

from itertools import compress

import numpy as np

from diwift_dist.disclosure import MIN_GROUP_ROWS, withheld
from diwift_dist.evaluation.metrics import Outcomes, outcome_estimates
from diwift_dist.evaluation.numbers import residual_quantiles
from diwift_dist.evaluation.outcomes import ScoredSplit, Scores
from diwift_dist.evaluation.schema import RouteSummary
from diwift_dist.model import Model
from diwift_dist.model.tree import Tree
from diwift_dist.review.approximate_rules import describe_group
from diwift_dist.review.rules import routes
from diwift_dist.tables.rows import Masks, Rows
from diwift_dist.tasks import Binary
from diwift_dist.tasks.metrics import Metrics, values_of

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
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()  # sorts far faster than rows of booleans
    _, first, group, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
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
