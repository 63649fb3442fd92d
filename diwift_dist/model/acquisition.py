"""Fetching one row's cells on demand: only those of its mask, each once, in as few rounds as its route allows."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from diwift_dist.errors import FetchError, InputError
from diwift_dist.model.model import Model
from diwift_dist.model.suspect_cells import SoundCells, screen_inputs
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.reading import unseen_warning
from diwift_dist.tables.text import clean_name, locate, quoted
from diwift_dist.tasks import Binary, Regression

logger = logging.getLogger(__name__)

Row = Mapping[Any, object]
Fetch = Callable[[list[str]], Row]

_REMEMBERED = 1024
"""How many sets of keys, and how many masks, keep what was worked out for them."""


class Reason(NamedTuple):
    """A cell that was read, as it was given, and its share of the prediction as `explain` gives it."""

    column: str
    value: object
    share: float


@dataclass(frozen=True)
class RowPrediction:
    """prediction: a class, or a number. probabilities: by class, in the order of `classes_`; None in regression.

    columns: those that were read. cost: what they cost, whether they were given or fetched.
    flags: for each read cell that is suspect, "missing", "unseen" or "out_of_range".
    referred: whether the model's policy holds the row for review; `prediction` is then None.
    """

    prediction: Any
    probabilities: dict[Any, float] | None
    columns: list[str]
    cost: float
    _find_reasons: Callable[[], list[Reason]] = field(repr=False, compare=False)
    flags: dict[str, str] = field(default_factory=dict)
    referred: bool = False

    @cached_property
    def reasons(self) -> list[Reason]:
        """One for each column read, the strongest support for the prediction first."""
        return self._find_reasons()


class RowScorer:
    """A model's answers for rows that are mappings. An absent key is not fetched yet; None is a missing cell.

    `names` are the encoder's columns as the user spells them.
    """

    def __init__(self, model: Model, names: Sequence[str]) -> None:
        self.model, self.names = model, list(names)
        self._routing = frozenset(np.flatnonzero(model.selector.routing).tolist())
        classes = model.encoder.classes
        self._classes = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
        self._sound = {at: SoundCells.of(model, at) for at in np.flatnonzero(model.selector.needed).tolist()}
        self._costs: dict[bytes, float] = {}  # by mask
        self._key_sets: dict[tuple[Hashable, ...], dict[int, Hashable]] = {}

    def next_columns(self, known: Row) -> list[str]:
        lacking = self._advance(self._values(_as_dict(known)), self._blank_row(), set())[1]
        return [self.names[column] for column in lacking]

    def predict(self, row: Row, fetch: Fetch | None = None) -> RowPrediction:
        row = _as_dict(row)
        values, cells, encoded = self._values(row), self._blank_row(), set[int]()
        masks, lacking = self._advance(values, cells, encoded)
        while lacking:
            values |= self._fetch(fetch, lacking, row)
            try:
                masks, lacking = self._advance(values, cells, encoded)
            except InputError as error:  # what was fetched has been paid for, so it is handed back
                raise FetchError(str(error), [self.names[column] for column in lacking], row) from None
        return self._answer(values, cells, self.model.masks(cells) if self.model.objective == "paper" else masks)

    def _blank_row(self) -> Cells:
        return np.zeros((1, len(self.names)), np.float32)

    def _values(self, row: Row) -> dict[int, object]:
        """By the index of their column. Names are matched as in a table's header, which is slow enough to remember."""
        keys = tuple(row)
        if (found := self._key_sets.get(keys)) is None:
            names = self.model.encoder.names
            places = locate(names, [clean_name(key) for key in keys])
            found = {column: keys[places[name]] for column, name in enumerate(names) if name in places}
            if len(self._key_sets) < _REMEMBERED:
                self._key_sets[keys] = found
        return {column: row[key] for column, key in found.items()}

    def _advance(self, values: Mapping[int, object], cells: Cells, encoded: set[int]) -> tuple[Masks, list[int]]:
        """Fill `cells` as far as `values` allow. Returns the cells that the row is sure to read, and those it lacks."""
        columns = self.model.encoder.columns
        for column in self._routing.intersection(values) - encoded:
            try:
                cells[0, column] = columns[column].encode_one(values[column])
            except InputError:  # raised again below, if the row does read this cell
                continue
            encoded.add(column)
        required, lacking = self.model.selector.required(cells, encoded), []
        for column in required[0].nonzero()[0].tolist():
            if column not in values:
                lacking.append(column)
            elif column not in encoded:
                cells[0, column] = columns[column].encode_one(values[column])
                encoded.add(column)
        return required, lacking

    def _fetch(self, fetch: Fetch | None, lacking: list[int], row: dict[Any, object]) -> dict[int, object]:
        """The values of the `lacking` columns, which are also added to `row`."""
        names = [self.names[column] for column in lacking]
        if fetch is None:
            raise FetchError(
                f"This row needs {quoted(names, 20)}. Give None for a cell that is missing, or pass fetch", names, row
            )
        try:
            answer = fetch(list(names))
        except Exception as error:
            raise FetchError(f"Fetching {quoted(names, 20)} failed: {error!r}", names, row) from error
        found = self._values(dict(answer)) if hasattr(answer, "keys") else {}
        fetched = {column: found[column] for column in lacking if column in found}
        row.update((self.names[column], value) for column, value in fetched.items())
        if absent := [self.names[column] for column in lacking if column not in fetched]:
            raise FetchError(
                f"fetch did not return {quoted(absent, 20)}. It must return a mapping with every column that it is "
                "asked for, and None for a cell that is missing",
                absent,
                row,
            )
        return fetched

    def _answer(self, values: Mapping[int, object], cells: Cells, masks: Masks) -> RowPrediction:
        model, read = self.model, masks[0].nonzero()[0].tolist()
        sound = all(self._sound[column].holds(cells.item(0, column)) for column in read)
        flags, referred = ({}, False) if sound else self._screen(values, cells, masks)
        predictions = model.task.inverse_link(model.raw_predict(cells, masks))
        if isinstance(model.task, Regression):
            prediction, probabilities, sign = model.answers(predictions).item(), None, 0
        else:
            code = model.decide(predictions).item()
            prediction, probabilities = (
                self._classes[code],
                dict(zip(self._classes, predictions[0].tolist(), strict=True)),
            )
            sign = -1 if isinstance(model.task, Binary) and code == 0 else 1  # shares are for the second class

        def reasons() -> list[Reason]:
            shares = model.explain(cells).shares[0].tolist()
            found = [Reason(self.names[column], values[column], shares[column]) for column in read]
            return sorted(found, key=lambda reason: -sign * reason.share if sign else -abs(reason.share))

        names = [self.names[column] for column in read]
        if (cost := self._costs.get(key := masks.tobytes())) is None:
            cost = model.cost_model.cost(masks).item()
            if len(self._costs) < _REMEMBERED:
                self._costs[key] = cost
        return RowPrediction(None if referred else prediction, probabilities, names, cost, reasons, flags, referred)

    def _screen(self, values: Mapping[int, object], cells: Cells, masks: Masks) -> tuple[dict[str, str], bool]:
        """The row's flags, and whether it is referred."""
        suspect = screen_inputs(self.model, cells, masks, lambda _: "The row")
        kinds = {column: kind for kind, marked in suspect.marked.items() for column in marked[0].nonzero()[0].tolist()}
        if examples := {self.names[at]: [str(values[at])] for at, kind in kinds.items() if kind == "unseen"}:
            logger.warning("%s", unseen_warning(dict.fromkeys(examples, 1), examples))
        return {self.names[column]: kinds[column] for column in sorted(kinds)}, bool(suspect.stopped[0])


def _as_dict(row: Row) -> dict[Any, object]:
    if not hasattr(row, "keys") or hasattr(row, "columns"):
        raise InputError(f"One row must map columns to values, as a dict does, and not be a {type(row).__name__}")
    return dict(row)
