"""A bounded sample of a table in the order of its rows, and what a model makes of each column in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diwift_dist.estimates import Floats
from diwift_dist.model import Model
from diwift_dist.production.association import Bins, bins_of
from diwift_dist.stability.samples import uniform_rows
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Cells, Rows

Kind = Literal["number", "category", "date"]
Flags = NDArray[np.bool_]

TARGET = ""
"""Among a feed's partners. No column has this name."""

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 50_000, 10_000_000, 2_000
_MOST_SHUFFLED_COLUMNS = 40
_LARGEST_ERROR = 3.0  # in standard deviations of a regression target, so that one row cannot decide a mean


@dataclass(frozen=True)
class Feed:
    """One column, or the target. Every array is [rows].

    values: a number in its own units, a date in days or a category's code; NaN where it is missing.
    unknown: for a category that the model reads, whether the model has no code for the value.
    importance: for a column that the model reads, the rise in a row's squared error when the column is shuffled.
    bins: coarse values. partners: by name, the bins of the columns to compare it with; the target's are under TARGET.
    """

    kind: Kind
    values: Floats
    bins: Bins
    unknown: Flags | None = None
    importance: Floats | None = None
    partners: Mapping[str, Bins] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: Kind, values: ArrayLike) -> "Feed":
        values = np.asarray(values, np.float64)
        return cls(kind, values, bins_of(values, kind == "category"))

    def take(self, rows: slice) -> "Feed":
        unknown = None if self.unknown is None else self.unknown[rows]
        importance = None if self.importance is None else self.importance[rows]
        partners = {name: bins[rows] for name, bins in self.partners.items()}
        return Feed(self.kind, self.values[rows], self.bins[rows], unknown, importance, partners)


@dataclass(frozen=True)
class TableSample:
    """rows: from every split, in the file's order or, under a split by time, oldest first. held_out: [rows]."""

    encoder: Encoder
    rows: Rows
    held_out: Flags

    @classmethod
    def of(cls, data: Dataset, by_time: bool, seed: int) -> "TableSample":
        sources = [source for source in (data.train, data.valid, data.test) if source]
        wanted = np.clip(_MOST_CELLS // len(data.encoder.names), _FEWEST_ROWS, _MOST_ROWS)
        share = min(1.0, wanted / sum(map(len, sources)))
        parts = [uniform_rows(source, int(np.ceil(share * len(source))), seed) for source in sources]
        rows, split = Rows.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
        newest_first = parts[-1].ids.mean() < parts[0].ids.mean()
        order = np.lexsort((-rows.ids if newest_first else rows.ids, split)) if by_time else np.argsort(rows.ids)
        return cls(data.encoder, rows.take(order), split[order] > 0)

    @property
    def target_name(self) -> str:
        return self.encoder.target or "the target"

    @cached_property
    def _feeds(self) -> dict[str, Feed]:
        feeds = {}
        for column, cells in zip(self.encoder.columns, self.rows.cells.T, strict=True):
            values = column.decode(cells) if column.kind == "number" else cells
            feeds[column.name] = Feed.of(column.kind, values)
        labels, targets = self.rows.labels, self.rows.targets
        target = Feed.of("category", labels) if targets is None else Feed.of("number", targets)
        return feeds | {self.target_name: target}

    def feeds(self, model: Model | None, seed: int) -> dict[str, Feed]:
        """Each column and then the target, with what `model` makes of those that it reads."""
        feeds = dict(self._feeds)
        if model is None:
            return feeds
        cells = self.encoder.translate(self.rows.cells, model.encoder)
        predictions, masks = model.predict_with_mask(cells)
        errors = self._squared_errors(model, predictions, self.rows)
        bins = {TARGET if name == self.target_name else name: feed.bins for name, feed in feeds.items()}
        for at in np.argsort(-masks.sum(axis=0), kind="stable")[:_MOST_SHUFFLED_COLUMNS]:
            column, readers = model.encoder.columns[at], masks[:, at]
            if column.name not in feeds or not readers.any():
                continue
            shuffled = model.predict_with_mask(with_shuffled(cells, at, seed)[readers])[0]
            importance = np.zeros(len(cells))
            importance[readers] = self._squared_errors(model, shuffled, self.rows.take(readers)) - errors[readers]
            unknown = cells[:, at] == 0 if column.kind == "category" else None
            partners = {name: values for name, values in bins.items() if name != column.name}
            feeds[column.name] = replace(feeds[column.name], unknown=unknown, importance=importance, partners=partners)
        return feeds

    @staticmethod
    def _squared_errors(model: Model, predictions: Floats, rows: Rows) -> Floats:
        if model.encoder.target_scale is None:
            return np.square(predictions - np.eye(predictions.shape[1])[rows.labels]).sum(axis=1)
        errors = (model.encoder.decode_targets(predictions[:, 0]) - rows.targets) / model.encoder.target_scale.scale
        return np.square(np.clip(errors, -_LARGEST_ERROR, _LARGEST_ERROR))


def with_shuffled(cells: Cells, column: int, seed: int) -> Cells:
    shuffled = cells.copy()
    shuffled[:, column] = np.random.default_rng([abs(seed), column]).permutation(cells[:, column])
    return shuffled
