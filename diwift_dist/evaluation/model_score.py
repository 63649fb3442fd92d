"""The one score by which fits are compared: in tuning, and with and without the stability prior."""

from diwift_dist.estimates import Estimate, mean
from diwift_dist.model import Model
from diwift_dist.tables.rows import Rows

REFERENCE_PRICE = 0.005
"""Of a column of average cost, as a share of the null loss, whatever price a fit trained with."""


def model_score(model: Model, rows: Rows, null_loss: float) -> Estimate:
    """loss / null loss + REFERENCE_PRICE * a row's cost in average columns, as a mean over rows. Lower is better.

    An average column costs the full row's cost over the number of columns, so the currency does not matter, and
    without costs the second term counts columns.
    """
    predictions, masks = model.predict_with_mask(rows.cells)
    costs = model.cost_model
    columns = costs.cost(masks) * masks.shape[1] / costs.full_cost if costs.full_cost else masks.sum(1)
    return mean(model.task.row_losses(rows.labels, predictions) / null_loss + REFERENCE_PRICE * columns, rows.weights)
