"""Rough variants of a table. Each gives the rows that a user would have, and fresh rows to score the result on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks.suite.tables import Part

ENTITY, DATE = "account", "applied_on"
_BASE_ROWS = 700  # before any copies are made
_POSITIVES, _POSITIVE_RATE = 30, 0.05
_ENTITIES, _FRESH_ROWS = 500, 6000
_DATED_ROWS, _WEEKS, _CAMPAIGNS = 5000, 100, 6


@dataclass(frozen=True)
class Rough:
    """own: what the user fits on. fresh: rows of later use. drop: columns that the user leaves out."""

    own: Part
    fresh: Part
    drop: tuple[str, ...] = ()


def _take(table: Part, rows: np.ndarray) -> Part:
    return Part(table.X.iloc[rows].reset_index(drop=True), table.y[rows])


def _minority(table: Part) -> np.ndarray:
    return table.y == np.bincount(table.y).argmin()


def cut(rows: int, table: Part, rng: np.random.Generator) -> Rough | None:
    """None where fewer than 200 rows would be left to score on."""
    if len(table.y) < rows + 200:
        return None
    order = rng.permutation(len(table.y))
    return Rough(_take(table, order[:rows]), _take(table, order[rows : rows + _FRESH_ROWS]))


def few_positives(table: Part, rng: np.random.Generator) -> Rough | None:
    """The rarer class is thinned to 5% of the rows, and the table is cut to about 30 of it."""
    rare = _minority(table)
    chance = _POSITIVE_RATE / (1 - _POSITIVE_RATE) * (~rare).sum() / rare.sum()
    thinned = _take(table, np.flatnonzero(~rare | (rng.random(len(rare)) < chance)))
    rough = cut(round(_POSITIVES / _minority(thinned).mean()), thinned, rng)
    return rough if rough and _minority(rough.fresh).sum() >= _POSITIVES else None


def noise(table: Part, rng: np.random.Generator) -> Rough | None:
    return cut(_BASE_ROWS, Part(table.X, rng.permutation(table.y)), rng)


def repeated(table: Part, rng: np.random.Generator) -> Rough | None:
    """The rows of `rows-700`, each 2 to 5 times."""
    if (base := cut(_BASE_ROWS, table, rng)) is None:
        return None
    copies = np.repeat(np.arange(_BASE_ROWS), rng.integers(2, 6, _BASE_ROWS))
    return Rough(_take(base.own, rng.permutation(copies)), base.fresh)


def oversampled(table: Part, rng: np.random.Generator) -> Rough | None:
    """The rows of `rows-700`, with the rarest class drawn again until it is as common as the commonest."""
    if (base := cut(_BASE_ROWS, table, rng)) is None:
        return None
    extra = rng.choice(np.flatnonzero(_minority(base.own)), np.ptp(np.bincount(base.own.y)))
    return Rough(_take(base.own, rng.permutation(np.r_[np.arange(_BASE_ROWS), extra])), base.fresh)


def entities(dropped: bool, table: Part, rng: np.random.Generator) -> Rough | None:
    """Each of 500 rows becomes an account with 3 to 9 statements, which differ in an amount of their own."""
    if (base := cut(_ENTITIES, table, rng)) is None:
        return None

    def statements(accounts: Part, rows: np.ndarray, first: int) -> Part:
        X, y = _take(accounts, rows)
        return Part(X.assign(**{ENTITY: first + rows, "statement_amount": rng.lognormal(5, 1, len(y)).round(2)}), y)

    own = rng.permutation(np.repeat(np.arange(_ENTITIES), rng.integers(3, 10, _ENTITIES)))
    fresh = statements(base.fresh, np.arange(len(base.fresh.y)), 200_000)
    return Rough(statements(base.own, own, 100_000), fresh, (ENTITY,) * dropped)


def dated(table: Part, rng: np.random.Generator) -> Rough:
    """Rows in date order. The rate of the outcome wanders by the week, and so does the meaning of a campaign code.

    The last quarter of the rows is the fresh part.
    """
    X, y = _take(table, rng.permutation(len(table.y))[:_DATED_ROWS])
    effects = rng.standard_normal((_WEEKS, _CAMPAIGNS)) + 0.7 * rng.standard_normal((_WEEKS, 1))
    for week in range(1, _WEEKS):
        effects[week] = 0.6 * effects[week - 1] + 0.8 * effects[week]
    chances = softmax(0.6 * np.outer([-1, 1], effects.ravel()), axis=1)
    slots = np.where(y == y.max(), *(rng.choice(effects.size, len(y), p=one) for one in chances))
    days = 7 * (slots // _CAMPAIGNS) + rng.integers(7, size=len(y))
    dates = (pd.Timestamp("2023-01-02") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    whole = Part(X.assign(**{DATE: dates, "campaign": [f"c{slot % _CAMPAIGNS}" for slot in slots]}), y)
    earlier, later = np.split(np.argsort(days, kind="stable"), [3 * len(y) // 4])
    return Rough(_take(whole, earlier), _take(whole, later))


Variant = Callable[[Part, np.random.Generator], Rough | None]
SMALL: dict[str, Variant] = {f"rows-{rows}": partial(cut, rows) for rows in (300, _BASE_ROWS, 1500)}
SMALL |= {"few-positives": few_positives, "noise": noise}
WITHOUT_COPIES = f"rows-{_BASE_ROWS}"
COPIES: dict[str, Variant] = {"repeated": repeated, "oversampled": oversampled}
DEPENDENT: dict[str, Variant] = {
    "entities": partial(entities, False),
    "entities-id-dropped": partial(entities, True),
    "dated": dated,
}
VARIANTS = SMALL | COPIES | DEPENDENT
