"""A model's headline metrics on a split, and their paired differences from another model's."""

from dataclasses import replace

from diwift_dist.evaluation.metrics import Estimates, outcome_estimates, reading_estimates, values_of
from diwift_dist.evaluation.schema import Comparison, Differences
from diwift_dist.evaluation.scoring import Scores


def split_estimates(scores: Scores, positive: int, with_cost: bool) -> Estimates:
    """Means take their value from every row of the split; the rest, and all errors, come from the kept rows."""
    estimates = outcome_estimates(scores.kept, positive) | reading_estimates(scores.kept)
    exact = {"columns_per_row": scores.mean("reads").sum(), "cost_per_row": scores.mean("cost")}
    if scores.kept.is_regression:
        squared = scores.mean("squared_error")
        exact |= {"rmse": squared**0.5, "mae": scores.mean("absolute_error")}
        if estimates["r2"] is not None:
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
