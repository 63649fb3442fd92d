"""What the model does on held-out rows with each vendor down in turn."""

import numpy as np

from diwift_dist.disclosure import MIN_GROUP_ROWS
from diwift_dist.evaluation.metrics import Outcomes, model_metrics
from diwift_dist.evaluation.schema import OutageFigures
from diwift_dist.model import Model
from diwift_dist.tables.rows import Rows
from diwift_dist.tables.scorable import lacks


def outage_figures(model: Model, rows: Rows) -> list[OutageFigures]:
    """First with no vendor down, then for each group that the model calls. Empty where there is no such group.

    Empty too for rows of a log that lack a cell which an outage would have them read.
    """
    costs = model.cost_model
    called = costs.groups_read(model.selector.needed) & ~costs.groups_read(costs.at_hand | model.indispensable)
    if model.fallbacks is None or not called.any() or len(rows) < MIN_GROUP_ROWS:
        return []
    own, found = {one.group for one in model.fallbacks.fitted}, []
    for group in [None, *np.flatnonzero(called).tolist()]:
        rerouted = model if group is None else model.without((tuple(np.flatnonzero(costs.members[group]).tolist()),))
        if lacks(rows.cells, rerouted.masks(rows.cells)).any():
            return []
        metrics, outcomes = model_metrics(rerouted, rows), Outcomes.of(rerouted, rows)[0]
        figures = OutageFigures(
            vendor=None if group is None else costs.group_names[group],
            own_fit=group is None or group in own,
            d2=metrics["d2"],
            cost_per_row=metrics["cost_per_row"],
        )
        if model.task.name == "binary":
            positive = model.review.positive
            figures["mean_probability"] = outcomes.mean(outcomes.probabilities[:, positive]).value
            figures["true_rate"] = outcomes.mean(outcomes.truth == positive).value
            figures["alert_rate"] = outcomes.mean(outcomes.decisions == positive).value
        found.append(figures)
    return found
