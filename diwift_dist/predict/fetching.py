"""Fetching cells on demand, for one row or many, in the rounds that `model/calls.py` plans."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diwift_dist.errors import FetchError, InputError
from diwift_dist.model import Model
from diwift_dist.model.calls import by_pattern
from diwift_dist.model.tree import Tree
from diwift_dist.predict.exploration import explored_rows, is_explored
from diwift_dist.predict.suspect_input import SoundCells, screen_inputs
from diwift_dist.tables.encoder import Encoded, unseen_warning
from diwift_dist.tables.frames import as_frame
from diwift_dist.tables.log_columns import EXPLORED, UNFETCHED, Unfetched, chances, listed, listing, log_columns
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import clean_name, locate, names_of, quoted
from diwift_dist.tasks import Regression

logger = logging.getLogger(__name__)

Row = Mapping[Any, object]
Fetch = Callable[[list[str]], Row]

_NOT_EXPLORED = "Exploring failed, so only what the decision needs is fetched: %s"
_REMEMBERED = 1024
"""How many sets of keys, and how many masks, keep what was worked out for them."""
_log_keys = lru_cache(_REMEMBERED)(log_columns)
Positions = NDArray[np.int64]
FetchRows = Callable[[pd.Index, list[str]], Any]


class Reason(NamedTuple):
    """A cell that was read, as it was given, and its share of the prediction as `explain` gives it."""

    column: str
    value: object
    share: float


@dataclass(frozen=True)
class RowPrediction:
    """prediction: a class, or a number. probabilities: by class, in the order of `classes_`; None in regression.

    columns: those that were read. cost: what they cost, whether they were given or fetched.
    fees: that cost by vendor, as a row of `fees`. route: its number in `rules`; None if the selector is no tree.
    flags: for each read cell that is suspect, "missing", "unseen" or "out_of_range".
    referred: whether the model's policy holds the row for review; `prediction` is then None.
    explored: whether the row bought every cell. exploration_cost: what that adds to `cost`, which never includes it.
    unavailable: the groups and columns that the row was decided without.
    model_id: the same for the same selector, predictor, costs and threshold.
    """

    prediction: Any
    probabilities: dict[Any, float] | None
    columns: list[str]
    cost: float
    _find_reasons: Callable[[], list[Reason]] = field(repr=False, compare=False)
    flags: dict[str, str] = field(default_factory=dict)
    referred: bool = False
    fees: dict[str, float] = field(default_factory=dict)
    route: int | None = None
    explored: bool = False
    exploration_cost: float = 0.0
    model_id: str = ""
    unavailable: list[str] = field(default_factory=list)
    _find_record: Callable[[], dict[Any, object]] = field(default=dict, repr=False, compare=False)

    @cached_property
    def record(self) -> dict[Any, Any]:
        """The row as a line of a log, as `collect` gives it: all that was given or fetched, and the two columns."""
        return self._find_record()

    @cached_property
    def reasons(self) -> list[Reason]:
        """One for each column read, the strongest support for the prediction first."""
        return self._find_reasons()


class RowScorer:
    """A model's answers for rows that are mappings. An absent key is not fetched yet; None is a missing cell.

    `names` are the encoder's columns as the user spells them.
    """

    def __init__(self, model: Model, names: Sequence[str], logs_unseen: bool = True) -> None:
        self.model, self.names, self._logs_unseen = model, list(names), logs_unseen
        self._routing = frozenset(np.flatnonzero(model.selector.routing).tolist())
        self._inspects = bool(model.selector.inspected.any())  # then a row requires more cells than it selects
        classes = model.encoder.classes
        self._classes = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
        self._sound = {at: SoundCells.of(model, at) for at in np.flatnonzero(model.selector.needed).tolist()}
        self._bills: dict[int | bytes, tuple[float, dict[str, float]]] = {}  # by route, or else by mask
        self._key_sets: dict[tuple[Hashable, ...], dict[int, Hashable]] = {}

    def next_columns(self, known: Row, key: object = None) -> list[str]:
        """For an explored row, all that it lacks."""
        return self._lacking(self._values(_as_dict(known)), self._blank_row(), key)[1]

    def step(self, known: Row, key: object = None) -> list[str] | RowPrediction:
        """The columns to fetch or, if there are none, the prediction."""
        row, cells = _as_dict(known), self._blank_row()
        masks, lacking = self._lacking(values := self._values(row), cells, key)
        return lacking or self._answer(row, values, cells, masks, is_explored(key, self.model.review.explore))

    def held(self, row: Row) -> tuple[Cells, Masks]:
        """[1, columns] twice: the row's cells, and which of them it has. One that cannot be read is left at zero."""
        cells, values = self._blank_row(), self._values(_as_dict(row))
        for column, value in values.items():
            with suppress(InputError):
                cells[0, column] = self.model.encoder.columns[column].encode_one(value)
        return cells, np.isin(np.arange(len(self.names)), list(values))[None]

    def predict(self, row: Row, fetch: Fetch | None = None, key: object = None) -> RowPrediction:
        """An explored row asks for all its cells at once, so it too calls each vendor only once."""
        row = _as_dict(row)
        values, cells, encoded = self._values(row), self._blank_row(), set[int]()
        explores = is_explored(key, self.model.review.explore)
        lacking = self._unfetched(values) if explores and fetch is not None else []
        if lacking:
            try:
                self._fetch(fetch, lacking, row)
            except FetchError as error:
                logger.warning(_NOT_EXPLORED, error)
            values = self._values(row)
        while True:
            try:
                masks, lacking = self._advance(values, cells, encoded)
            except InputError as error:  # what was fetched has been paid for, so it is handed back
                if not lacking:
                    raise
                raise FetchError(str(error), [self.names[column] for column in lacking], row) from None
            if not lacking:
                break
            values |= self._fetch(fetch, lacking, row)
        return self._answer(row, values, cells, masks, explores and len(values) == len(self.names))

    def _lacking(self, values: Mapping[int, object], cells: Cells, key: object) -> tuple[Masks, list[str]]:
        masks, lacking = self._advance(values, cells, set())
        explores = is_explored(key, self.model.review.explore)
        return masks, [self.names[column] for column in (self._unfetched(values) if explores else lacking)]

    def _unfetched(self, values: Mapping[int, object]) -> list[int]:
        return [column for column in range(len(self.names)) if column not in values]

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
        """Fill `cells` as far as `values` allow. Returns the cells that the row is sure to read, and those to fetch."""
        columns = self.model.encoder.columns
        for column in self._routing.intersection(values) - encoded:
            try:
                cells[0, column] = columns[column].encode_one(values[column])
            except InputError:  # raised again below, if the row does read this cell
                continue
            encoded.add(column)
        required, done = self.model.selector.required(cells, encoded), True
        for column in required[0].nonzero()[0].tolist():
            if column not in values:
                done = False
            elif column not in encoded:
                cells[0, column] = columns[column].encode_one(values[column])
                encoded.add(column)
        if done:
            return required, []
        had = np.zeros_like(required)
        had[0, list(values)] = True
        return required, self.model.calls.next_round(cells, encoded, required, had)[0].nonzero()[0].tolist()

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

    def _answer(
        self, row: Row, values: Mapping[int, object], cells: Cells, masks: Masks, explored: bool
    ) -> RowPrediction:
        model, masks = self.model, self.model.masks(cells) if self._inspects else masks
        read = masks[0].nonzero()[0].tolist()
        sound = all(self._sound[column].holds(cells.item(0, column)) for column in read)
        flags, referred = ({}, False) if sound else self._screen(values, cells, masks)
        predictions = model.task.inverse_link(model.raw_predict(cells, masks))
        decision = model.decide(predictions, cells)
        if isinstance(model.task, Regression):
            prediction, probabilities = model.answers(predictions).item(), None
        else:
            prediction = self._classes[decision.item()]
            probabilities = dict(zip(self._classes, predictions[0].tolist(), strict=True))

        def reasons() -> list[Reason]:
            shares = model.explain(cells, (predictions, masks)).shares
            strongest = sorted(read, key=model.task.strengths(shares, decision)[0].item, reverse=True)
            return [Reason(self.names[column], values[column], shares.item(0, column)) for column in strongest]

        def record() -> dict[Any, object]:
            unfetched = [self.names[column] for column in self._unfetched(values)]
            chance = model.review.explore if explored else None
            return {**row, **dict.fromkeys(unfetched), UNFETCHED: listing(unfetched), EXPLORED: chance}

        names = [self.names[column] for column in read]
        route = model.selector.route(cells) if isinstance(model.selector, Tree) else None
        cost, fees = self._bill(route, cells, masks)
        prediction = None if referred else prediction
        return RowPrediction(
            *(prediction, probabilities, names, cost, reasons, flags, referred, dict(fees), route),
            explored=explored,
            exploration_cost=model.cost_model.full_cost - cost if explored else 0.0,
            model_id=model.model_id,
            _find_record=record,
        )

    def _bill(self, route: int | None, cells: Cells, masks: Masks) -> tuple[float, dict[str, float]]:
        """The row's cost, and its lines."""
        if (bill := self._bills.get(key := route or masks.tobytes())) is None:
            costs, paid = self.model.cost_model, self.model.calls.paid(cells, masks)[0]
            lines = zip(costs.line_names(self.names), costs.bill(paid).tolist(), strict=True)
            bill = costs.cost(paid).item(), dict(lines)
            if len(self._bills) < _REMEMBERED:
                self._bills[key] = bill
        return bill

    def _screen(self, values: Mapping[int, object], cells: Cells, masks: Masks) -> tuple[dict[str, str], bool]:
        """The row's flags, and whether it is referred."""
        suspect = screen_inputs(self.model, cells, masks, lambda _: "The row")
        kinds = {column: kind for kind, marked in suspect.marked.items() for column in marked[0].nonzero()[0].tolist()}
        examples = {self.names[at]: [str(values[at])] for at, kind in kinds.items() if kind == "unseen"}
        if examples and self._logs_unseen:
            logger.warning("%s", unseen_warning(dict.fromkeys(examples, 1), examples))
        return {self.names[column]: kinds[column] for column in sorted(kinds)}, bool(suspect.stopped[0])


