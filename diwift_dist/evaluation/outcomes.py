"""One pass over a split, shard by shard, and the headline metrics, differences and costs that follow from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.evaluation.metrics import Outcomes, outcome_estimates, reading_estimates
from diwift_dist.evaluation.schema import Comparison, CostSummary, Differences, GroupPaid
from diwift_dist.executor import Executor
from diwift_dist.model import Model
from diwift_dist.review.rules import routes_taken
from diwift_dist.tables.rows import Masks, Rows, RowSource
from diwift_dist.tasks.metrics import Estimates, confusion, log_losses, values_of

RANKED_ROWS = 400_000
RANKED_PROBABILITIES = 2**21


@dataclass(frozen=True)
class Scores:
    """What one model said.

    kept, routes: its outcomes for the kept rows, and the route that each took.
    sums: weighted, over every row of the split. See `_sums` for the names.
    worst_cost: of any row of the split.
    """

    kept: Outcomes
    routes: NDArray[np.int64]
    sums: dict[str, Float64s]
    worst_cost: float

    def mean(self, name: str) -> Float64s:
        return self.sums[name] / self.sums["weight"]

    @staticmethod
    def merge(parts: Sequence["Scores"]) -> "Scores":
        return Scores(
            Outcomes.concatenate([part.kept for part in parts]),
            np.concatenate([part.routes for part in parts]),
            {name: np.sum([part.sums[name] for part in parts], axis=0) for name in parts[0].sums},
            max(part.worst_cost for part in parts),
        )


@dataclass(frozen=True)
class ScoredSplit:
    """Every row is kept unless the split is large. Then common strata are thinned, and weighted to make up for it."""

    kept: Rows  # without their cells
    scores: list[Scores]  # one for each model
    examples: Rows  # an even sample in random order, with cells


def score_split(models: Sequence[Model], source: RowSource, executor: Executor, examples: int = 0) -> ScoredSplit:
    job = partial(_score_shard, models, source, min(1, examples / max(len(source), 1)))
    parts = executor.map(job, range(source.shard_count))
    return ScoredSplit(
        Rows.concatenate([part.kept for part in parts]),
        [Scores.merge(of_model) for of_model in zip(*(part.scores for part in parts), strict=True)],
        Rows.concatenate([part.examples for part in parts]),
    )


def kept_rows(source: RowSource) -> Iterator[Rows]:
    """The rows that `score_split` keeps, in its order and with their cells, a shard at a time."""
    for index in range(source.shard_count):
        rows = _shuffled(source, index)
        yield rows.take(_thinned(rows, source)[0])


def _shuffled(source: RowSource, index: int) -> Rows:
    """Rows held in memory may come in the user's order."""
    rows = source.shard(index)
    order = np.random.default_rng(index).permutation(len(rows))
    return rows.take(order[rows.weights[order] > 0])


