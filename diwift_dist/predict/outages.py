"""Deciding without a vendor: one that is known to be down, or whose call has just failed."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diwift_dist.errors import FetchError, InputError
from diwift_dist.model import Model
from diwift_dist.predict.exploration import is_explored
from diwift_dist.predict.fetching import Collection, Fetch, FetchRows, PartialTable, Row, RowPrediction, RowScorer
from diwift_dist.tables.rows import Masks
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

    def predict(
        self,
        row: Row,
        fetch: Fetch | None = None,
        key: object = None,
        unavailable: Unavailable = None,
        fall_back: bool = False,
    ) -> RowPrediction:
        outage, bought = outage_of(self.model, unavailable), list[str]()
        if not (fall_back and fetch):
            return self._marked(self._scorer(outage).predict(row, fetch, key), outage, bought)
        failed, explores = list[str](), not outage and is_explored(key, self.model.review.explore)
        while True:
            try:
                found = self._scorer(outage).predict(row, partial(self._by_vendor, fetch, failed, bought), key)
            except FetchError as error:
                if not set(self._vendors(error.columns)) <= set(failed):  # a cell came, but could not be read
                    raise
                outage, row = self._widened(outage, failed, error), error.known
            else:
                if explores and failed:  # it bought all that it could, and the decision needed only part of that
                    extra = self.model.cost_model.cost(self._paid(found, bought)).item() - found.cost
                    found, bought = replace(found, exploration_cost=max(extra, 0.0)), []
                return self._marked(found, outage, bought)

    def collect(
        self, given: pd.DataFrame | PartialTable, fetch: FetchRows, unavailable: Unavailable, fall_back: bool
    ) -> pd.DataFrame:
        """The result's `attrs["unavailable"]` names what was down."""
        outage = outage_of(self.model, unavailable)
        while True:
            collection = Collection(self.model.without(outage), self.names, given, by_vendor=fall_back)
            try:
                frame = collection.run(fetch)
            except FetchError as error:
                if not fall_back or error.__cause__ is None:  # `fetch` answered, but wrongly
                    raise
                logger.warning("%s. The rows go on without it", error)
                outage, given = self._widened(outage, list(self._vendors(error.columns)), error), error.known
            else:
                frame.attrs = frame.attrs | ({"unavailable": self.names_of(outage)} if outage else {})
                return frame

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
        wider = tuple(dict.fromkeys((*outage, *outage_of(self.model, failed))))
        try:
            self._scorer(wider)
        except InputError as cause:
            raise FetchError(f"{error}. {cause}", error.columns, error.known) from error
        if wider == outage:
            raise error
        return wider

    def names_of(self, outage: Outage) -> list[str]:
        groups = [self.model.group_of(columns) for columns in outage]
        return [
            self.names[columns[0]] if group is None else self.model.cost_model.group_names[group]
            for columns, group in zip(outage, groups, strict=True)
        ]

    def _marked(self, found: RowPrediction, outage: Outage, bought: list[str]) -> RowPrediction:
        """The result with what was down, and with the bill for any cell that was bought before the row was rerouted."""
        if not outage:
            return found
        found = replace(found, unavailable=self.names_of(outage), model_id=self.model_id)
        if not bought:
            return found
        costs, paid = self.model.cost_model, self._paid(found, bought)
        fees = dict(zip(costs.line_names(self.names), costs.bill(paid).tolist(), strict=True))
        return replace(found, cost=costs.cost(paid).item(), fees=fees)

    def _paid(self, found: RowPrediction, bought: list[str]) -> Masks:
        return np.isin(self.names, [*found.columns, *bought])
