"""The default fit beside LightGBM on all rows and columns, as tables grow."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import xlogy
from sklearn.metrics import average_precision_score

from benchmarks.datasets import load
from benchmarks.pages import NO_FIGURE, markdown_table, mean_and_deviation
from benchmarks.results import Record
from benchmarks.scale.worlds import Generated, generate
from diwift_dist import DIWIFTClassifier

CREDIT = "credit"
TEST_ROWS = 100_000
LIGHTGBM = {"objective": "binary", "num_threads": 1, "verbosity": -1, "deterministic": True, "force_col_wise": True}
PEER = {"learning_rate": 0.1, "num_leaves": 63, "lambda_l2": 10}
_RATE_FOLDS, _RATE_PRIOR_ROWS, _NATIVE_LEVELS = 8, 10, 32
_MOST_ROUNDS, _PATIENCE, _STOPPING_ROWS = 5000, 30, 100_000


@dataclass(frozen=True)
class Splits:
    train: Generated
    valid: Generated
    test: Generated

    @classmethod
    def of(cls, table: str, rows: int, seed: int) -> "Splits":
        """Of a generated table's `rows`, four fifths train. Credit is split 3:1:1, and its labels stand for chances."""
        if table != CREDIT:
            sizes = {"train": rows * 4 // 5, "valid": rows // 5, "test": TEST_ROWS}
            return cls(*(generate(table, seed, part, size) for part, size in sizes.items()))
        parts = dict(list(load(CREDIT, seed).frame.groupby("split", observed=True)))
        frames = (parts[name] for name in ("train", "valid", "test"))
        return cls(*(Generated(one.drop(columns=["label", "split"]), *[one["label"].to_numpy()] * 2) for one in frames))


def points(predicted: NDArray, chances: NDArray) -> float:
    """100 times D², with the log loss that is expected under the true chances."""

    def loss(of: NDArray | float) -> float:
        return -np.mean(xlogy(chances, of) + xlogy(1 - chances, 1 - of))

    return 100 * (1 - loss(np.clip(predicted, 1e-9, 1 - 1e-9)) / loss(chances.mean()))


def with_label_rates(splits: Splits) -> list[NDArray[np.float32]]:
    """Each split's inputs. A category is its cross-fitted label rate, or its code if it has few levels."""
    tables, labels = [one.table for one in vars(splits).values()], splits.train.labels
    inputs = [np.empty(table.shape, np.float32) for table in tables]
    folds = np.arange(len(labels)) % _RATE_FOLDS
    for at, (name, column) in enumerate(tables[0].items()):
        values = [table[name] for table in tables]
        if isinstance(column.dtype, pd.CategoricalDtype):
            values, levels = [one.cat.codes.to_numpy(int) for one in values], len(column.cat.categories)
            if levels > _NATIVE_LEVELS:
                places, size = folds * levels + values[0], _RATE_FOLDS * levels
                hits, counts = (np.bincount(places, each, size).reshape(-1, levels) for each in (labels, None))
                all_hits, all_counts = hits.sum(0) + _RATE_PRIOR_ROWS * labels.mean(), counts.sum(0) + _RATE_PRIOR_ROWS
                out_of_fold = ((all_hits - hits) / (all_counts - counts))[folds, values[0]]
                values = [out_of_fold, *((all_hits / all_counts)[codes] for codes in values[1:])]
        for split, value in zip(inputs, values, strict=True):
            split[:, at] = value
    return inputs


def peer(splits: Splits, seed: int) -> tuple[NDArray, Record]:
    start, (train, valid, test) = time.process_time(), with_label_rates(splits)
    categories = splits.train.table.select_dtypes("category").nunique()
    native = splits.train.table.columns.get_indexer(categories.index[categories <= _NATIVE_LEVELS]).tolist()
    training = lightgbm.Dataset(train, splits.train.labels, categorical_feature=native)
    stopping = training.create_valid(valid[:_STOPPING_ROWS], splits.valid.labels[:_STOPPING_ROWS])
    stop = lightgbm.early_stopping(_PATIENCE, verbose=False)
    booster = lightgbm.train(LIGHTGBM | PEER | {"seed": seed}, training, _MOST_ROUNDS, [stopping], callbacks=[stop])
    facts = {"fit_seconds": time.process_time() - start, "rounds": booster.best_iteration}
    return np.asarray(booster.predict(test, num_threads=1)), facts


def ours(splits: Splits, seed: int) -> tuple[NDArray, Record]:
    (train, valid, test), start = vars(splits).values(), time.process_time()
    model = DIWIFTClassifier(random_state=seed).fit(train.table, train.labels, valid.table, valid.labels)
    facts = {"fit_seconds": time.process_time() - start, "cells": np.mean(np.asarray(model.select(test.table)))}
    rows_used = {name: model.facts_.get(name) for name in ("rows_used", "boosting")}
    return model.predict_proba(test.table)[:, 1], facts | rows_used


METHODS: dict[str, Callable[[Splits, int], tuple[NDArray, Record]]] = {"diwift": ours, "lightgbm": peer}


def measure(table: str, rows: int, seed: int, method: str) -> Record:
    splits = Splits.of(table, rows, seed)
    (predicted, facts), test = METHODS[method](splits, seed), splits.test
    scores = {"points": points(predicted, test.chances), "precision": average_precision_score(test.labels, predicted)}
    return scores | {"ceiling": points(test.chances, test.chances)} | facts


def page_block(records: Sequence[Record]) -> str:
    lines = []
    for table, rows in sorted({(record["table"], record["rows"]) for record in records}):
        found = [record for record in records if (record["table"], record["rows"]) == (table, rows)]
        own, other = ([record for record in found if record["method"] == method] for method in METHODS)

        def average(of: Sequence[Record], name: str, form: str) -> str:
            return format(np.mean([record[name] for record in of]), form) if of else NO_FIGURE

        scores = [average(each, "points", ".2f") for each in (own, other)]
        if table == CREDIT:
            scores = [mean_and_deviation([record["precision"] for record in each], 3) for each in (own, other)]
        ceiling, size = (NO_FIGURE, "284,807") if table == CREDIT else (average(found, "ceiling", ".2f"), f"{rows:,}")
        seconds = [average(each, "fit_seconds", ",.0f") for each in (own, other)]
        lines.append([table, size, ceiling, *scores, average(own, "cells", ".0%"), *seconds])
    header = ["Table", "Rows", "Ceiling", "Ours", "LightGBM", "Cells read", "Our CPU seconds", "LightGBM's"]
    return markdown_table(header, lines)