def _thinned(rows: Rows, source: RowSource) -> tuple[NDArray[np.int64], Float64s]:
    """The places of the rows to keep of one shard, and how many rows each stands for."""
    counts = source.stratum_counts
    room = min(RANKED_ROWS, RANKED_PROBABILITIES // len(counts))
    keep = np.ones(len(counts)) if len(source) <= room else np.minimum(1, room / len(counts) / np.maximum(counts, 1))
    members = [np.flatnonzero(rows.strata == stratum) for stratum in range(len(keep))]
    chosen = [each[: int(np.ceil(share * len(each)))] for each, share in zip(members, keep, strict=True)]
    stands_for = np.array([len(each) / max(len(few), 1) for each, few in zip(members, chosen, strict=True)])
    places = np.concatenate(chosen)
    return places, stands_for[rows.strata[places]]


def _score_shard(models: Sequence[Model], source: RowSource, example_share: float, index: int) -> ScoredSplit:
    rows = _shuffled(source, index)
    places, stands_for = _thinned(rows, source)
    kept, scores = rows.take(places), []
    for model in models:
        outcomes, masks = Outcomes.of(model, rows)
        thinned = replace(outcomes.take(places), weights=outcomes.weights[places] * stands_for, stands_for=stands_for)
        sums = _sums(model, outcomes, masks, model.calls.paid(rows.cells, masks))
        worst = float(outcomes.costs.max(initial=0))
        scores.append(Scores(thinned, routes_taken(model, kept.cells), sums, worst))
    examples = rows.take(np.arange(int(np.ceil(example_share * len(rows)))))  # a copy: a view would hold the shard
    return ScoredSplit(replace(kept, cells=kept.cells[:, :0].copy()), scores, examples)


def _sums(model: Model, outcomes: Outcomes, masks: Masks, paid: Masks) -> dict[str, Float64s]:
    weights = outcomes.weights
    sums = {
        "weight": weights.sum(),
        "reads": np.einsum("i,ij->j", weights, masks),  # by column
        "groups_read": np.einsum("i,ij->j", weights, model.cost_model.groups_read(masks)),  # by group
        "cost": weights @ outcomes.costs,
    }
    if (costs := model.costs) is not None:  # by line of the bill
        sums["lines_read"] = np.array([weights @ paid[:, line].any(1) for line in costs.lines])
        sums["bill"] = weights @ costs.bill(paid)
    if (scale := model.encoder.target_scale) is not None:
        centred = outcomes.truth - scale.center  # or the variance of large targets would cancel
        return sums | {
            "squared_error": weights @ np.square(outcomes.residuals),
            "absolute_error": weights @ np.abs(outcomes.residuals),
            "target": weights @ centred,
            "squared_target": weights @ np.square(centred),
        }
    if outcomes.at_risk is not None:
        sums["error_cost"] = weights @ outcomes.error_costs
        sums["at_risk"] = np.bincount(outcomes.truth, weights * outcomes.at_risk, 2)  # by class
    return sums | {
        "log_loss": weights @ log_losses(outcomes.truth, outcomes.probabilities),
        "confusion": confusion(outcomes.truth, outcomes.decisions, weights, len(model.encoder.classes)),
    }


def split_estimates(scores: Scores, positive: int, with_cost: bool) -> Estimates:
    """Means take their value from every row of the split; the rest, and all errors, come from the kept rows."""
    estimates = outcome_estimates(scores.kept, positive) | reading_estimates(scores.kept)
    exact = {"columns_per_row": scores.mean("reads").sum(), "cost_per_row": scores.mean("cost")}
    if scores.kept.is_regression:
        squared = scores.mean("squared_error")
        exact |= {"rmse": squared**0.5, "mae": scores.mean("absolute_error")}
        if estimates.get("r2") is not None:
            exact["r2"] = 1 - squared / (scores.mean("squared_target") - scores.mean("target") ** 2)
    else:
        exact["log_loss"] = scores.mean("log_loss")
    return {
        name: replace(estimate, value=float(exact[name])) if estimate and name in exact else estimate
        for name, estimate in estimates.items()
        if with_cost or name != "cost_per_row"
    }


def differences(ours: Estimates, theirs: Estimates) -> Differences:
    """Paired on the same rows, so an interval is narrower than either metric's own."""
    found: Differences = dict.fromkeys(theirs)
    for name, other in theirs.items():
        if other and (own := ours[name]):
            found[name] = {"value": (own - other).value, "interval": (own - other).interval()}
    return found


def compared(name: str, ours: Estimates, theirs: Estimates) -> Comparison:
    return {"name": name, "metrics": values_of(theirs), "difference": differences(ours, theirs)}


def cost_summary(model: Model, scores: Scores) -> CostSummary:
    costs = model.cost_model
    mean = replace(scores.kept.mean(scores.kept.costs), value=float(scores.mean("cost")))
    groups: list[GroupPaid] = [
        {"group": name, "fee": float(fee), "share_of_rows": float(share)}
        for name, fee, share in zip(costs.group_names, costs.group_cost, scores.mean("groups_read"), strict=True)
    ]
    return {
        "mean": mean.value,
        "interval": mean.interval(),
        "all_columns": costs.full_cost,
        "saving": max(round(1 - mean.value / costs.full_cost, 12), 0.0) if costs.full_cost else None,
        "worst_row": scores.worst_cost,
        "worst_possible": float(model.calls.route_costs.max()),
        "groups": sorted(groups, key=lambda group: -group["fee"]),
    }
