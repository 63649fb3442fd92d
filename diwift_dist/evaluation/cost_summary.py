"""What a model's reading costs, beside reading every column."""

from dataclasses import replace

from diwift_dist.evaluation.schema import CostSummary, GroupPaid
from diwift_dist.evaluation.scoring import Scores
from diwift_dist.model import Model
from diwift_dist.model.tree import Tree


def cost_summary(model: Model, scores: Scores) -> CostSummary:
    costs, selector = model.cost_model, model.selector
    mean = replace(scores.kept.mean(scores.kept.costs), value=float(scores.mean("cost")))
    possible = selector.reads[selector.is_leaf] if isinstance(selector, Tree) else selector.needed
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
        "worst_possible": float(costs.cost(possible).max()),
        "groups": sorted(groups, key=lambda group: -group["fee"]),
    }
