"""Read cells that a prediction should not be trusted on: missing, unseen or out of range, as training's seldom were."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.model.model import Model
from diwift_dist.model.review_record import Policy, SuspectKind
from diwift_dist.tables.encoder import LARGEST_CELL
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import quoted

KINDS: dict[SuspectKind, str] = {"missing": "missing", "unseen": "unseen", "out_of_range": "out of range"}


@dataclass(frozen=True)
class SuspectCells:
    """marked: for each kind, bool [rows, columns]. stopped: bool [rows], those that the policy refers or refuses."""

    marked: dict[SuspectKind, Masks]
    stopped: NDArray[np.bool_]

    @property
    def any_kind(self) -> Masks:
        return self.marked["missing"] | self.marked["unseen"] | self.marked["out_of_range"]


@dataclass(frozen=True)
class SoundCells:
    """The cells of one column that are not suspect: those with an odd number of `edges` at or below them."""

    edges: list[float]
    may_be_missing: bool

    @classmethod
    def of(cls, model: Model, at: int) -> "SoundCells":
        column, review = model.encoder.columns[at], model.review
        ordinary = review.usual[column.name].ordinary if column.name in review.usual else ()
        lowest = (0 if "unseen" in ordinary else 1) if column.kind == "category" else -np.inf
        edges = np.array(review.plausible.get(column.name, (lowest, np.inf)), np.float32)
        edges[1::2] = np.nextafter(edges[1::2], np.float32(np.inf))
        special = [-np.inf, -LARGEST_CELL] if edges[0] >= -LARGEST_CELL else []  # those cells lie below all others
        return cls(special + edges.tolist(), "missing" in ordinary)

    def holds(self, cell: float) -> bool:
        return self.may_be_missing if cell != cell else bisect(self.edges, cell) % 2 == 1

    def hold(self, cells: Cells) -> Masks:
        return np.where(np.isnan(cells), self.may_be_missing, np.searchsorted(self.edges, cells, "right") % 2 == 1)


def suspect_cells(model: Model, cells: Cells, masks: Masks) -> SuspectCells:
    """A cell that was not read is never suspect, so it cannot change a row's fate."""
    suspect, gaps = np.zeros(cells.shape, bool), np.isnan(cells)
    for at in np.flatnonzero(masks.any(axis=0)).tolist():
        read = masks[:, at]
        suspect[read, at] = ~SoundCells.of(model, at).hold(cells[read, at])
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


def screen_inputs(model: Model, cells: Cells, masks: Masks, place: Callable[[int], str] | None = None) -> SuspectCells:
    """The suspect cells, or an error if the policy refuses a row. `place` describes a row, given its position."""
    suspect = suspect_cells(model, cells, masks)
    if model.review.on_suspect_input == "refuse" and suspect.stopped.any():
        row, names = int(suspect.stopped.argmax()), np.array(model.encoder.names)
        causes = [
            f"{quoted(names[marked].tolist())} {'is' if marked.sum() == 1 else 'are'} {KINDS[kind]}"
            for kind in model.review.suspect_kinds
            if (marked := suspect.marked[kind][row]).any()
        ]
        where = place(row) if place else f"Row {row + 1:,}"
        raise InputError(f"{where} is refused, because {'; '.join(causes)}. To score the other rows, use 'refer'")
    return suspect


def with_policy(model: Model, policy: Policy | None) -> Model:
    """The same model, treating suspect rows in this way; None keeps the way that it was saved with."""
    if policy is None or policy == model.review.on_suspect_input:
        return model
    if policy not in ("flag", "refer", "refuse"):
        raise InputError(f"on_suspect_input is 'flag', 'refer' or 'refuse', not {policy!r}")
    return replace(model, review=replace(model.review, on_suspect_input=policy))
