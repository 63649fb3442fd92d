"""Predictions on the scale that people read."""

from diwift_dist.estimates import Floats
from diwift_dist.model import Model
from diwift_dist.tables.rows import Cells, Masks


def reported_outputs(model: Model, cells: Cells, masks: Masks) -> Floats:
    """Probabilities [rows, classes], or numbers [rows, 1] in the target's units, from the cells that `masks` show."""
    outputs, scale = model.task.inverse_link(model.raw_predict(cells, masks)), model.encoder.target_scale
    return outputs if scale is None else scale.restore(outputs)
