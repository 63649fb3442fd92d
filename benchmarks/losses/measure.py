"""One fit of each method on one split, and what is kept of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.losses.cases import POWERS, Case
from benchmarks.results import Record
from benchmarks.suite.peers import Boosting, best_columns
from benchmarks.suite.prices import Prices
from benchmarks.suite.tables import Part, Split
from diwift_dist import DIWIFTRegressor

COVERAGE = 0.9
GROUP_ROWS = 300  # the fewest test rows of a group whose coverage counts; chance alone moves it by 1.7 points

Flags = NDArray[np.bool_]


def scores(case: Case, split: Split, prediction: NDArray) -> Record:
    """The total's error is that of the true total of so many rows."""
    y = split.test.y
    error = np.std(y - prediction) * len(y) ** 0.5 / y.sum()
    return {"points": case.points(split.test, prediction), "total": prediction.sum() / y.sum(), "total_error": error}


def fit_ours(case: Case, split: Split, seed: int, at_budget: bool) -> DIWIFTRegressor:
    """The exposure comes on top of the budget, as it does for LightGBM."""
    limit = split.budget + bool(case.exposure) if at_budget else None
    return DIWIFTRegressor(max_columns=limit, random_state=seed, **case.parameters).fit(*split.train, *split.valid)


def ours(case: Case, split: Split, seed: int, at_budget: bool) -> Record:
    model, X = fit_ours(case, split, seed, at_budget), split.test.X
    found = scores(case, split, model.predict(X)) | {"columns": model.cost(X).mean() - bool(case.exposure)}
    return (
        found
        if at_budget
        else found | intervals(model, split, model.predict_interval(X, COVERAGE), conformal_quantiles(model, split))
    )


def boosted(case: Case, split: Split, at_budget: bool) -> Record:
    """LightGBM's own objective. It is stopped on the validation rows, and then trained again on those too."""
    parts = split.train, split.valid, split.test
    features = [Part(part.X.drop(columns=case.exposure or []), part.y) for part in parts]
    coded, unit = Boosting(Split("regression", *features)), split.train.y.mean()
    rates = [part.y / case.exposures(part) / unit for part in parts[:2]]
    weights = [case.exposures(part) / case.exposures(split.train).mean() for part in parts[:2]]
    parameters = coded.parameters | {"objective": "regression" if case.loss == "squared_error" else case.loss}
    parameters |= {"alpha": case.quantile} if case.quantile else {"tweedie_variance_power": POWERS["tweedie"]}

    def rows(columns: Sequence[int], *chosen: int) -> lightgbm.Dataset:
        cells = np.vstack([(coded.train, coded.valid)[at] for at in chosen])[:, columns]
        label, weight = (np.hstack([each[at] for at in chosen]) for each in (rates, weights))
        categories = [place for place, column in enumerate(columns) if column in coded.categories]
        return lightgbm.Dataset(cells, label, weight=weight, categorical_feature=categories, params=parameters)

    def fit(columns: Sequence[int], rounds: int, **changes: object) -> tuple[float, lightgbm.Booster]:
        stop = lightgbm.early_stopping(30, verbose=False)
        booster = lightgbm.train(parameters | changes, rows(columns, 0), rounds, [rows(columns, 1)], callbacks=[stop])
        return min(booster.best_score["valid_0"].values()), booster

    @cache
    def scout(columns: tuple[int, ...]) -> tuple[float, NDArray]:
        loss, booster = fit(columns, 25, num_leaves=16, learning_rate=0.4, feature_fraction=1)
        return loss, booster.feature_importance("gain")

    names = features[0].X.columns
    columns = best_columns(scout, Prices.unit(names), split.budget) if at_budget else tuple(range(len(names)))
    fits = {leaves: fit(columns, 1500, num_leaves=leaves) for leaves in (8, 31)}
    leaves = min(fits, key=lambda one: fits[one][0])
    rounds = round(fits[leaves][1].best_iteration * (1 + len(rates[1]) / len(rates[0])))
    booster = lightgbm.train(parameters | {"num_leaves": leaves}, rows(columns, 0, 1), rounds)
    prediction = booster.predict(coded.test[:, columns], num_threads=1) * unit * case.exposures(split.test)
    return scores(case, split, prediction) | {"columns": len(columns)}


def conformal_quantiles(model: DIWIFTRegressor, split: Split) -> NDArray[np.float64]:
    """[test rows, 2]: conformalised quantile regression (Romano and others, 2019) on the cells that `model` reads.

    As for the model, a third of the validation rows calibrate it, and an end is not below zero.
    """
    parts = [Part(part.X.where(model.select(part.X)), part.y) for part in (split.train, split.valid, split.test)]
    kept = len(parts[1].y) // 3
    coded = Boosting(replace(split, train=parts[0], valid=Part(parts[1].X[kept:], parts[1].y[kept:]), test=parts[2]))
    columns, tails = np.flatnonzero(parts[0].X.notna().any()).tolist(), ((1 - COVERAGE) / 2, (1 + COVERAGE) / 2)
    cells = np.vstack([coded.coded(parts[1].X[:kept]), coded.test])[:, columns]
    shape = {"objective": "quantile", "num_leaves": 8, "learning_rate": 0.1}
    low, high = (coded.predict(coded.fit(columns, alpha=tail, **shape)[0], cells) for tail in tails)
    misses = np.sort(np.maximum(low[:kept] - parts[1].y[:kept], parts[1].y[:kept] - high[:kept]))
    margin = misses[int(np.ceil(COVERAGE * (kept + 1))) - 1]
    return np.sort(np.c_[low[kept:] - margin, high[kept:] + margin]).round(9).clip(min=0)


def groups(model: DIWIFTRegressor, X: pd.DataFrame) -> Iterator[tuple[str, Flags]]:
    """The rows of each route, each fifth of the prediction, and each level or fifth of a column that they read."""

    def fifths(values: pd.Series) -> pd.Series:
        return np.ceil(5 * values.rank(pct=True))

    read = model.select(X)
    marks = [("route", read.groupby(list(read)).ngroup()), ("fifth", fifths(pd.Series(model.predict(X))))]
    for _, values in X.where(read).items():
        marks.append(("group", fifths(values) if values.dtype.kind in "fi" and values.nunique() > 10 else values))
    for kind, values in marks:
        counts = values.value_counts()
        yield from ((kind, values.isin([value]).to_numpy()) for value in counts.index[counts >= GROUP_ROWS])


def intervals(model: DIWIFTRegressor, split: Split, own: NDArray, peer: NDArray) -> Record:
    """For the model's intervals and the peer's: coverage, mean width, and the coverage of every sizeable group."""
    y, members, found = split.test.y, list(groups(model, split.test.X)), {}
    for name, (low, high) in (("intervals", own.T), ("peer_intervals", peer.T)):
        inside = (low <= y) & (y <= high)
        found[name] = {"coverage": inside.mean(), "width": (high - low).mean()}
        for kind, rows in members:
            found[name].setdefault(kind, []).append(round(inside[rows].mean(), 3))
    return found
