"""A bounded sample of a table in the order of its rows, and what a model makes of each column in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel
from scipy.stats.contingency import expected_freq

from diwift_dist.arrays import Float64s
from diwift_dist.estimates import Estimate, mean
from diwift_dist.model import Model
from diwift_dist.runs.folder import STAGES, read_config
from diwift_dist.runs.stages import FolderStages
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset, uniform_rows
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.from_files import open_dataset
from diwift_dist.tables.kinds import KINDS, ColumnKind
from diwift_dist.tables.rows import UNFETCHED_CELL, Cells, Masks, Rows, is_unfetched
from diwift_dist.tables.scorable import FEW_LACKING, FEWEST_ROWS, lacks, stands_for_all, without_rows
from diwift_dist.tables.text import locate

Bins = NDArray[np.int8]
"""[rows]. From zero, or -1 for a row that is left out."""

_QUANTILES = (0.25, 0.5, 0.75)
_SMALLEST_SHARE = 0.05
_FEWEST_PAIRS = 10  # in each bin, for a test to be made
_KEPT = 0.25  # an association is lost below this share of its strength
Flags = NDArray[np.bool_]

TARGET = ""
"""Among a feed's partners. No column has this name."""

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 50_000, 10_000_000, 2_000
_MOST_SHUFFLED_COLUMNS = 40
_LARGEST_ERROR = 3.0  # in standard deviations of a regression target, so that one row cannot decide a mean


def table_of(run: Location) -> Dataset:
    """The encoded table in a run's stages."""
    return open_dataset(FolderStages(run / STAGES).place("ingest", read_config(run)["stages"]["ingest"]))


def bins_of(values: Float64s, is_category: bool) -> Bins:
    """Quartiles or common categories. Missing cells are left out, and so are bins too small to be steady."""
    known = ~np.isnan(values)
    bins = np.full(len(values), -1, np.int8)
    if not known.any():
        return bins
    codes: np.ndarray = values[known]
    if not is_category:  # a value that is itself a quartile has its own bin
        edges = np.unique(np.quantile(codes, _QUANTILES, method="lower"))
        codes = np.searchsorted(edges, codes) + np.searchsorted(edges, codes, "right")
    _, index, counts = np.unique(codes, return_inverse=True, return_counts=True)
    common = counts >= _SMALLEST_SHARE * len(codes)
    if common.sum() > 1:
        bins[known] = np.where(common, common.cumsum() - 1, -1)[index]
    elif common.any():
        bins[known] = common[index]
    return bins


class Association(BaseModel):
    """chi_square on `rows` rows, with `freedom` degrees of freedom."""

    chi_square: float
    freedom: int
    rows: int

    @classmethod
    def of(cls, first: Bins, second: Bins) -> "Association | None":
        """None where a bin has too few rows to tell."""
        shape, both = (int(first.max()) + 1, int(second.max()) + 1), (first >= 0) & (second >= 0)
        if min(shape) < 2:
            return None
        counts = np.bincount(np.ravel_multi_index((first[both], second[both]), shape), minlength=shape[0] * shape[1])
        counts = counts.reshape(shape)
        if min(counts.sum(axis=0).min(), counts.sum(axis=1).min()) < _FEWEST_PAIRS:
            return None
        expected = expected_freq(counts)
        chi_square = float((np.square(counts - expected) / expected).sum())
        return cls(chi_square=chi_square, freedom=(shape[0] - 1) * (shape[1] - 1), rows=int(both.sum()))

    @property
    def strength(self) -> float:
        """Phi squared, less what chance alone gives."""
        return max(self.chi_square - self.freedom, 0.0) / self.rows

    @property
    def evidence(self) -> float:
        """Standard errors above chance. The root of a chi-square has a deviation of at most one."""
        return sqrt(self.chi_square) - sqrt(self.freedom)

    def loss_since(self, before: "Association") -> float:
        """Standard errors by which this falls short of what it was; zero unless most of its strength is gone."""
        if self.freedom != before.freedom or self.strength > _KEPT * before.strength:  # other bins, or no loss
            return 0.0
        expected = sqrt(self.rows * before.strength + self.freedom)
        return max(expected - sqrt(self.chi_square), 0.0) / sqrt(1 + self.rows / before.rows)


@dataclass(frozen=True)
class Feed:
    """One column, or the target. Every array is [rows].

    values: a number in its own units, a date in days or a category's code; NaN where it is missing.
    unknown: for a category that the model reads, whether the model has no code for the value.
    importance: for a column that the model reads, the rise in a row's squared error when the column is shuffled.
    bins: coarse values. partners: by name, the bins of the columns to compare it with; the target's are under TARGET.
    """

    kind: ColumnKind
    values: Float64s
    bins: Bins
    unknown: Flags | None = None
    importance: Float64s | None = None
    partners: Mapping[str, Bins] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: ColumnKind, values: ArrayLike) -> "Feed":
        values = np.asarray(values, np.float64)
        return cls(kind, values, bins_of(values, KINDS[kind].categorical))

    def take(self, rows: slice) -> "Feed":
        unknown = None if self.unknown is None else self.unknown[rows]
        importance = None if self.importance is None else self.importance[rows]
        partners = {name: bins[rows] for name, bins in self.partners.items()}
        return Feed(self.kind, self.values[rows], self.bins[rows], unknown, importance, partners)


