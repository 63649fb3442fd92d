"""The strongest adverse reasons for each prediction, in the user's own codes and wording."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.config.data import DataSettings
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.tree import ScorecardSplit, Split, Tree
from diwift_dist.review.rules import paths, points_earned, telling_cells
from diwift_dist.tables.encoder import Column, Encoder, is_special, ordinary
from diwift_dist.tables.frames import as_frame
from diwift_dist.tables.io.files import open_table
from diwift_dist.tables.rows import Cells
from diwift_dist.tables.text import Table, as_text, column_at, locate, names_of, quoted
from diwift_dist.tables.typed_tables import header_places, is_placeholder, is_spreadsheet_error, spelling_key

ReasonCodes = dict[str, tuple[str | None, ...]]
"""The fields of a `Wording`, up to the last that is given, by the name of a column or a group."""
Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, object] | None


class Wording(NamedTuple):
    """A reason's code, and its text for an ordinary cell, a missing one, an unseen category and a special value."""

    code: str | None = None
    reason: str | None = None
    if_missing: str | None = None
    if_unseen: str | None = None
    if_special: str | None = None


_HEADER = ("column", *Wording._fields)
_FIELD = re.compile(r"\{+\s*(\w+)\s*\}+")


def read_reason_codes(source: Source) -> ReasonCodes:
    """From a table with `column` and the fields of `Wording`, or a mapping to a text or to such fields."""
    if source is None:
        return {}
    if isinstance(source, str | os.PathLike):
        entries = [
            entry
            for file in open_table(os.fspath(source), DataSettings(), _HEADER)
            for block in file.blocks({name: at for at, name in enumerate(file.names)})
            for entry in _entries(block.table)
        ]
    elif isinstance(source, Mapping):
        entries = [_entry(name, worded) for name, worded in source.items()]
    else:
        entries = list(_entries(as_frame(source)))
    if not entries and not isinstance(source, Mapping):
        raise InputError("The table of reason codes has no rows")
    codes: ReasonCodes = {}
    for name, *fields in entries:
        code, text, *_ = wording = _checked(name, fields)
        if not name or not text:
            raise InputError(f"Each reason code needs a column and a reason; {name or text or code!r} lacks one")
        given = wording[: max(at for at, field in enumerate(wording, 1) if field)]
        if codes.setdefault(name, given) != given:
            raise InputError(f"The reason codes list {name!r} twice")
    return codes


def for_model(codes: ReasonCodes, encoder: Encoder, costs: CostModel) -> ReasonCodes:
    """By column. A group of the cost file words each of its columns that has no entry of its own."""
    columns = [*encoder.names, *encoder.set_aside]
    own, groups = locate(codes, columns), {spelling_key(name): at for at, name in enumerate(costs.group_names)}
    grouped = {name: groups[spelling_key(name)] for name in codes if spelling_key(name) in groups}
    for name, group in grouped.items():
        if rivals := [other for other in grouped if grouped[other] == group and codes[other] != codes[name]]:
            raise InputError(f"The reason codes list one group twice, as {name!r} and {rivals[0]!r}")
    if unknown := [name for name in codes if name not in own and name not in grouped]:
        close = get_close_matches(unknown[0], [*columns, *costs.group_names], n=1)
        hint = "".join(f"; did you mean {name!r}?" for name in close)
        raise InputError(f"The reason codes name {quoted(unknown)}, but there is no such column or group{hint}")
    matched = {
        column: codes[name]
        for name, group in grouped.items()
        for column, member in zip(encoder.names, costs.members[group], strict=True)
        if member
    }
    return matched | {columns[at]: codes[name] for name, at in own.items()}


def _entry(name: object, worded: object) -> tuple[str | None, ...]:
    match worded:
        case str():
            return str(name), None, worded
        case Mapping() if worded.keys() <= set(Wording._fields):
            return _entry(name, Wording(**worded))
        case (_, str(), *texts) if len(worded) < len(_HEADER) and all(isinstance(text, str | None) for text in texts):
            return str(name), *(None if field is None else str(field) for field in worded)
    raise InputError(
        f"The reason for {name!r} must be a wording, or a tuple or a mapping of {quoted(Wording._fields)}, "
        f"not {worded!r}"
    )


