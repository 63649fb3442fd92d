"""Cells as network inputs. Every feature depends on one cell, and is zero where that cell is hidden.

The exports follow `FeatureMap.__call__` itself, so it keeps to the operations that `expressions` lists.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from diwift_dist.arrays import Float32s, Indices
from diwift_dist.model.expressions import count_passed, look_up
from diwift_dist.model.saved import Saved
from diwift_dist.tables.encoder import is_special
from diwift_dist.tables.rows import Cells, Masks

MANY_LEVELS = 32  # a category with more has out-of-fold statistics, and features for only half this many levels
MAX_RATE_CLASSES = 10  # the commonest classes, which get a rate for each level


_ARRAYS = ("column", "kind", "a", "b", "centre", "knots", "scores", "tables")


class FeatureKind(IntEnum):
    """What a feature computes from its cell x and its two parameters. Saved models hold these numbers."""

    SMOOTH = 0  # x's normal score, interpolated between the column's knots
    RAMP = 1  # (x - a) b, held within 0 and 1
    LEVEL = 2  # whether x = a
    WAVE = 3  # sin(a + b x)
    MISSING = 4
    SHOWN = 5  # always one, so that a hidden cell differs from an average one
    TABLE = 6  # entry x of the feature's table, such as a level's label rate; the last entry if x is beyond it
    VALUE = 7  # x itself, held within a and b
    SPECIAL = 8  # whether x is the special cell a, which the other kinds that compute from x take for no value


@dataclass(frozen=True)
class Group:
    """The features of one kind. members, columns: [features]. a, b, centre: [features, 1]."""

    kind: FeatureKind
    members: Indices
    columns: Indices
    a: Float32s
    b: Float32s
    centre: Float32s


_MARKS = (FeatureKind.MISSING, FeatureKind.SHOWN)


@dataclass(frozen=True)
class _Layout:
    """The features sorted by kind, so that steps common to all take one NumPy call, which is what one row costs.

    columns, factors: [width]; a factor is a row of the ordinary, missing and shown marks, stacked. spans: by group.
    centre: [width, 1]. places: [width], where each feature stands in this order.
    """

    columns: Indices
    spans: list[slice]
    centre: Float32s
    factors: Indices
    places: Indices


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The map from a row's cells to a network's inputs.

    column, kind, a, b: [width], in the order of the columns. centre: [width], subtracted where the cell has a value.
    knots, scores: [columns, knots], the points between which a SMOOTH feature interpolates.
    tables: [versions, TABLE features, codes]. The first version is for new rows, and a model keeps only that one.
    Each of the others leaves out one fold of the training rows, so that no row is shown its own label.
    """

    column: Indices
    kind: Indices
    a: Float32s
    b: Float32s
    centre: Float32s
    knots: Float32s
    scores: Float32s
    tables: Float32s = field(default_factory=lambda: np.zeros((1, 0, 1), np.float32))

    @property
    def width(self) -> int:
        return len(self.column)

    @cached_property
    def categorical(self) -> Masks:
        """[columns]: those that have a feature for some level."""
        return np.isin(np.arange(len(self.knots)), self.column[self.kind == FeatureKind.LEVEL])

    @cached_property
    def needs_value(self) -> Masks:
        """[width]: the features that boosted trees get as NaN where the cell is missing or special."""
        return ~np.isin(self.kind, (FeatureKind.MISSING, FeatureKind.SPECIAL))

    @cached_property
    def groups(self) -> list[Group]:
        found = ((kind, np.flatnonzero(self.kind == kind)) for kind in FeatureKind)
        return [
            Group(kind, at, self.column[at], self.a[at, None], self.b[at, None], self.centre[at, None])
            for kind, at in found
            if len(at)
        ]

    def __call__(self, cells: Cells, masks: Masks | None = None, versions: Indices | int = 0) -> Float32s:
        """[rows, width], from the cells that `masks` show, or from all. `versions` picks each row's tables."""
        # Whole rows of the transpose copy far faster than strided columns.
        by_column = cells.T.astype(cells.dtype, order="C", copy=False)
        shown = np.ones(by_column.shape, bool) if masks is None else masks.T.astype(bool, order="C", copy=False)
        present = shown & ~np.isnan(by_column)
        # Hidden cells are blanked before any arithmetic, so not even the sign of a zero can depend on them.
        values, layout = np.where(present, by_column, 0), self._layout
        inputs = values.take(layout.columns, 0)
        for group, span in zip(self.groups, layout.spans, strict=True):
            inputs[span] = 1 if group.kind in _MARKS else self._compute(group, inputs[span], versions)
        inputs -= layout.centre
        marks = [present ^ is_special(values), shown ^ present, shown]
        inputs *= np.concatenate(marks, dtype=cells.dtype).take(layout.factors, 0)
        return inputs.take(layout.places, 0).T

    @cached_property
    def _layout(self) -> _Layout:
        order = np.argsort(self.kind, kind="stable")
        columns, kind = self.column[order], self.kind[order]
        ends = accumulate((len(group.members) for group in self.groups), initial=0)
        factors = columns + len(self.knots) * (
            (kind == FeatureKind.MISSING) + 2 * np.isin(kind, (FeatureKind.SHOWN, FeatureKind.SPECIAL))
        )
        centre = np.where(np.isin(kind, _MARKS), 0, self.centre[order])[:, None]
        return _Layout(columns, [slice(*span) for span in pairwise(ends)], centre, factors, np.argsort(order))

    def out_of_fold(self, ids: Indices) -> Indices | int:
        """For training rows with these ids, the versions of the tables that were made without them."""
        folds = len(self.tables) - 1
        return 1 + fold_of(ids, folds) if folds else 0

    def _compute(self, group: Group, values: Float32s, versions: Indices | int) -> Float32s:
        """values: [features, rows], overwritten."""
        if group.kind == FeatureKind.VALUE:
            return np.minimum(np.maximum(values, group.a, out=values), group.b, out=values)
        if group.kind == FeatureKind.TABLE:
            codes = np.minimum(np.abs(values), self.tables.shape[2] - 1).astype(np.intp)
            if isinstance(versions, int):
                return look_up(self.tables[versions], codes)
            return self.tables[versions, np.arange(len(codes))[:, None], codes]
        if group.kind == FeatureKind.RAMP:
            values -= group.a
            values *= group.b
            return _within_unit(values)
        if group.kind in (FeatureKind.LEVEL, FeatureKind.SPECIAL):
            return np.equal(values, group.a, out=values)
        if group.kind == FeatureKind.WAVE:
            values *= group.b
            values += group.a
            return np.sin(values, dtype=np.float64).astype(values.dtype)  # rounded once, as every export can match
        inner_knots, segments = self._segments
        start, length, score, rise = look_up(segments, count_passed(values, inner_knots))
        return score + _within_unit((values - start) / length) * rise

    @cached_property
    def _segments(self) -> tuple[Float32s, Float32s]:
        """Of the SMOOTH features: the inner knots [knots - 2, features, 1], and [4, features, segments]."""
        columns = self.column[self.kind == FeatureKind.SMOOTH]
        knots, scores = self.knots[columns], self.scores[columns]
        segments = np.stack([knots[:, :-1], np.diff(knots).clip(min=1e-30), scores[:, :-1], np.diff(scores)])
        return knots.T[1:-1, :, None].copy(), segments

    def restricted(self, columns: Masks) -> "FeatureMap":
        """Only the features of the marked columns."""
        return self.subset(columns[self.column])

    def subset(self, kept: Masks) -> "FeatureMap":
        """Only the marked features. kept: [width]."""
        per_feature = {name: getattr(self, name)[kept] for name in ("column", "kind", "a", "b", "centre")}
        return replace(self, **per_feature, tables=self.tables[:, kept[self.kind == FeatureKind.TABLE]])

    def to_saved(self) -> Saved:
        """The knots of a column that has no features say something of its values, so they are left out."""
        used = np.isin(np.arange(len(self.knots)), self.column)[:, None]
        return {
            "column": self.column,
            "kind": self.kind,
            "a": self.a,
            "b": self.b,
            "centre": self.centre,
            "knots": np.where(used, self.knots, 0),
            "scores": np.where(used, self.scores, 0),
            "tables": self.tables[:1],
        }

    @classmethod
    def from_saved(cls, saved: Saved) -> "FeatureMap":
        return cls(**{name: saved[name] for name in _ARRAYS if name in saved})  # format 1 has no tables


def fold_of(ids: Indices, folds: int) -> Indices:
    """By a multiplicative hash, so that no period in the rows' order lines up with the folds."""
    return (((ids % 2**31) * 2654435761) >> 16) % folds


def _within_unit(values: Float32s) -> Float32s:
    return np.minimum(np.maximum(values, 0, out=values), 1, out=values)  # np.clip is several times slower on one row
