"""The columns that scoring writes for each row."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.model import Model
from diwift_dist.model.suspect_cells import KINDS, SuspectCells
from diwift_dist.predict.changes import Tally
from diwift_dist.predict.scorer import Scorer
from diwift_dist.review.reasons import adverse_reasons
from diwift_dist.tables.encoder import Encoded, Encoder
from diwift_dist.tables.formatting import cell_texts
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import as_array
from diwift_dist.tasks import Binary, Classification, Regression

_SEPARATOR = "; "
_WORDED_REASONS = 4
_SHARE_DECIMALS = 3  # of log-odds, or of the target's standard deviation


@dataclass(frozen=True)
class Outputs:
    """For one block of rows."""

    columns: dict[str, pa.Array]
    masks: Masks
    suspect: SuspectCells
    tally: Tally


@dataclass(frozen=True)
class OutputColumns:
    """The prediction; its probabilities, or its interval; the columns read; the reasons; the suspect cells."""

    scorer: Scorer
    reasons: bool = True
    interval: float | None = None  # in regression, the coverage of "lower" and "upper"

    @property
    def model(self) -> Model:
        return self.scorer.model

    def __call__(self, encoded: Encoded, place: Callable[[int], str] | None = None, python: bool = False) -> Outputs:
        """Raises, and takes `place` and `python`, as `Scorer.screen` does."""
        model, encoder, cells = self.model, self.model.encoder, encoded.cells
        explanation = model.explain(cells) if self.reasons and len(cells) else None
        predictions, masks = (
            (explanation.predictions, explanation.masks) if explanation else model.predict_with_mask(cells)
        )
        suspect, tally = self.scorer.screen(encoded, masks, place, python)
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
            if model.review.reason_codes:
                outputs |= _worded_reasons(model, cells, shares)
        outputs["input_flags"] = _flags(encoder, suspect)
        if model.review.on_suspect_input == "refer":
            outputs["referred"] = pa.array(suspect.stopped)
            outputs["prediction"] = pc.if_else(outputs["referred"], None, outputs["prediction"])
        return Outputs(outputs, masks, suspect, tally)

    def empty(self) -> dict[str, pa.Array]:
        """The columns for no rows."""
        return self(self.model.encoder.encode(pa.table({}), needed=())).columns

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


def _worded_reasons(model: Model, cells: Cells, shares: NDArray) -> dict[str, pa.Array]:
    """A code and a wording for each rank, and nothing where a row has fewer adverse reasons."""
    assert model.review.adverse is not None  # a fit with reason codes must name it
    found = adverse_reasons(model, cells, shares, _WORDED_REASONS, model.review.adverse, model.review.reason_codes)
    table = np.full((_WORDED_REASONS, 2, len(cells)), None, object)
    table[found.ranks - 1, 0, found.rows], table[found.ranks - 1, 1, found.rows] = found.codes, found.texts
    return {
        f"{name}_{rank}": pa.array(texts, pa.string())
        for rank, pair in enumerate(table, 1)
        for name, texts in zip(("reason_code", "reason"), pair, strict=True)
    }


def _flags(encoder: Encoder, suspect: SuspectCells) -> pa.Array:
    """Such as "age: missing; job: unseen"."""
    marked = np.stack([suspect.marked[kind] for kind in KINDS], axis=2).reshape(-1, len(KINDS) * len(encoder.names))
    texts = pa.array([f"{name}: {text}" for name in encoder.names for text in KINDS.values()])
    return _joined(texts.take(marked.nonzero()[1]), marked)


def _joined(items: pa.Array, masks: Masks) -> pa.Array:
    """One text for each row, from an item for each of its marked cells."""
    offsets = np.r_[0, masks.sum(axis=1).cumsum()].astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items), _SEPARATOR)
