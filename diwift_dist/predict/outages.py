"""Deciding without a vendor: one that is known to be down, or whose call has just failed."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diwift_dist.errors import FetchError, InputError
from diwift_dist.model import Model
from diwift_dist.model.calls import by_pattern
from diwift_dist.predict.exploration import is_explored
from diwift_dist.predict.fetching import (
    Collection,
    Fetch,
    FetchRows,
    PartialTable,
    Positions,
    Row,
    RowPrediction,
    RowScorer,
)
from diwift_dist.tables.log_columns import UNAVAILABLE, listed, listing, log_columns
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import clean_name, locate, quoted

logger = logging.getLogger(__name__)

Unavailable = str | Iterable[str] | None
Outage = tuple[tuple[int, ...], ...]
"""What is down, in the order of failing: for each group or column, the indices of its columns."""

_REMEMBERED = 64


def outage_of(model: Model, unavailable: Unavailable) -> Outage:
    """From the names of groups or columns. A group comes first where a column has the same name."""
    costs, names, found = model.cost_model, model.encoder.names, []
    if unavailable is None:
        return ()
    for name in map(clean_name, [unavailable] if isinstance(unavailable, str) else unavailable):
        if group := locate([name], costs.group_names):
            found.append(tuple(np.flatnonzero(costs.members[group[name]]).tolist()))
        elif column := locate([name], names):
            found.append((column[name],))
        elif not locate([name], list(model.encoder.set_aside)):
            known = quoted([*costs.group_names, *names], 20)
            raise InputError(f"{name!r} is given as unavailable, but the model has no such group or column: {known}")
    return tuple(dict.fromkeys(found))


def outage_names(model: Model, names: Sequence[str], outage: Outage) -> list[str]:
    """The reverse of `outage_of`. `names` are the columns as the user spells them."""
    groups = zip(outage, map(model.group_of, outage), strict=True)
    return [names[columns[0]] if at is None else model.cost_model.group_names[at] for columns, at in groups]


def logged_outages(model: Model, log: pd.DataFrame) -> dict[Outage, Positions]:
    """The rows by what `diwift_unavailable` lists for them. Empty where the table has no such column."""
    if (at := log_columns(log.columns).get(UNAVAILABLE)) is None:
        return {}
    by_names, found = dict[tuple[str, ...], list[int]](), dict[Outage, Positions]()
    for row, cell in enumerate(log.iloc[:, at].tolist()):
        by_names.setdefault(listed(cell, UNAVAILABLE), []).append(row)
    for names, rows in by_names.items():
        outage = outage_of(model, names)
        found[outage] = np.union1d(found.get(outage, rows), rows)
    return found


def widened(outage: Outage, more: Outage) -> Outage:
    return tuple(dict.fromkeys((*outage, *more)))


def columns_down(model: Model, outage: Outage) -> Masks:
    return np.isin(np.arange(len(model.encoder.names)), [column for columns in outage for column in columns])


def bought_before(model: Model, outage: Outage, cells: Cells, had: Masks) -> Masks:
    """[rows, columns]: the cells that rows `had` fetched for the routes that they left. Having one that is down, a row
    never met the outage."""
    bought, rows = np.zeros_like(had), np.flatnonzero(~(had & columns_down(model, outage)).any(1))
    for failures in range(len(outage) if len(rows) else 0):
        selector = model.without(outage[:failures]).selector
        for known, members in by_pattern(had[rows] & selector.routing, rows):
            bought[members] |= selector.required(cells[members], set(known))
    return bought & had


class Fetcher:
    """Fetches and decides as `RowScorer` and `Collection` do, and goes round whatever is down.

    With `fall_back`, `fetch` is called once for each vendor of a round, so that a failure names its vendor.
    """

    def __init__(self, model: Model, names: Sequence[str], logs_unseen: bool = True) -> None:
        self.model, self.names, self._logs_unseen = model, list(names), logs_unseen
        self._usual = RowScorer(model, names, logs_unseen)
        self._rerouted: dict[Outage, RowScorer] = {}
        costs = model.cost_model
        self._groups = {name: costs.group_names[at] for name, at in zip(names, costs.group, strict=True) if at >= 0}

    @property
    def model_id(self) -> str:
        return self.model.model_id

    def groups_of(self, columns: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(self._groups[name] for name in columns if name in self._groups))

    def next_columns(self, known: Row, key: object = None, unavailable: Unavailable = None) -> list[str]:
        return self._scorer(outage_of(self.model, unavailable)).next_columns(known, key)

    def step(self, known: Row, key: object = None, unavailable: Unavailable = None) -> list[str] | RowPrediction:
        """`next_columns` or, if there are none, `predict`."""
        found = self._scorer(outage := outage_of(self.model, unavailable)).step(known, key)
        return found if isinstance(found, list) else self._marked(found, outage, self._bought(known, outage, found))

    def predict(
        self,
        row: Row,
        fetch: Fetch | None = None,
        key: object = None,
        unavailable: Unavailable = None,
        fall_back: bool = False,
    ) -> RowPrediction:
        declared = outage = outage_of(self.model, unavailable)
        if not (fall_back and fetch):
            found = self._scorer(outage).predict(row, fetch, key)
            return self._marked(found, outage, self._bought(row, outage, found))
        failed, bought, known = list[str](), list[str](), row
        while True:
            try:
                found = self._scorer(outage).predict(known, partial(self._by_vendor, fetch, failed, bought), key)
                break
            except FetchError as error:
                if not set(self._vendors(error.columns)) <= set(failed):  # a cell came, but could not be read
                    raise
                outage, known = self._widened(outage, failed, error), error.known
        if failed and not declared and is_explored(key, self.model.review.explore):
            # It bought all that it could, and the decision needed only part of that.
            spent = self.model.cost_model.cost(self._paid(found, outage, bought)).item()
            earlier = bought_before(self.model, outage, *self._usual.held(known))
            found = self._marked(found, outage, self._named(earlier))
            return replace(found, exploration_cost=max(spent - found.cost, 0.0))
        return self._marked(found, outage, [*bought, *self._bought(row, declared, found)])

    def collect(
        self, given: pd.DataFrame | PartialTable, fetch: FetchRows, unavailable: Unavailable, fall_back: bool
    ) -> pd.DataFrame:
        return _Rerouting(self, given, outage_of(self.model, unavailable), fall_back).run(fetch)

    def _scorer(self, outage: Outage) -> RowScorer:
        if not outage:
            return self._usual
        if (scorer := self._rerouted.get(outage)) is None:
            scorer = RowScorer(self.model.without(outage), self.names, self._logs_unseen)
            if len(self._rerouted) < _REMEMBERED:
                self._rerouted[outage] = scorer
        return scorer

    def _vendors(self, columns: Iterable[str]) -> dict[str, list[str]]:
        """The columns, under the name of their group or else their own."""
        vendors = self.model.cost_model.by_vendor([self.names.index(name) for name in columns])
        named = [[self.names[column] for column in own] for own in vendors]
        return {self._groups.get(own[0], own[0]): own for own in named}

    def _by_vendor(self, fetch: Fetch, failed: list[str], bought: list[str], columns: list[str]) -> Row:
        """The cells of those vendors that answer. The others are added to `failed`, and not called again."""
        cells: dict[Any, object] = {}
        for vendor, own in self._vendors(columns).items():
            if vendor in failed:
                continue
            try:
                answer = dict(fetch(own))
                places = locate(list(map(clean_name, own)), list(map(clean_name, answer)))
                cells |= {name: list(answer.values())[places[clean_name(name)]] for name in own}
                bought += own
            except Exception as error:
                logger.warning("The call to %r failed, so the row goes on without it: %r", vendor, error)
                failed.append(vendor)
        return cells

    def _widened(self, outage: Outage, failed: list[str], error: FetchError) -> Outage:
        """With the vendors that have failed. If no decision can be made without them, the row is handed back."""
        wider = widened(outage, outage_of(self.model, failed))
        try:
            self._scorer(wider)
        except InputError as cause:
            raise FetchError(f"{error}. {cause}", error.columns, error.known) from error
        if wider == outage:
            raise error
        return wider

    def names_of(self, outage: Outage) -> list[str]:
        return outage_names(self.model, self.names, outage)

    def _bought(self, row: Row, outage: Outage, found: RowPrediction) -> list[str]:
        """What the caller fetched for the usual route, before it saw a vendor fail and named it.

        A row that holds a paid cell which no call for either route would bring came whole, and bought nothing.
        """
        if not (outage and self.model.fallbacks and self.model.fallbacks.fitted):  # or no route is ever left
            return []
        costs, (cells, had) = self.model.cost_model, self._usual.held(row)
        bought = self._named(bought_before(self.model, outage, cells, had))
        called = costs.with_groups(self._paid(found, outage, bought)) & self.model.ever_read
        return [] if (had & ~called & ~costs.at_hand).any() else bought

    def _named(self, masks: Masks) -> list[str]:
        return [self.names[column] for column in np.flatnonzero(masks)]

    def _marked(self, found: RowPrediction, outage: Outage, bought: list[str]) -> RowPrediction:
        """The result with what was down, and with the bill for any cell that was bought before the row was rerouted."""
        if not outage:
            return found
        down, usual_record = self.names_of(outage), found._find_record

        def record() -> dict[Any, object]:
            return usual_record() | {UNAVAILABLE: listing(down)}

        found = replace(found, unavailable=down, model_id=self.model_id, _find_record=record)
        if not bought:
            return found
        costs, paid = self.model.cost_model, self._paid(found, outage, bought)
        fees = dict(zip(costs.line_names(self.names), costs.bill(paid).tolist(), strict=True))
        return replace(found, cost=costs.cost(paid).item(), fees=fees)

    def _paid(self, found: RowPrediction, outage: Outage, bought: list[str]) -> Masks:
        """[columns]: those that the decision pays for, and the `bought`."""
        cells, masks = self._usual.held(found.record)[0], np.isin(self.names, found.columns)[None]
        return self._scorer(outage).model.calls.paid(cells, masks)[0] | np.isin(self.names, bought)


class _Rerouting(Collection):
    """A collection in which each row has its own outage, so that a row is rerouted only if it needs what is down.

    With `fall_back`, a vendor whose call fails is not called again.
    """

    def __init__(self, fetcher: Fetcher, given: pd.DataFrame | PartialTable, outage: Outage, fall_back: bool) -> None:
        super().__init__(fetcher.model, fetcher.names, given)
        self.fetcher, self.fall_back, self.failures = fetcher, fall_back, dict[str, FetchError]()
        self.outages, self.outage_at = [outage], np.zeros(len(self.frame), np.int64)  # by row, an index of the first
        fetcher._scorer(outage)  # refuses one that no row can be decided in
        if isinstance(given, PartialTable):
            for earlier, rows in logged_outages(self.model, self.frame).items():
                self._move(rows, widened(earlier, outage))

    def _move(self, rows: Positions, outage: Outage) -> None:
        if outage not in self.outages:
            self.outages.append(outage)
        self.outage_at[rows] = self.outages.index(outage)

    def _by_outage(self, rows: Positions) -> list[tuple[Outage, Positions]]:
        return [(self.outages[at], rows[self.outage_at[rows] == at]) for at in np.unique(self.outage_at[rows])]

    def _models(self, rows: Positions) -> Iterator[tuple[Model, Positions]]:
        return ((self.fetcher._scorer(outage).model, own) for outage, own in self._by_outage(rows))

    def _explore(self, fetch: FetchRows) -> None:
        if not any(self.outages):
            super()._explore(fetch)

    def _calls(self, columns: list[int]) -> list[list[int]]:
        return self.model.cost_model.by_vendor(columns) if self.fall_back else [columns]

    def _fetch(self, fetch: FetchRows, rows: Positions, columns: list[int]) -> None:
        vendor, *_ = self.fetcher._vendors(self.names[column] for column in columns)
        if vendor not in self.failures:
            try:
                return self._call(fetch, rows, columns)
            except FetchError as error:
                if not self.fall_back or error.__cause__ is None:  # `fetch` answered, but wrongly
                    raise
                logger.warning("%s. The rows that need it go on without it", error)
                self.failures[vendor] = error
        for outage, own in self._by_outage(rows):
            try:
                self._move(own, self.fetcher._widened(outage, [vendor], self.failures[vendor]))
            except FetchError as error:
                raise FetchError(str(error), error.columns, self._so_far()) from self.failures[vendor].__cause__
        return None

    def _assembled(self) -> pd.DataFrame:
        """If anything was down, with `diwift_unavailable`, and with all of that in `attrs["unavailable"]`."""
        frame, down = super()._assembled(), list(map(self.fetcher.names_of, self.outages))
        if any(down):
            frame[UNAVAILABLE] = np.array(list(map(listing, down)), object)[self.outage_at]
            frame.attrs["unavailable"] = list(dict.fromkeys(name for names in down for name in names))
        return frame