@dataclass(frozen=True)
class TableSample:
    """rows: from every split, in the file's order or, under a split by time, oldest first.

    held_out: [rows], the validation and test rows. tested: the latter, which even a refitted model never trained on.
    """

    encoder: Encoder
    rows: Rows
    held_out: Flags
    tested: Flags

    @classmethod
    def of(cls, data: Dataset, by_time: bool, seed: int) -> "TableSample":
        sources = [source for source in (data.train, data.valid, data.test) if source]
        wanted = np.clip(_MOST_CELLS // len(data.encoder.names), _FEWEST_ROWS, _MOST_ROWS)
        share = min(1.0, wanted / sum(map(len, sources)))
        parts = [uniform_rows(source, int(np.ceil(share * len(source))), seed) for source in sources]
        rows, split = Rows.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
        newest_first = parts[-1].ids.mean() < parts[0].ids.mean()
        order = np.lexsort((-rows.ids if newest_first else rows.ids, split)) if by_time else np.argsort(rows.ids)
        return cls(data.encoder, rows.take(order), split[order] > 0, split[order] == len(parts) - 1)

    @property
    def target_name(self) -> str:
        return self.encoder.target or "the target"

    @cached_property
    def gaps(self) -> dict[str, Flags]:
        """For each column of a log that some rows lack, those rows."""
        unfetched = zip(self.encoder.names, is_unfetched(self.rows.cells).T, strict=True)
        return {name: rows for name, rows in unfetched if rows.any()}

    @cached_property
    def _feeds(self) -> dict[str, Feed]:
        feeds = {}
        for column, cells in zip(self.encoder.columns, self.rows.cells.T, strict=True):
            values = column.decode(cells) if column.quantity else cells
            feeds[column.name] = Feed.of(column.kind, values)
        labels, targets = self.rows.labels, self.rows.targets
        target = Feed.of("category", labels) if targets is None else Feed.of("number", targets)
        return feeds | {self.target_name: target}

    def feeds(self, model: Model | None, seed: int) -> dict[str, Feed]:
        """Each column and then the target, with what `model` makes of those that it reads.

        A column with gaps is left out, since its cells are those that some routing chose. See `read_feeds`.
        """
        feeds = {name: feed for name, feed in self._feeds.items() if name not in self.gaps}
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
            unknown = cells[:, at] == 0 if column.categorical else None
            partners = {name: values for name, values in bins.items() if name != column.name}
            feeds[column.name] = replace(feeds[column.name], unknown=unknown, importance=importance, partners=partners)
        return feeds

    def read_feeds(self, model: Model) -> dict[str, tuple[Feed, Flags]]:
        """For each column that enough rows read, its feed in those rows alone, and which of them are held out.

        Any table has these cells, a log of that model included. Where many are lacking, explored rows speak for all.
        """
        cells = self.encoder.translate(self.rows.cells, model.encoder)
        masks, found = model.masks(cells), {}
        for at, column in enumerate(model.encoder.columns):
            rows = masks[:, at] & ~is_unfetched(cells[:, at])
            if self.rows.explored is not None and rows.sum() < (1 - FEW_LACKING) * masks[:, at].sum():
                rows &= self.rows.explored > 0
            if column.name in self._feeds and rows.sum() >= FEWEST_ROWS and self.held_out[rows].any():
                whole, target = self._feeds[column.name], self._feeds[self.target_name]
                unknown = cells[rows, at] == 0 if column.categorical else None
                feed = replace(
                    Feed.of(whole.kind, whole.values[rows]), unknown=unknown, partners={TARGET: target.bins[rows]}
                )
                found[column.name] = feed, self.held_out[rows]
        return found

    def fetched(self, name: str) -> "tuple[Feed, TableSample]":
        """A column's feed and the sample, in the rows that have the column."""
        if name not in self.gaps:
            return self._feeds[name], self
        feed, rows = self._feeds[name], ~self.gaps[name]
        return Feed.of(feed.kind, feed.values[rows]), TableSample(
            self.encoder, self.rows.take(rows), self.held_out[rows], self.tested[rows]
        )

    def decision_shares(self, models: Sequence[Model], held_out: bool) -> list[list[Estimate]] | None:
        """For each model, the share of each class among its decisions on the same held-out or training rows.

        None if the rows that all of them can score do not stand for the others. Each row counts once.
        """
        rows = self.rows.take(self.held_out == held_out)
        lacking = np.any([lacking_for(model, self.encoder, rows.cells, absent=True) for model in models], axis=0)
        kept = without_rows(replace(rows, weights=np.ones_like(rows.weights)), lacking)
        if not len(kept) or not stands_for_all(kept, float(lacking.mean())):
            return None
        shares = []
        for model in models:
            cells = self.encoder.translate(kept.cells, model.encoder)
            decisions = model.decide(model.predict_with_mask(cells)[0], cells)
            shares.append([mean(decisions == code, kept.weights) for code in range(len(model.encoder.classes))])
        return shares

    @staticmethod
    def _squared_errors(model: Model, predictions: Float64s, rows: Rows) -> Float64s:
        if model.encoder.target_scale is None:
            return np.square(predictions - np.eye(predictions.shape[1])[rows.labels]).sum(axis=1)
        errors = (model.encoder.decode_targets(predictions[:, 0]) - rows.targets) / model.encoder.target_scale.scale
        return np.square(np.clip(errors, -_LARGEST_ERROR, _LARGEST_ERROR))


def lacking_for(model: Model, encoder: Encoder, cells: Cells, absent: bool = False) -> Masks:
    """[rows]: those that lack a cell which the model reads. With `absent`, so do all that read a column not there."""
    own = encoder.translate(cells, model.encoder)
    if absent:
        own[:, ~np.isin(model.encoder.names, list(locate(model.encoder.names, encoder.names)))] = UNFETCHED_CELL
    return lacks(own, model.masks(own))


def with_shuffled(cells: Cells, column: int, seed: int) -> Cells:
    shuffled = cells.copy()
    shuffled[:, column] = np.random.default_rng([abs(seed), column]).permutation(cells[:, column])
    return shuffled
