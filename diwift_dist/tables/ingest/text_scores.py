"""Fit each text column's model on training rows, and score those rows by models that never saw them.

A model recalls the labels of its own rows, so their scores would look far more telling than those of new rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from diwift_dist.arrays import Float64s
from diwift_dist.disclosure import MIN_GROUP_ROWS
from diwift_dist.executor import Executor
from diwift_dist.tables.dataset import fold_numbers
from diwift_dist.tables.encoder import Column, Encoder
from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.splits import TRAIN, Splits
from diwift_dist.tables.kinds.free_text import TextModel, as_scores, hashed, in_batches
from diwift_dist.tables.rows import Rows
from diwift_dist.tables.text import as_array, distinct

_MOST_ROWS, _MOST_CHARACTERS = 50_000, 8_000_000  # that one column's model is fitted on
_MOST_BUCKETS, _MOST_WEIGHTS = 100_000, 500_000
_FOLDS = 5
_PENALTIES = (300, 100, 30, 10, 3, 1, 0.3, 0.1)
_JUDGED_ROWS = 2000  # held-out rows that are enough to choose a penalty
_COMMON_TEXT = 50  # units. So many share such a text that one's own label hardly moves its score


@dataclass(frozen=True)
class OutOfFold:
    """One text column's models for training rows.

    at: the column's position. units: the sampled `Rows.units`, ascending. folds: [units], the model that left each out.
    common: texts that keep the score that new rows get, so that one text does not pass for several.
    """

    at: int
    units: NDArray[np.int64]
    folds: NDArray[np.intp]
    models: tuple[TextModel, ...]
    common: frozenset[str]

    def rescore(self, column: Column, rows: Rows, train: NDArray[np.bool_], table: pa.Table) -> None:
        """Overwrite the cells of the rows that the column's own model has seen, and of the others in their groups."""
        places = np.searchsorted(self.units[:-1], rows.units)
        seen = train & (self.units[places] == rows.units) & ~np.isnan(rows.cells[:, self.at])
        for fold, model in enumerate(self.models):
            members = np.flatnonzero(seen & (self.folds[places] == fold))
            texts = _texts(as_array(table[column.name]).take(members))
            rare = np.array([text not in self.common for text in texts], bool)
            rows.cells[members[rare], self.at] = column.standardised(model.scores(texts[rare].tolist()))


def fit_texts(
    encoder: Encoder,
    encode: Callable[[Part], tuple[Rows, Splits]],
    parts: Sequence[Part],
    train_rows: int,
    seed: int,
    executor: Executor,
    notices: list[str],
) -> tuple[Encoder, tuple[OutOfFold, ...]]:
    """The encoder with a model in each text column. encode: gives a part's rows under the encoder as it is."""
    names = {at: column.name for at, column in enumerate(encoder.columns) if column.scored}
    if not names:
        return encoder, ()
    drawn = executor.map(partial(_drawn, encode, names, train_rows, seed), [one for one in parts if one.split == TRAIN])
    columns, fitted = list(encoder.columns), []
    for at, name in names.items():
        rows = Rows.concatenate([each[at][0] for each in drawn])
        texts = np.concatenate([each[at][1] for each in drawn])
        if found := _cross_fitted(columns[at], at, rows, texts, len(encoder.classes), seed):
            columns[at] = found[0]
            fitted.append(found[1])
        else:
            notices.append(f"Too few training texts of {name!r} have words in common, so all score the same.")
    return replace(encoder, columns=tuple(columns)), tuple(fitted)


def _texts(array: pa.Array) -> NDArray[np.object_]:
    """As the column's model is given them."""
    texts, index = distinct(array)
    return np.array(texts.to_pylist(), object)[index]


def _drawn(
    encode: Callable[[Part], tuple[Rows, Splits]], names: dict[int, str], train_rows: int, seed: int, part: Part
) -> dict[int, tuple[Rows, NDArray[np.object_]]]:
    """By column, the part's share of a bounded sample: training rows that have a text, without their cells."""
    (rows, splits), table = encode(part), part.stored.read().table
    rng, drawn = np.random.default_rng(part.seed(seed, "texts")), {}
    order = rng.permutation(np.flatnonzero(splits == TRAIN))
    share = len(order) / train_rows
    for at, name in names.items():
        chosen = order[~np.isnan(rows.cells[order, at])][: int(np.ceil(share * _MOST_ROWS))]
        texts = _texts(as_array(table[name]).take(rows.ids[chosen] - part.first_id))
        lengths = np.array([len(text) for text in texts], np.int64)
        fits = lengths.cumsum() - lengths < share * _MOST_CHARACTERS
        drawn[at] = replace(rows, cells=rows.cells[:, :0]).take(chosen[fits]), texts[fits]
    return drawn


