"""Read cells that a prediction should not be trusted on: missing, unseen, or far outside the training range."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.model.model import Model
from diwift_dist.model.review_record import Policy, SuspectKind
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import quoted

KINDS: dict[SuspectKind, str] = {"missing": "missing", "unseen": "unseen", "out_of_range": "out of range"}


@dataclass(frozen=True)
class SuspectCells:
    """marked: for each kind, bool [rows, columns]. stopped: bool [rows], those that the policy refers or refuses."""

    marked: dict[SuspectKind, Masks]
    stopped: NDArray[np.bool_]


def doubtful(model: Model, cells: Cells, masks: Masks) -> Masks:
    """The suspect cells of any kind. One that was not read is never suspect, so it cannot change a row's fate."""
    lowest, highest = model.plausible_cells
    return masks & ~((cells >= lowest) & (cells <= highest))


def suspect_cells(model: Model, cells: Cells, masks: Masks) -> SuspectCells:
    suspect, gaps = doubtful(model, cells, masks), np.isnan(cells)
    marked: dict[SuspectKind, Masks] = {
        "missing": suspect & gaps,
        "unseen": suspect & ~gaps & model.is_category,
        "out_of_range": suspect & ~gaps & ~model.is_category,
    }
    stopped = np.zeros(len(cells), bool)
    if model.review.on_suspect_input != "flag":
        for kind in model.review.suspect_kinds:
            stopped |= marked[kind].any(axis=1)
    return SuspectCells(marked, stopped)


def screen_inputs(
    model: Model, cells: Cells, masks: Masks, place: Callable[[int], str] = lambda row: f"Row {row + 1:,}"
) -> SuspectCells:
    """The suspect cells, or an error if the policy refuses a row. `place` describes a row, given its position."""
    suspect = suspect_cells(model, cells, masks)
    if model.review.on_suspect_input == "refuse" and suspect.stopped.any():
        row, names = int(suspect.stopped.argmax()), np.array(model.encoder.names)
        causes = [
            f"{quoted(names[marked].tolist())} {'is' if marked.sum() == 1 else 'are'} {KINDS[kind]}"
            for kind in model.review.suspect_kinds
            if (marked := suspect.marked[kind][row]).any()
        ]
        raise InputError(f"{place(row)} is refused, because {'; '.join(causes)}. To score the other rows, use 'refer'")
    return suspect


def with_policy(model: Model, policy: Policy | None) -> Model:
    """The same model, treating suspect rows in this way; None keeps the way that it was saved with."""
    if policy is None or policy == model.review.on_suspect_input:
        return model
    if policy not in ("flag", "refer", "refuse"):
        raise InputError(f"on_suspect_input is 'flag', 'refer' or 'refuse', not {policy!r}")
    return replace(model, review=replace(model.review, on_suspect_input=policy))