def _checked(name: str | None, fields: Sequence[str | None]) -> Wording:
    """Without what stands for an empty cell. No spreadsheet's error or mistyped "{value}" may reach a letter."""

    def as_value(found: re.Match[str]) -> str:
        if found[1].casefold() == "value":
            return "{value}"
        raise InputError(f"The reason for {name!r} holds {found[0]}, but only {{value}} is filled in")

    for heading, text in zip(Wording._fields, fields, strict=False):
        if text and is_spreadsheet_error(text):
            raise InputError(f"The {heading} of {name!r} in the reason codes is {text!r}, a spreadsheet's error")
    code, *texts = fields
    return Wording(code, *(_FIELD.sub(as_value, text) if text and not is_placeholder(text) else None for text in texts))


def _entries(table: Table) -> Iterator[tuple[str | None, ...]]:
    """Further columns, such as notes, and empty rows are ignored."""
    places = header_places(_HEADER, names_of(table), "The table of reason codes")
    if not {"column", "reason"} <= places.keys():
        raise InputError(
            f"The reason codes need the header 'column', 'code' and 'reason', not {quoted(names_of(table))}"
        )
    texts = [
        as_text(column_at(table, places[name])).to_pylist() if name in places else [None] * len(table)
        for name in _HEADER
    ]
    for row in zip(*texts, strict=True):
        if any(entry := tuple((text or "").strip() or None for text in row)):
            yield entry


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
    if column.categorical:
        texts[own == 0] = wording.if_unseen or f"{column.name} has a value that is rare or new"
    elif column.quantity and ("{value}" in wording.reason or not shared):
        claim = bool(_TOO_HIGH.search(wording.reason)) - bool(_TOO_LOW.search(wording.reason))
        if claim:
            texts[claim * _adverse_side(model, cells, at, sign) < 0] = f"{column.name} is {{value}}"
    texts[is_special(own)] = wording.if_special or f"{column.name} has the code {{value}}"
    texts[np.isnan(own)] = wording.if_missing or f"{column.name} is missing"
    return [text.replace("{value}", value) for text, value in zip(texts, _values(column, own), strict=True)]


def _values(column: Column, cells: Cells) -> list[str]:
    """As the applicant would know them: 45% and not 0.45, and an amount with its cents."""
    if not column.quantity:
        return column.texts(cells)
    factor, unit = (100, "%") if column.unit == "%" else (1, "")
    return [
        text if np.isnan(value) else np.format_float_positional(value, 7, fractional=False, trim="-") + unit
        for text, value in zip(column.texts(cells), factor * np.asarray(column.decode(ordinary(cells))), strict=True)
    ]


def _adverse_side(model: Model, cells: Cells, at: int, sign: int) -> NDArray[np.float64]:
    """[rows]: 1 where the cell is too high, since a lower value would help the row more than a higher one; -1 where
    it is too low; and 0 where neither would help. The row keeps its mask, so no unread cell plays a part.
    """
    if at == model.encoder.exposure:  # the prediction is in proportion to it
        return np.full(len(cells), float(sign))
    masks = model.masks(cells)
    raw = model.raw_predict(cells, masks)

    def harm(outputs: NDArray) -> Float64s:
        return sign * model.task.support(outputs, raw.argmax(axis=1))

    lower, higher, moved = np.zeros(len(cells)), np.zeros(len(cells)), cells.copy()
    for value in _OTHER_VALUES:
        moved[:, at] = value
        gain = harm(raw) - harm(model.raw_predict(moved, masks))
        lower = np.maximum(lower, gain * (value < cells[:, at]))
        higher = np.maximum(higher, gain * (value > cells[:, at]))
    return np.sign(np.round(lower - higher, 3))


@dataclass(frozen=True)
class Reasons:
    """One entry for each reason, by row and then by rank from 1.

    columns: the read cell that stands for it, the strongest where it has several. shares: above zero, in the units of
    `Model.explain`. texts: the wording that is true of that cell.
    """

    rows: NDArray[np.int64]
    ranks: NDArray[np.int64]
    columns: NDArray[np.int64]
    shares: Float64s
    codes: list[str | None]
    texts: list[str]


