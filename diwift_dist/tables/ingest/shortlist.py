"""A table with more columns than training rows is cut to the columns that go most with its target.

With so few rows, a network cannot tell a few useful columns from thousands of idle ones, and a test of each alone can.
This is sure independence screening (Fan and Lv, 2008), with rank statistics.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config import Settings
from diwift_dist.config.data import DataSettings
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.splits import Roles
from diwift_dist.tables.schema.parsing import plain_numbers
from diwift_dist.tables.text import as_array, locate

WIDE_COLUMNS = 500
NOT_SHORTLISTED = "the table has more columns than training rows, and others go more with the target"
_FEWEST_KEPT = 64


def data_to_ingest(settings: Settings) -> DataSettings:
    """The data settings, protecting every column that the selection names, and marking those with a direction."""
    directed = tuple(name for name, sign in settings.selection.monotone.items() if sign)
    named = (*settings.data.protected, *settings.reading_stakes().selection.always, *settings.selection.monotone)
    named += settings.data.text
    named += (settings.data.exposure_column,) if settings.data.exposure_column else ()
    return settings.data.model_copy(update={"protected": named}).with_directed(directed)


@dataclass(frozen=True)
class Shortlist:
    """Keeps as many columns as there are training rows, and the protected ones."""

    tables: list[pa.Table]  # a sample of the training rows
    values: NDArray  # their class codes or target values
    train_rows: int

    def before_inference(self, roles: Roles) -> Roles:
        """Sets aside the columns of numbers that are far from the list, as inferring each one's format is slow."""
        if not self._applies(roles, len(roles.features)):
            return roles
        protected = locate(roles.data.protected, roles.features).values()
        exempt = {*roles.data.categorical, *roles.coded, *(roles.features[at] for at in protected)}
        exempt |= {*roles.data.dates, *roles.data.formats, *roles.data.special_values}
        tables = self.tables if roles.typed else [_with_numbers(table) for table in self.tables]
        typed = [{field.name for field in table.schema if _is_plain(field.type)} for table in tables]
        candidates = set.intersection(*typed) - exempt
        names = [name for name in roles.features if name in candidates]
        if not names:
            return roles
        numbers = np.concatenate([_matrix(table.select(names)) for table in tables])
        varying = np.fmin.reduce(numbers) < np.fmax.reduce(numbers)
        if not self._applies(roles, int(varying.sum())):
            return roles
        names = list(compress(names, varying))
        scores = association(numbers[:, varying], np.zeros(len(names), bool), self.values)
        cut = {names[at] for at in np.argsort(-scores, kind="stable")[2 * self._length :]}
        return replace(
            roles,
            features=[name for name in roles.features if name not in cut],
            set_aside=roles.set_aside | {name: NOT_SHORTLISTED for name in names if name in cut},
        )

    def after_inference(self, roles: Roles, encoder: Encoder, notices: list[str]) -> Encoder:
        usable = len(encoder.columns) + list(encoder.set_aside.values()).count(NOT_SHORTLISTED)
        if not self._applies(roles, usable):
            return encoder
        cells = np.concatenate([encoder.encode(table, notations={}).cells for table in self.tables])
        labels = self.values if encoder.target_scale is None else encoder.target_scale.standardise(self.values)
        scores = association(cells, encoder.categorical, labels)
        kept = {*np.argsort(-scores, kind="stable")[: self._length].tolist()}
        kept |= {*locate(roles.data.protected, encoder.names).values()}
        notices.append(
            f"There are {usable:,} columns and only {self.train_rows:,} training rows, so all are set aside but the "
            f"{len(kept):,} that go most with the target in those rows. To use all, set data.shortlist=false."
        )
        cut = {name: NOT_SHORTLISTED for at, name in enumerate(encoder.names) if at not in kept}
        columns = tuple(encoder.columns[at] for at in sorted(kept))
        return replace(encoder, columns=columns, set_aside=encoder.set_aside | cut)

    @property
    def _length(self) -> int:
        return max(_FEWEST_KEPT, self.train_rows)

    def _applies(self, roles: Roles, columns: int) -> bool:
        return roles.data.shortlist and columns > max(WIDE_COLUMNS, self.train_rows)


def _with_numbers(table: pa.Table) -> pa.Table:
    """With floats in place of text that holds only plain numbers."""
    numbers = [plain_numbers(as_array(column)) for column in table.columns]
    columns = [text if values is None else values for text, values in zip(table.columns, numbers, strict=True)]
    return pa.table(columns, table.column_names)


def _is_plain(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _matrix(table: pa.Table) -> NDArray[np.float64]:
    return np.array([column.to_numpy() for column in table.columns], np.float64).T


def association(cells: NDArray, categories: NDArray[np.bool_], labels: NDArray) -> NDArray[np.float64]:
    """[columns]. How far each is from independent of the labels, in standard normal deviates.

    Numbers enter as ranks and classes or categories as indicators, so the one statistic is Spearman's, Kruskal and
    Wallis's or Pearson's chi-square, as the two kinds require.
    """
    target = _unit_ranks(labels[:, None]) if labels.dtype.kind == "f" else _unit_indicators(labels)
    target_freedom = max(1, target.shape[1] - 1)
    statistics, freedom = np.square(_unit_ranks(cells).T @ target).sum(axis=1), np.ones(cells.shape[1])
    for at in np.flatnonzero(categories):
        levels = _unit_indicators(cells[:, at])
        statistics[at], freedom[at] = np.square(levels.T @ target).sum(), max(1, levels.shape[1] - 1)
    freedom *= target_freedom
    variance = 2 / (9 * freedom)  # Wilson and Hilferty's cube root makes a chi-square nearly normal
    return (np.cbrt((len(labels) - 1) * statistics / freedom) - 1 + variance) / np.sqrt(variance)


def _unit_ranks(values: NDArray) -> NDArray[np.float64]:
    """Each column's ranks, centred and of length one. A missing cell is at the centre."""
    ranks = pd.DataFrame(values).rank().to_numpy()
    centred = np.nan_to_num(ranks - (np.count_nonzero(~np.isnan(values), axis=0) + 1) / 2)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)


def _unit_indicators(codes: NDArray) -> NDArray[np.float64]:
    """[rows, levels]. Indicators of length one, then centred. Missing is a level."""
    _, index, counts = np.unique(codes, return_inverse=True, return_counts=True)
    indicators = (index[:, None] == np.arange(len(counts))) / np.sqrt(counts)
    return indicators - indicators.mean(axis=0)