def _as_dict(row: Row) -> dict[Any, object]:
    if not hasattr(row, "keys") or hasattr(row, "columns"):
        raise InputError(f"One row must map columns to values, as a dict does, and not be a {type(row).__name__}")
    cells = dict(row)
    if UNFETCHED in (logged := _log_keys(keys := tuple(cells))):  # a line of a log, whose listed cells are not there
        places = locate(listed(cells[keys[logged[UNFETCHED]]]), list(map(clean_name, keys))).values()
        return {key: cells[key] for at, key in enumerate(keys) if at not in places and at not in logged.values()}
    return cells


@dataclass(frozen=True)
class PartialTable:
    """What `collect` had when a fetch failed.

    frame: every column of the model, and any others that were given. fetched: bool, for the model's columns.
    """

    frame: pd.DataFrame
    fetched: pd.DataFrame


class Collection:
    """One call of `collect`. `names` are the encoder's columns as the user spells them."""

    def __init__(self, model: Model, names: Sequence[str], given: pd.DataFrame | PartialTable) -> None:
        self.model, self.names = model, list(names)
        self.frame = given.frame if isinstance(given, PartialTable) else given
        if not self.frame.index.is_unique:
            label = self.frame.index[self.frame.index.duplicated()][0]
            raise InputError(f"collect tells fetch which rows it wants by X's index, which repeats {quoted([label])}")
        self.places = self._locate(self.frame)
        self.has_value = np.zeros((len(self.frame), len(self.names)), bool)
        self.has_value[:, list(self.places)] = True
        if isinstance(given, PartialTable):
            self.has_value = given.fetched.to_numpy(bool, copy=True)
        self.chances = chances(self.frame)  # of the rows that a log has explored
        self.pieces: dict[int, list[pd.Series]] = {}  # by column: what was fetched, indexed by position
        encoded = model.encoder.encode(self.frame, needed=())
        self.given, self.cells = encoded, encoded.cells
        if encoded.unfetched is not None:
            self.has_value &= ~encoded.unfetched
        self.usable = self.has_value & ~encoded.bad
        self.required = np.zeros_like(self.has_value)
        self.unreadable: list[tuple[Encoded, Positions]] = []  # answers with a bad cell that no row was sure to read

    def run(self, fetch: FetchRows) -> pd.DataFrame:
        self._explore(fetch)
        rows = np.arange(len(self.frame))
        while len(rows):
            asked = np.zeros_like(self.has_value)
            for model, own in self._models(rows):
                for columns, members in by_pattern(self.usable[own] & model.selector.routing, own):
                    cells, known = self.cells[members], set(columns)
                    self.required[members] = required = model.selector.required(cells, known)
                    asked[members] = model.calls.next_round(cells, known, required, self.has_value[members])
            self.given.refuse_bad(self.required)
            for answer in self.unreadable:
                self._refuse_unreadable(*answer)
            rows = np.flatnonzero(asked.any(1))
            for columns, members in by_pattern(asked[rows], rows):
                for call in self._calls(columns):
                    self._fetch(fetch, members, call)
        return self._assembled()

    def _models(self, rows: Positions) -> Iterator[tuple[Model, Positions]]:
        """Each model that some of these rows follow, with those rows."""
        yield self.model, rows

    def _explore(self, fetch: FetchRows) -> None:
        """The explored rows ask for all their cells at once. One that does not get them goes on as any other does."""
        if not (share := self.model.review.explore):
            return
        rows = np.flatnonzero(explored_rows(self.frame.index.tolist(), share))
        lacking = rows[~self.has_value[rows].all(1)]
        for columns, members in by_pattern(~self.has_value[lacking], lacking) if len(lacking) else ():
            for own in self._calls(columns):
                try:
                    self._call(fetch, members, own)
                except FetchError as error:
                    logger.warning(_NOT_EXPLORED, error)
        whole = rows[self.has_value[rows].all(1)]
        self.chances[whole] = np.maximum(self.chances[whole], share)

    def _locate(self, frame: pd.DataFrame) -> dict[int, int]:
        """The place in `frame` of each of the model's columns that it has."""
        places = locate(self.model.encoder.names, names_of(frame))
        return {column: places[name] for column, name in enumerate(self.model.encoder.names) if name in places}

    def _calls(self, columns: list[int]) -> list[list[int]]:
        """The columns of one round, by the call that asks for them."""
        return [columns]

    def _fetch(self, fetch: FetchRows, rows: Positions, columns: list[int]) -> None:
        """A call that the decision needs."""
        self._call(fetch, rows, columns)

    def _call(self, fetch: FetchRows, rows: Positions, columns: list[int]) -> None:
        index, names = self.frame.index[rows], [self.names[column] for column in columns]
        asked = f"{quoted(names, 20)} for {len(rows):,} row{'s' * (len(rows) > 1)}"
        try:
            answer = fetch(index, list(names))
        except Exception as error:
            raise FetchError(f"Fetching {asked} failed: {error!r}", names, self._so_far()) from error
        if not hasattr(answer, "columns"):
            message = f"fetch was asked for {asked}, and returned {type(answer).__name__} instead of a frame"
            raise FetchError(message, names, self._so_far())
        frame = as_frame(answer)
        order = _row_order(frame, index, labelled=isinstance(answer, pd.DataFrame))
        if order is None:
            message = f"fetch was asked for {asked}, and returned other rows; index them by the labels that it is given"
            raise FetchError(message, names, self._so_far())
        places, found = self._locate(frame), order >= 0
        returned = [column for column in columns if column in places]
        self._keep(frame.iloc[order[found], [places[column] for column in returned]], rows[found], returned)
        if absent := [self.names[column] for column in columns if column not in places]:
            message = f"fetch was asked for {asked}, and did not return {quoted(absent, 20)}"
            raise FetchError(message, absent, self._so_far())
        if not found.all():
            message = f"fetch was asked for {asked}, and left out the rows {quoted(index[~found])}"
            raise FetchError(f"{message}; give missing cells where there is no record", names, self._so_far())

    def _keep(self, frame: pd.DataFrame, rows: Positions, columns: list[int]) -> None:
        """Record the cells that can be read. Any other is refused once its row is sure to read it."""
        encoded = self.model.encoder.encode(frame, needed=())
        # A model keeps too little of a column that it never reads to judge its cells.
        encoded = replace(encoded, bad=encoded.bad & (self.model.ever_read | self.model.selector.inspected))
        readable, block = ~encoded.bad[:, columns], (rows[:, None], columns)
        self.cells[block] = encoded.cells[:, columns]
        self.has_value[block], self.usable[block] = True, readable
        for place, column in enumerate(columns):
            self.pieces.setdefault(column, []).append(frame.iloc[:, place].set_axis(rows)[readable[:, place]])
        if not readable.all():
            self.unreadable.append((encoded, rows))
            self._refuse_unreadable(encoded, rows)

    def _refuse_unreadable(self, answer: Encoded, rows: Positions) -> None:
        read = self.required[rows]
        try:
            answer.refuse_bad(read, lambda row: f"The fetched row {quoted([self.frame.index[rows[row]]])}", python=True)
        except InputError as error:
            names = list(compress(self.names, np.logical_or.reduce(answer.bad & read)))
            raise FetchError(str(error), names, self._so_far()) from None

    def _so_far(self) -> PartialTable:
        return PartialTable(self._assembled(), pd.DataFrame(self._fetched(), self.frame.index, self.names))

    def _fetched(self) -> Masks:
        """A cell that could not be read counts as not fetched, so it is never taken for a missing one."""
        fetched = self.has_value.copy()
        for answer, rows in self.unreadable:
            fetched[rows] &= ~answer.bad
        return fetched

    def _listings(self) -> pd.Series:
        """`diwift_unfetched`. A log keeps what it lists of columns that this model does not have."""
        texts, rows = np.full(len(self.frame), "", object), np.arange(len(self.frame))
        names, unfetched = self.names, ~self._fetched()
        if earlier := Unfetched.of(self.frame):
            others = [name for name in earlier.names if not locate([name], self.model.encoder.names)]
            names, unfetched = [*names, *others], np.c_[unfetched, earlier.masks(others)]
        for columns, members in by_pattern(unfetched, rows) if len(rows) else ():
            texts[members] = listing([names[column] for column in columns])
        return pd.Series(texts, dtype=str)

    def _assembled(self) -> pd.DataFrame:
        """The given frame, the model's other columns, and the two of a log. A cell that was not fetched is empty."""
        positions = pd.RangeIndex(len(self.frame))
        labels, series = list(self.frame.columns), [column.set_axis(positions) for _, column in self.frame.items()]
        for column, name in enumerate(self.names):
            pieces = self.pieces.get(column, [])
            if column not in self.places:
                labels.append(name)
                series.append(_joined(pieces, positions))
            elif pieces:
                earlier = series[self.places[column]].drop(np.concatenate([piece.index for piece in pieces]))
                series[self.places[column]] = _joined([earlier, *pieces], positions)
        for at in sorted(log_columns(labels).values(), reverse=True):
            del labels[at], series[at]
        labels += [UNFETCHED, EXPLORED]
        series += [self._listings(), pd.Series(self.chances).where(self.chances > 0)]
        return pd.concat(series, axis=1).set_axis(labels, axis=1).set_axis(self.frame.index)


def _row_order(frame: pd.DataFrame, index: pd.Index, labelled: bool) -> Positions | None:
    """Where `frame` has each row of `index`, or -1; None if that cannot be told. Without labels, order is all."""
    if not labelled:
        return np.arange(len(index)) if len(frame) == len(index) else None
    if not frame.index.is_unique:
        return None
    order = frame.index.get_indexer(index)
    # Rows that were not asked for, beside a gap, suggest that the labels are only row numbers.
    return None if (order < 0).any() and (order >= 0).sum() < len(frame) else order


def _joined(pieces: list[pd.Series], positions: pd.RangeIndex) -> pd.Series:
    """Whole numbers and truth values take a nullable type where there are gaps, since floats would alter them."""
    pieces = [piece for piece in pieces if piece.notna().any()]
    if not pieces:
        return pd.Series(np.nan, positions)
    mixed = len({piece.dtype for piece in pieces}) > 1
    joined = pd.concat([piece.astype(object) for piece in pieces] if mixed else pieces)
    if len(joined) < len(positions) and joined.dtype.kind in "iub":
        joined = joined.convert_dtypes()
    return joined.reindex(positions)