def _cross_fitted(
    column: Column, at: int, rows: Rows, texts: NDArray[np.object_], classes: int, seed: int
) -> tuple[Column, OutOfFold] | None:
    """The column's own model is the mean of the folds', so that its scores are on their scale."""
    units, first, unit = np.unique(rows.units, return_index=True, return_inverse=True)
    if len(units) < MIN_GROUP_ROWS:
        return None
    targets, listed = _targets(rows, classes), texts.tolist()
    found = sparse.vstack([hashed(listed[batch]) for batch in in_batches(listed)], "csr")
    if (blank := _common_buckets(found, unit, min(_MOST_BUCKETS, _MOST_WEIGHTS // targets.shape[1]))) is None:
        return None
    folds = fold_numbers(rows.strata, _FOLDS, seed, rows.groups, rows.periods)
    models, rises = _ridges(blank, blank.features(found), targets, rows.weights / rows.weights.mean(), folds)
    means = {name: np.mean([getattr(model, name) for model in models], 0) for name in ("weights", "intercepts")}
    sharing = pd.Series(unit).groupby(texts).nunique()
    common = frozenset(sharing.index[sharing >= _COMMON_TEXT])
    scores = as_scores(rises)
    center, scale = float(np.float32(scores.mean())), max(float(np.float32(scores.std())), 1e-3)
    column = replace(column, center=center, scale=scale, text_model=replace(blank, **means).to_text())
    return column, OutOfFold(at, units, folds[first], models, common)


def _targets(rows: Rows, classes: int) -> Float64s:
    """[rows, outputs], centred: the second of two classes, each of several, or a number's rank from 0 to 1."""
    if classes:
        targets = np.eye(classes)[rows.labels, int(classes == 2) :]
    else:
        targets = pd.Series(rows.labels).rank(pct=True).to_numpy()[:, None]
    return targets - np.average(targets, 0, rows.weights)


def _common_buckets(found: sparse.csr_array, unit: NDArray[np.intp], most: int) -> TextModel | None:
    """A model without weights. A bucket that few rows have, or few groups, may be a name, and is left out."""
    members = sparse.csr_array((np.ones(len(unit), np.float32), (unit, np.arange(len(unit)))))
    counts = np.bincount((members @ found).indices)
    buckets = np.flatnonzero(counts >= MIN_GROUP_ROWS)
    buckets = np.sort(buckets[np.argsort(-counts[buckets], kind="stable")[:most]])
    rarities = 1 + np.log(members.shape[0] / counts[buckets])
    return TextModel(buckets.astype(np.int32), rarities.astype(np.float32)) if len(buckets) else None


def _ridges(
    blank: TextModel, features: sparse.csr_array, targets: Float64s, weights: NDArray, folds: NDArray[np.intp]
) -> tuple[tuple[TextModel, ...], Float64s]:
    """A ridge regression without each fold, and [rows, outputs] of what they predict for the rows that they left out.

    The penalty falls for as long as the first folds' error does.
    """
    from sklearn.linear_model import Ridge  # here, so that a table without text is read without scikit-learn

    def fitted(penalty: float, fold: int) -> tuple[TextModel, Float64s, float]:
        held = folds == fold
        ridge = Ridge(penalty, solver="sparse_cg", tol=1e-3).fit(features[~held], targets[~held], weights[~held])
        slopes, intercepts = np.atleast_2d(ridge.coef_).T, np.atleast_1d(ridge.intercept_)
        rises = features[held] @ slopes + intercepts
        model = replace(blank, weights=slopes.astype(np.float32), intercepts=intercepts.astype(np.float32))
        return model, rises, float(weights[held] @ np.square(rises - targets[held]).sum(1))

    judged = min(_FOLDS, 1 + int(np.searchsorted(np.bincount(folds).cumsum(), _JUDGED_ROWS)))
    best, chosen, least = [], 0.0, np.inf
    for penalty in _PENALTIES:
        fits = [fitted(penalty, fold) for fold in range(judged)]
        if (error := sum(fit[2] for fit in fits)) >= least:
            break
        best, chosen, least = fits, penalty, error
    best += [fitted(chosen, fold) for fold in range(judged, _FOLDS)]
    rises = np.zeros_like(targets)
    for fold, fit in enumerate(best):
        rises[folds == fold] = fit[1]
    return tuple(fit[0] for fit in best), rises
