"""What the model does on held-out rows with each vendor down in turn."""

from diwift_dist.disclosure import MIN_GROUP_ROWS
from diwift_dist.evaluation.metrics import Outcomes, estimates_of
from diwift_dist.evaluation.schema import OutageFigures
from diwift_dist.model import Model
from diwift_dist.tables.rows import Rows
from diwift_dist.tables.scorable import lacks
from diwift_dist.tasks.metrics import values_of


def outage_figures(model: Model, rows: Rows) -> list[OutageFigures]:
    """First with no vendor down, then for each group that the model calls. Empty where there is no such group.

    Empty too for rows of a log that lack a cell which an outage would have them read.
    """
    if model.fallbacks is None or not model.outages or len(rows := rows.take(rows.weights > 0)) < MIN_GROUP_ROWS:
        return []
    own, found = {one.group for one in model.fallbacks.fitted}, []
    for group, down in [(None, ()), *model.outages.items()]:
        outcomes, masks = Outcomes.of(model.without([down]), rows)
        if lacks(rows.cells, masks).any():
            return []
        metrics = values_of(estimates_of(outcomes))
        figures = OutageFigures(
            vendor=None if group is None else model.cost_model.group_names[group],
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