def adverse_reasons(
    model: Model, cells: Cells, shares: Float64s, top: int, adverse: int, codes: ReasonCodes
) -> Reasons:
    """Up to `top` for each row, from the shares of `Model.explain`. Of many classes, for the likeliest."""
    if isinstance(top, bool) or not isinstance(top, int | np.integer) or top < 1:
        raise InputError(f"top must be a whole number of at least 1, not {top!r}")
    sign = model.task.sign(adverse)
    shares = sign * routed_shares(model, cells, shares)
    names = model.encoder.names
    members: dict[object, list[int]] = {}
    for at in np.flatnonzero(model.selector.needed).tolist():
        members.setdefault(codes[names[at]][:2] if names[at] in codes else at, []).append(at)
    totals, strongest = np.zeros((len(cells), len(members))), np.zeros((len(cells), len(members)), np.int64)
    for place, columns in enumerate(members.values()):
        totals[:, place], strongest[:, place] = (
            shares.take(columns, 1).sum(1),  # contiguous rows, each added in one order in any batch
            np.take(columns, shares[:, columns].argmax(1)),
        )
    order = np.argsort(-totals, axis=1, kind="stable")[:, :top]
    rows, ranks = np.nonzero(np.take_along_axis(totals, order, axis=1) > 0)
    chosen = strongest[rows, order[rows, ranks]]
    found_codes, texts = np.full(len(rows), None, object), np.array(names, object)[chosen]
    for at in np.unique(chosen).tolist():
        if names[at] in codes:
            here, wording = chosen == at, Wording(*codes[names[at]])
            shared = len(members[codes[names[at]][:2]]) > 1
            found_codes[here], texts[here] = (
                wording.code,
                reason_texts(model, cells[rows[here]], at, wording, sign, shared),
            )
    return Reasons(rows, ranks + 1, chosen, totals[rows, order[rows, ranks]], found_codes.tolist(), texts.tolist())


def routed_shares(model: Model, cells: Cells, shares: Float64s) -> Float64s:
    """The shares of `Model.explain`, with the routing cells credited for what they had opened. Rows keep their sums.

    A cell counts only if its route reads it. If other routes read it for a share q of the rows, the Shapley values of
    the game between the cell and the route are (1 + q) / 2 and (1 - q) / 2 of the cell's share. The route's part goes
    to the splits on the way, in proportion to how much likelier each made the reading.
    """
    tree = model.selector
    if not isinstance(tree, Tree) or tree.is_leaf[0]:
        return shares
    chances, leaves, result = _reading_chances(tree, model.review.route_rows), tree.leaves(cells), shares.copy()
    every_path = paths(tree)
    for leaf in np.unique(leaves).tolist():
        rows, path = np.flatnonzero(leaves == leaf), every_path[leaf]
        rises = np.maximum(np.diff(chances[[*(node for node, _ in path), leaf]], axis=0), 0)  # [steps, columns]
        moved = rises / np.maximum(rises.sum(axis=0), 1e-300) * (1 - chances[0]) / 2 * tree.reads[leaf]
        result[rows] -= shares[rows] * moved.sum(axis=0)
        for (node, right), part in zip(path, moved, strict=True):
            split = tree.splits[node]
            assert split is not None
            credit = (shares[rows] * part).sum(axis=1, keepdims=True)
            result[np.ix_(rows, np.array(split.columns))] += credit * _parts_in_split(model, split, cells[rows], right)
    return result


def _reading_chances(tree: Tree, route_rows: tuple[int, ...]) -> Float64s:
    """[nodes, columns]: the share of each node's rows that go on to read each column. Unmeasured routes are equal."""
    sizes = tree.node_sizes(route_rows)[:, None]
    return tree.summed_below((tree.reads * sizes)[tree.is_leaf]) / sizes


def _parts_in_split(model: Model, split: Split, cells: Cells, right: bool) -> Float64s:
    """[rows, the split's columns], adding up to 1. In a scorecard, by how far each cell's points lean this way."""
    if not isinstance(split, ScorecardSplit):
        return np.ones((len(cells), 1))
    sign, leanings = 1 if right else -1, []
    for at in split.columns:
        possible = sign * points_earned(split, at, telling_cells(split, at, model.encoder.columns[at]))
        leanings.append(sign * points_earned(split, at, cells[:, at]) - possible.min() + 1e-9)
    return np.transpose(np.array(leanings) / sum(leanings))  # np.sum would add a single row in another order
