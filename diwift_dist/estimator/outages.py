"""Answers for a log whose rows were decided under different outages."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.predict.fetching import Positions
from diwift_dist.predict.outages import Outage, columns_down, logged_outages, outage_of, widened
from diwift_dist.tables.frames import as_frame, column_labels
from diwift_dist.tables.log_columns import UNAVAILABLE, log_columns
from diwift_dist.tables.text import quoted

Method = TypeVar("Method", bound=Callable[..., Any])


def by_logged_outage(method: Method) -> Method:
    """Where X has `diwift_unavailable`, call the method once for each outage's rows, and join the results in order."""
    signature = inspect.signature(method)

    @wraps(method)
    def each_part(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if (at := log_columns(column_labels(X) or ()).get(UNAVAILABLE)) is None or not len(X):
            return method(self, X, *args, **kwargs)
        given = signature.bind(self, X, *args, **kwargs).arguments
        frame = X if isinstance(X, pd.DataFrame) else as_frame(X)
        if "y" in given and len(given["y"]) != len(frame):
            raise InputError(f"X has {len(frame):,} rows, but y has {len(given['y']):,}")
        fetcher, parts = self._row_scorer(), []
        plain = frame.drop(columns=frame.columns[at]).reset_index(drop=True)
        for outage, rows in _parts(fetcher.model, frame, outage_of(fetcher.model, given.get("unavailable"))):
            own = {"X": plain.iloc[rows], "unavailable": (down := fetcher.names_of(outage))}
            own |= {"y": np.asarray(given["y"])[rows]} if "y" in given else {}
            try:
                parts.append((rows, method(**given | own)))
            except InputError as error:
                error.add_note(f"Rows are counted among those decided without {quoted(down) if down else 'an outage'}")
                raise
        return _joined(parts, frame.index)

    return cast(Method, each_part)


def _parts(model: Model, log: pd.DataFrame, more: Outage) -> list[tuple[Outage, Positions]]:
    """What is down as well reroutes only the rows that would read it, as a call that failed would."""
    parts = []
    for outage, rows in logged_outages(model, log).items():
        moved = np.zeros(len(rows), bool)
        if (wider := widened(outage, more)) != outage:
            cells = model.encoder.encode(log.iloc[rows], needed=()).cells
            moved = model.without(outage).masks(cells) @ columns_down(model, more)
        parts += [(outage, rows[~moved]), (wider, rows[moved])]
    return [(outage, rows) for outage, rows in parts if len(rows)]


def _joined(parts: list[tuple[Positions, Any]], index: pd.Index) -> Any:
    """Arrays have one entry for each row. Frames and series are indexed by the rows' positions, which may repeat."""
    rows, results = zip(*parts, strict=True)
    if isinstance(results[0], np.ndarray):
        return np.concatenate(results)[np.concatenate(rows).argsort()]
    joined = pd.concat(results).sort_index(kind="stable")
    if any("unavailable" not in one for one in results) and isinstance(joined, pd.DataFrame):
        joined = joined.fillna({"unavailable": ""})  # of reasons, for the rows that met no outage
    return joined.set_axis(index[joined.index.to_numpy(np.int64)])
