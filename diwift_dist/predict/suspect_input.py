"""Input that a prediction should not be trusted on: a row's suspect cells, and a batch's changed columns.

Each sign of a change is a count of read cells among others, such as the missing ones among all. Counts add up over
blocks, so the verdict does not depend on how a batch is cut. A column has changed when most of its cells newly show
one sign, and chance cannot explain that.
"""

import math
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import next_float32
from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.saved import Policy, SuspectKind, UsualCells
from diwift_dist.tables.encoder import LARGEST_CELL, Column, is_special
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import quoted

MISSING_CODES = (-1, -9, -99, -999, -9999, -99999, 99, 999, 9999, 99999, 999999, 9999999)
"""Numbers that feeds write in place of a missing value."""

SIGNS = {
    "missing": "are missing",
    "unseen": "hold a category that training saw rarely or never",
    "zero": "are 0",
    "code": "hold a code such as -1, -999 or 9999",
    "small": "are under a tenth of the usual size, as if in other units",
    "large": "are over ten times the usual size, as if in other units",
    "out_of_range": "are out of range",
    "suspect": "are missing or out of range",
    "constant": "hold one value",
}
"""In the order in which they are tried, with their wording."""

_LEAST_EVIDENCE = 16.0  # a log-likelihood ratio that chance reaches less than once in a million times
# The cells that must show a sign. One customer's few rows can share a value, or a gap that training knows.
_FEWEST_NEW, _FEWEST_KNOWN, _FEWEST_CONSTANT = 3, 10, 20
_NEARLY_ALL = 0.95
_NEVER = (0, 1000)  # stands for the counts that a model of format 1 or 2 lacks
KINDS: dict[SuspectKind, str] = {"missing": "missing", "unseen": "unseen", "out_of_range": "out of range"}


@dataclass(frozen=True)
class ColumnTally:
    """counts: [signs, 2], the cells that show each sign and those that could. lowest, highest: of the cells."""

    counts: NDArray[np.int64]
    lowest: float
    highest: float

    def __add__(self, other: "ColumnTally") -> "ColumnTally":
        return ColumnTally(self.counts + other.counts, min(self.lowest, other.lowest), max(self.highest, other.highest))

    def by_sign(self) -> dict[str, tuple[int, int]]:
        found = {sign: (shown, among) for sign, (shown, among) in zip(SIGNS, self.counts.tolist(), strict=True)}
        present = found["constant"][1]
        return found | {"constant": (present if self.lowest == self.highest else 0, present)}


@dataclass(frozen=True)
class Tally:
    """What the batch rule keeps of some rows' read cells, by the column's position."""

    columns: Mapping[int, ColumnTally] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, cells: Cells, masks: Masks, suspect: Masks) -> "Tally":
        columns = {}
        for at in np.flatnonzero(masks.any(axis=0)).tolist():
            column, read = model.encoder.columns[at], masks[:, at]
            columns[at] = tally_column(column, _usual(model, column), cells[read, at], suspect[read, at])
        return cls(columns)

    def __add__(self, other: "Tally") -> "Tally":
        shared = {at: mine + other.columns[at] for at, mine in self.columns.items() if at in other.columns}
        return Tally({**self.columns, **other.columns, **shared})


@dataclass(frozen=True)
class Change:
    """A column in which `shown` of `among` read cells show the sign.

    usual: that share in training, if the model knows it. certain: false where sound rows could look the same, as
    those of one region do. flagged: whether each of the cells is suspect on its own.
    """

    column: str
    sign: str
    shown: int
    among: int
    usual: float | None
    certain: bool
    flagged: bool

    def __str__(self) -> str:
        before = "" if self.usual is None else f", against {self.usual:.0%} in training"
        return f"in {self.column!r}, {self.shown:,} of {self.among:,} cells read {SIGNS[self.sign]}{before}"


def tally_column(column: Column, usual: UsualCells, cells: Cells, suspect: Masks) -> ColumnTally:
    """cells, suspect: [cells read]."""
    missing = np.isnan(cells)
    values, far = cells[~missing], suspect[~missing]
    counts = {"missing": (missing.sum(), len(cells)), "constant": (0, len(values))}
    if column.categorical:
        counts["unseen"] = (values == 0).sum(), len(values)
    else:
        if usual.ahead is not None:
            far = far & ~((usual.ahead[0] < values) & (values <= usual.ahead[1]))
        counts["out_of_range"] = far.sum(), len(values)
        counts["suspect"] = far.sum() + (suspect & missing).sum(), len(cells)
    if column.quantity:
        special, zero = is_special(values), np.float32(column.cell_of(0))
        sizes = np.where(special, 0, np.abs(values.astype(np.float64) - zero))
        codes = column.standardised(np.array(MISSING_CODES, float)).astype(np.float32)
        sized = sizes > 0  # zero and codes are the same in any units, so they say nothing of them
        counts["zero"] = (values == zero).sum(), len(cells)
        counts["code"] = (special | np.isin(values, codes)).sum(), len(cells)
        counts["out_of_range"] = far.sum(), (sized | far).sum()
        if usual.sizes is not None:
            counts["small"] = (sized & (sizes < usual.sizes[0])).sum(), sized.sum()
            counts["large"] = (sizes > usual.sizes[1]).sum(), sized.sum()
    table = np.array([counts.get(sign, (0, 0)) for sign in SIGNS], np.int64)
    return ColumnTally(table, float(values.min(initial=np.inf)), float(values.max(initial=-np.inf)))


