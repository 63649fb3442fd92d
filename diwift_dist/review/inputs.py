"""Read cells that a prediction should not be trusted on: missing, unseen, or far outside the training range."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import quoted

KINDS = {"missing": "missing", "unseen": "a category unseen in training", "out_of_range": "far out of range"}


@dataclass(frozen=True)
class SuspectCells:
    """The first three: bool [rows, columns], true only for cells that were read.

    stopped: bool [rows], those that the model's policy refers or refuses.
    """

    missing: Masks
    unseen: Masks
    out_of_range: Masks
    stopped: NDArray[np.bool_]

    def names(self, kind: str, columns: Sequence[str]) -> list[list[str]]:
        """For each row, the columns whose cells are of this kind."""
        found: list[list[str]] = [[] for _ in self.stopped]
        for row, at in np.argwhere(getattr(self, kind)).tolist():
            found[row].append(columns[at])
        return found


def suspect_cells(model: Model, cells: Cells, masks: Masks) -> SuspectCells:
    """Cells that were not read do not count, so that they cannot change what happens to a row."""
    record, (lowest, highest) = model.review, model.plausible_cells
    kinds = {
        "missing": masks & np.isnan(cells),
        "unseen": masks & (cells == 0) & model.is_category,
        "out_of_range": masks & ((cells < lowest) | (cells > highest)),
    }
    stopped = np.zeros(len(cells), bool)
    if record.on_suspect_input != "flag":
        stopped = np.any([kinds[kind].any(axis=1) for kind in record.suspect_kinds], axis=0)
    return SuspectCells(**kinds, stopped=stopped)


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
            if (marked := getattr(suspect, kind)[row]).any()
        ]
        raise InputError(f"{place(row)} is refused, as on_suspect_input asks: {'; '.join(causes)}")
    return suspect
