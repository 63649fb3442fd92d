"""The columns that scoring writes for each row."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.model import Model
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.formatting import cell_texts
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import as_array
from diwift_dist.tasks import Binary, Classification, Regression

_SEPARATOR = "; "
_SHARE_DECIMALS = 3  # of log-odds, or of the target's standard deviation


@dataclass(frozen=True)
class OutputColumns:
    """The prediction; its probabilities, or its interval; the columns read; the reasons."""

    model: Model
    reasons: bool = True
    interval: float | None = None  # in regression, the coverage of "lower" and "upper"

    def __call__(self, cells: Cells) -> tuple[dict[str, pa.Array], Masks]:
        model, encoder = self.model, self.model.encoder
        explanation = model.explain(cells) if self.reasons and len(cells) else None
        predictions, masks = (
            (explanation.predictions, explanation.masks) if explanation else model.predict_with_mask(cells)
        )
        if isinstance(model.task, Classification):
            outputs = {"prediction": as_array(encoder.classes).take(model.decide(predictions))}
            outputs |= {f"p_{label}": pa.array(p) for label, p in zip(encoder.classes, predictions.T, strict=True)}
        else:
            outputs = {"prediction": pa.array(model.answers(predictions))}
        if self.interval is not None:
            outputs["lower"], outputs["upper"] = map(
                pa.array, model.interval_bounds(predictions, masks, self.interval).T
            )
        outputs["columns_used"] = _joined(pa.array(encoder.names).take(masks.nonzero()[1]), masks)
        if model.costs is not None:
            outputs["cost"] = pa.array(model.costs.cost(masks))
        if self.reasons:
            shares = explanation.shares if explanation else np.zeros(masks.shape)
            outputs["reasons"] = _reasons(encoder, cells, masks, shares, self._strengths(shares, predictions))
        return outputs, masks

    def empty(self) -> dict[str, pa.Array]:
        """The columns for no rows."""
        return self(np.zeros((0, len(self.model.encoder.columns)), np.float32))[0]

    def _strengths(self, shares: NDArray, predictions: NDArray) -> NDArray:
        """How much each cell supports the predicted class, or moves the predicted number either way."""
        if isinstance(self.model.task, Regression):
            return np.abs(shares)
        if isinstance(self.model.task, Binary):  # the shares are for the second class
            return np.where(self.model.decide(predictions)[:, None] == 0, -shares, shares)
        return shares


def _reasons(encoder: Encoder, cells: Cells, masks: Masks, shares: NDArray, strengths: NDArray) -> pa.Array:
    """Such as "age = 39 (+0.412); job = admin (-0.051)", the strongest first."""
    columns, rows = masks.T.nonzero()
    statements = [pa.array([], pa.string())]
    for at in np.unique(columns):
        column = encoder.columns[at]
        values, index = np.unique(cells[masks[:, at], at], return_inverse=True)
        statements.append(pa.array([f"{column.name} = {text}" for text in cell_texts(column, values)]).take(index))
    unit = 1.0 if encoder.target_scale is None else encoder.target_scale.scale
    decimals = max(0, _SHARE_DECIMALS - round(math.log10(unit)))
    rounded, index = np.unique(shares[rows, columns].round(decimals), return_inverse=True)
    amounts = pa.array([f"({share:+z.{decimals}f})" for share in rounded], pa.string()).take(index)
    items = pc.binary_join_element_wise(pa.concat_arrays(statements), amounts, " ")
    return _joined(items.take(np.lexsort((-strengths[rows, columns], rows))), masks)


def _joined(items: pa.Array, masks: Masks) -> pa.Array:
    """One text for each row, from an item for each of its read cells."""
    offsets = np.r_[0, masks.sum(axis=1).cumsum()].astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items), _SEPARATOR)