def changes(model: Model, tally: Tally) -> list[Change]:
    """The first sign of each column that has changed."""
    each = (next(_signs_shown(model, at, tally.columns[at]), None) for at in sorted(tally.columns))
    return [change for change in each if change is not None]


def _signs_shown(model: Model, at: int, tally: ColumnTally) -> Iterator[Change]:
    column, found = model.encoder.columns[at], tally.by_sign()
    usual, measured = _usual(model, column), column.name in model.review.usual
    for sign, (shown, among) in found.items():
        if sign not in usual.counts:
            if not measured and sign in ("missing", "unseen") and shown == among >= _FEWEST_KNOWN:
                yield Change(column.name, sign, shown, among, None, certain=False, flagged=True)
            continue
        before, total = usual.counts[sign]
        fewest = _FEWEST_CONSTANT if sign == "constant" else _FEWEST_KNOWN if before else _FEWEST_NEW
        if shown < fewest or not total:
            continue
        share = before / total
        most = shown / among - share > 0.5 or (shown == among and share <= _NEARLY_ALL)
        if most and _evidence(shown, among, before, total) > _LEAST_EVIDENCE:
            certain = not (sign == "constant" and usual.few_values)
            flagged = sign not in usual.ordinary if sign in ("missing", "unseen") else found["suspect"][0] >= shown
            yield Change(column.name, sign, shown, among, share if measured else None, certain, flagged)


def _usual(model: Model, column: Column) -> UsualCells:
    """A model of format 1 or 2 knows at most the range of a number."""
    if (usual := model.review.usual.get(column.name)) is not None:
        return usual
    if not column.quantity:
        return UsualCells()
    if column.span is None or column.span[0] <= 0:
        return UsualCells(counts={"out_of_range": _NEVER})
    sizes = min(column.span[0], column.center / 10) / column.scale, math.inf
    return UsualCells(sizes=sizes, counts=dict.fromkeys(("zero", "small", "out_of_range"), _NEVER))


def _evidence(shown: int, among: int, before: int, total: int) -> float:
    """The log-likelihood ratio of a share for the batch and another for training, against one share for both."""

    def log_likelihood(count: int, cells: int) -> float:
        return sum(part * math.log(part / cells) for part in (count, cells - count) if part)

    return log_likelihood(shown, among) + log_likelihood(before, total) - log_likelihood(shown + before, among + total)


@dataclass(frozen=True)
class SuspectCells:
    """marked: for each kind, bool [rows, columns]. stopped: bool [rows], those that are referred or refused."""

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
        lowest = (0 if "unseen" in ordinary else 1) if column.categorical else -np.inf
        edges = np.array(review.plausible.get(column.name, (lowest, np.inf)), np.float32)
        edges[1::2] = next_float32(edges[1::2], np.float32(np.inf))
        if model.payoff and any(stake.at == at for stake in model.payoff.stakes):
            return cls(np.maximum(edges, np.float32(column.cell_of(0))).tolist(), False)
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
    stopped = np.zeros(len(cells), bool) if model.payoff is None else ~model.payoff.usable(cells)
    if model.review.on_suspect_input != "flag":
        for kind in model.review.suspect_kinds:
            stopped |= marked[kind].any(axis=1)
    return SuspectCells(marked, stopped)


def screen_inputs(model: Model, cells: Cells, masks: Masks, place: Callable[[int], str] | None = None) -> SuspectCells:
    """The suspect cells, or an error if the policy refuses a row. `place` describes a row, given its position."""
    suspect = suspect_cells(model, cells, masks)
    if model.review.on_suspect_input == "refuse" and suspect.stopped.any():
        row, names = int(suspect.stopped.argmax()), np.array(model.encoder.names)
        has_stake = model.payoff is None or model.payoff.usable(cells)[row]
        causes = [
            f"{quoted(names[marked].tolist())} {'is' if marked.sum() == 1 else 'are'} {KINDS[kind]}"
            for kind in (model.review.suspect_kinds if has_stake else suspect.marked)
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
