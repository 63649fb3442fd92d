"""A model's policy by vendor: who is sent where, in which order, at what fee and after what wait."""

import numpy as np
from numpy.typing import NDArray

from diwift_dist.disclosure import MIN_GROUP_ROWS, withheld
from diwift_dist.estimates import mean
from diwift_dist.evaluation.metrics import Outcomes
from diwift_dist.evaluation.outcomes import Scores
from diwift_dist.evaluation.schema import CallPath, Calls, VendorUse
from diwift_dist.model import Model
from diwift_dist.model.tree import Tree
from diwift_dist.review.rules import routes_taken
from diwift_dist.tables.rows import Masks, Rows
from diwift_dist.tasks import Binary

_MOST_PATHS = 24


def has_vendors(model: Model) -> bool:
    """Whether there is more to say of its calls than which columns it reads."""
    costs = model.costs
    return costs is not None and bool(costs.group_names or costs.latency_ms is not None or model.payoff)


def calls(model: Model, scores: Scores, rows: Rows, positive: int) -> Calls:
    """The vendors' figures come from every row that was scored, and the rest from `rows`, an even sample of them."""
    costs, rounds = model.cost_model, model.calls.rounds(rows.cells)
    by_vendor = np.zeros((len(rows), len(costs.lines)), np.int16)  # the round of each call, or zero
    for vendor, columns in enumerate(costs.lines):
        by_vendor[:, vendor] = rounds[:, columns].max(1, initial=0)
    found: Calls = {
        "vendors": _vendors(model, scores),
        "paths": _paths(model, rows, by_vendor, positive),
        "mean_rounds": mean(rounds.max(1, initial=0), rows.weights).value,
        "most_rounds": int(rounds.max(initial=0)),
    }
    if costs.latency_ms is not None:
        waits = model.calls.waits(rounds)
        slow = np.quantile(waits, 0.95, weights=rows.weights, method="inverted_cdf")
        found["wait_ms"] = {"mean": mean(waits, rows.weights).value, "p95": float(slow)}
    return found


def _vendors(model: Model, scores: Scores) -> list[VendorUse]:
    """Those that take most first. A group that is free and answers at once is no vendor."""
    costs, shares, fees = model.cost_model, scores.mean("lines_read"), scores.mean("bill")
    vendors: list[VendorUse] = [
        {
            "name": name,
            "share_of_rows": float(shares[at]),
            "fee_per_call": float(fees[at] / shares[at] if shares[at] else costs.cost(columns)),
            "fee_per_row": float(fees[at]),
            "latency_ms": None if costs.latency_ms is None else float(costs.latency_ms[columns].max()),
        }
        for at, (name, columns) in enumerate(zip(costs.line_names(model.encoder.names), costs.lines, strict=True))
        if not costs.at_hand[columns].all()
    ]
    return sorted(vendors, key=lambda vendor: (-vendor["fee_per_row"], -vendor["share_of_rows"]))


def _paths(model: Model, rows: Rows, by_vendor: NDArray[np.int16], positive: int) -> list[CallPath]:
    """The busiest first. The last pools those that are rare, with enough others that it gives away no one's figures."""
    if len(rows) < MIN_GROUP_ROWS:
        return []
    names, outcomes = np.array(model.cost_model.line_names(model.encoder.names), object), Outcomes.of(model, rows)[0]
    distinct, taken, sizes = np.unique(by_vendor, axis=0, return_inverse=True, return_counts=True)
    busiest = np.argsort(-sizes, kind="stable")
    listed = [path for path in busiest[:_MOST_PATHS] if sizes[path] >= MIN_GROUP_ROWS]
    hidden = withheld([*sizes[listed], len(rows) - sizes[listed].sum()])[:-1]
    listed = [path for path, hide in zip(listed, hidden, strict=True) if not hide]
    routes = routes_taken(model, rows.cells)
    parts = [(taken == path, distinct[path]) for path in listed] + [(~np.isin(taken, listed), None)]
    parts = [(members, numbers) for members, numbers in parts if members.any()]
    # A path's outcomes less those of its routes would give the outcomes of a route that shows none.
    unshown = withheld(np.bincount(routes))[routes]
    counts = np.array([np.count_nonzero(unshown & members) for members, _ in parts])

    def described(members: Masks, numbers: NDArray[np.int16] | None, revealing: bool) -> CallPath:
        own = outcomes.take(np.flatnonzero(members))
        path: CallPath = {
            "rounds": None if numbers is None else [names[numbers == n].tolist() for n in sorted({*numbers} - {0})],
            "routes": (np.unique(routes[members]) + 1).tolist() if isinstance(model.selector, Tree) else [],
            "rows": len(own),
            "share": float(own.weights.sum() / outcomes.weights.sum()),
            "fee": own.mean(own.costs).value,
        }
        if isinstance(model.task, Binary):
            path["positive_rate"] = None if revealing else own.mean(own.truth == positive).value
            path["alert_rate"] = None if revealing else own.mean(own.decisions == positive).value
        if model.payoff and model.payoff.stakes:
            stake = model.payoff.stakes[0]
            path["mean_stake"] = own.mean(stake.amounts(rows.cells[members])).value
        return path

    return [described(*part, revealing) for part, revealing in zip(parts, withheld(counts) & (counts > 0), strict=True)]
