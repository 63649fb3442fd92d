"""The text of a reason, which must be true of the cell that it is given for."""

import re

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from diwift_dist.estimates import Floats
from diwift_dist.model import Model
from diwift_dist.review.reason_codes import Wording
from diwift_dist.tables.encoder import Column, is_special, ordinary
from diwift_dist.tables.formatting import cell_texts
from diwift_dist.tables.rows import Cells
from diwift_dist.tasks import Multiclass

_TOO_LOW = re.compile(r"(?i)\b(too (low|few|little|small|short|young)|insufficient|not enough)\b")
_TOO_HIGH = re.compile(r"(?i)\b(too (high|many|much|large|big|long|old)|excessive)\b")
_OTHER_VALUES = (-2, -1, -0.5, 0, 0.5, 1, 2)  # standardised


def reason_texts(model: Model, cells: Cells, at: int, wording: Wording, sign: int, shared: bool) -> list[str]:
    """For each row, the text for its cell in column `at`.

    sign: 1 if a higher output is adverse, and else -1. shared: whether the wording stands for other columns too.
    """
    column, own = model.encoder.columns[at], cells[:, at]
    assert wording.reason is not None
    texts = np.full(len(cells), wording.reason, object)
    if column.kind == "category":
        texts[own == 0] = wording.if_unseen or f"{column.name} has a value that is rare or new"
    elif column.kind == "number" and ("{value}" in wording.reason or not shared):
        claim = bool(_TOO_HIGH.search(wording.reason)) - bool(_TOO_LOW.search(wording.reason))
        if claim:
            texts[claim * _adverse_side(model, cells, at, sign) < 0] = f"{column.name} is {{value}}"
    texts[is_special(own)] = wording.if_special or f"{column.name} has the code {{value}}"
    texts[np.isnan(own)] = wording.if_missing or f"{column.name} is missing"
    return [text.replace("{value}", value) for text, value in zip(texts, _values(column, own), strict=True)]


def _values(column: Column, cells: Cells) -> list[str]:
    """As the applicant would know them: 45% and not 0.45, and an amount with its cents."""
    if column.kind != "number":
        return cell_texts(column, cells)
    factor, unit = (100, "%") if column.unit == "%" else (1, "")
    return [
        text if np.isnan(value) else np.format_float_positional(value, 7, fractional=False, trim="-") + unit
        for text, value in zip(
            cell_texts(column, cells), factor * np.asarray(column.decode(ordinary(cells))), strict=True
        )
    ]


def _adverse_side(model: Model, cells: Cells, at: int, sign: int) -> NDArray[np.float64]:
    """[rows]: 1 where the cell is too high, since a lower value would help the row more than a higher one; -1 where
    it is too low; and 0 where neither would help. The row keeps its mask, so no unread cell plays a part.
    """
    masks = model.masks(cells)
    raw = model.raw_predict(cells, masks)

    def harm(outputs: NDArray) -> Floats:
        if isinstance(model.task, Multiclass):
            return log_softmax(outputs, axis=1)[np.arange(len(cells)), raw.argmax(axis=1)]
        return sign * outputs[:, 0]

    lower, higher, moved = np.zeros(len(cells)), np.zeros(len(cells)), cells.copy()
    for value in _OTHER_VALUES:
        moved[:, at] = value
        gain = harm(raw) - harm(model.raw_predict(moved, masks))
        lower = np.maximum(lower, gain * (value < cells[:, at]))
        higher = np.maximum(higher, gain * (value > cells[:, at]))
    return np.sign(np.round(lower - higher, 3))
