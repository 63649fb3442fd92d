"""Whether a table is in the order of one of its dates."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diwift_dist.tables.ingest.glance import Glance
from diwift_dist.tables.ingest.passes import Notations
from diwift_dist.tables.ingest.roles import Roles, words_of
from diwift_dist.tables.ingest.splitter import TimeColumn
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema import kinds
from diwift_dist.tables.schema.conventions import declared
from diwift_dist.tables.schema.parsing import Values

_BIRTH = re.compile(r"birth|\b(born|dob|bday|bdate)\b|geburt|geboorte|naissance|nacimiento|nascimento|nascita")
_COUNTED_TIME = re.compile(r"^(year|quarter|month|week|day|period|date|timestamp)( (no|nr|num|number|index|id))?$")
_IN_ORDER = 0.9  # the rank correlation of a row's time with its place
_FEWEST_MOMENTS = 5
_LEAST_FILLED = 0.8
_LIFETIME_DAYS = 30 * 365  # dates that spread so far, under a name that says nothing, may well be of birth


@dataclass(frozen=True)
class TimeOrder:
    column: TimeColumn
    times: Values  # of the glance's rows


def find_time_order(roles: Roles, glance: Glance, notations: Notations) -> TimeOrder | None:
    """The date that the rows follow most closely, rising or falling."""
    found = []
    for name in glance.columns:
        if column := _as_time(name, roles, glance, notations):
            times = np.full(len(glance), np.nan)
            for source in np.unique(glance.sources).tolist():
                rows = glance.sources == source
                times[rows] = column.read(glance.columns[name].filter(rows), source)
            if _could_split(column, times) and (order := _order(times, glance)) >= _IN_ORDER:
                found.append((order, TimeOrder(column, times)))
    return max(found, key=lambda each: each[0])[1] if found else None


def _as_time(name: str, roles: Roles, glance: Glance, notations: Notations) -> TimeColumn | None:
    data, array, words = roles.data, glance.columns[name], words_of(name)
    if _BIRTH.search(words) or name in data.numeric or glance.codes[name].max() + 1 < _FEWEST_MOMENTS:
        return None
    written = [declared(source.get(name, Notation()), name, data) for source in notations]
    # Only the order matters, so any century and zone will do.
    written = [replace(each, years=each.years or (1969, 2068), zone=each.zone or "UTC") for each in written]
    kind = "date" if name in data.dates else kinds.kind_of(array[:: -(-len(array) // 2000)], written[0])
    if kind == "number" and not written[0].format:
        values = kinds.parse(kind, array, written[0])[0]
        known = np.unique(values[np.isfinite(values)])
        if not (known % 1).any() and (pattern := kinds.date_format(name, known)) is not None:
            kind, written = "date", [replace(each, format=pattern or None) for each in written]
    if kind == "date" or (kind == "number" and _COUNTED_TIME.search(words)):
        return TimeColumn(name, kind, tuple(written), required=False)
    return None


def _could_split(column: TimeColumn, times: Values) -> bool:
    known = times[~np.isnan(times)]
    if len(known) < _LEAST_FILLED * len(times):
        return False
    counts = np.unique(known, return_counts=True)[1]
    if len(counts) < _FEWEST_MOMENTS or counts.max() > 0.4 * len(known):
        return False
    lifelong = column.kind == "date" and np.ptp(np.quantile(known, [0.05, 0.95])) > _LIFETIME_DAYS
    return not lifelong or bool(kinds.TIME_NAME.search(column.name))


def _order(times: Values, glance: Glance) -> float:
    """Files may be listed in any order, so it is enough that each is in order, or holds a period of its own."""
    rows = pd.DataFrame({"time": times, "place": glance.ids, "source": glance.sources}).dropna()
    whole = _follows(rows)
    if rows["source"].nunique() == 1:
        return whole
    files = rows.groupby("source")
    within = sum(_follows(file) * len(file) for _, file in files if len(file) >= 20) / len(rows)
    between = _follows(rows.assign(place=files["time"].transform("mean"))) if files.size().mean() >= 20 else 0.0
    return max(whole, within, between)


def _follows(rows: pd.DataFrame) -> float:
    return float(np.nan_to_num(abs(rows[["time", "place"]].corr("spearman").to_numpy()[0, 1])))
