"""Free text beside TF-IDF, and pairs of categories beside CatBoost: `python -m benchmarks.text`."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error

from benchmarks.pages import NO_FIGURE, markdown_table, mean_and_deviation, page_beside, write_block
from benchmarks.results import Record, Results
from benchmarks.suite import tables
from diwift_dist import DIWIFTClassifier, DIWIFTRegressor
from diwift_dist.network.runtime import one_thread

TEXTS = {"bird_strikes": "remarks"}
PAIRED = {"amazon_access": tables.SPLITS, "hotel_bookings": (0,), "adult": (0,)}
METHODS = {
    "tfidf": "TF-IDF, text alone",
    "alone": "DIWIFT, text alone",
    "with": "DIWIFT, all columns",
}
NGRAMS = ({"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (2, 4)})
PENALTIES = (3, 1, 0.3, 0.1, 0.03)


def tfidf(split: tables.Split, column: str) -> NDArray:
    numeric = split.task == "regression"
    train, valid, test = (part.X[column].fillna("").tolist() for part in (split.train, split.valid, split.test))

    def predicted(penalty: float, X: NDArray, y: NDArray, new: NDArray) -> NDArray:
        if numeric:
            return Ridge(penalty).fit(X, y).predict(new)
        return LogisticRegression(C=1 / penalty, max_iter=300).fit(X, y).predict_proba(new)

    vectorizers = [TfidfVectorizer(min_df=2, sublinear_tf=True, **ngrams) for ngrams in NGRAMS]
    loss, losses = mean_squared_error if numeric else log_loss, {}
    for vectorizer in vectorizers:
        X, held = vectorizer.fit_transform(train), vectorizer.transform(valid)
        for penalty in PENALTIES:
            losses[vectorizer, penalty] = loss(split.valid.y, predicted(penalty, X, split.train.y, held))
    vectorizer, penalty = min(losses, key=losses.__getitem__)
    X, y = vectorizer.fit_transform(train + valid), np.r_[split.train.y, split.valid.y]
    return predicted(penalty, X, y, vectorizer.transform(test))


@one_thread()
def measure(table: str, seed: int, method: str) -> Record:
    """DIWIFT has its default settings, so it selects."""
    column, entry = TEXTS[table], tables.TABLES[table]
    frame = pd.read_parquet(tables.stored_file(table)).drop(columns=list({*entry.left_out} - {column}))
    kept = frame[[column, "label"]] if method == "alone" else frame
    split, numeric = tables.divide(kept, entry.task, seed), entry.task == "regression"
    if method == "tfidf":
        return {"points": split.points(tfidf(split, column))}
    model = (DIWIFTRegressor if numeric else DIWIFTClassifier)(text=[column], random_state=seed)
    model.fit(*split.train, *split.valid)
    return {"points": split.points((model.predict if numeric else model.predict_proba)(split.test.X))}


@one_thread()
def measure_pairs(table: str, seed: int, pairs: bool) -> Record:
    split = tables.load(table, seed)
    model = DIWIFTClassifier("none", random_state=seed, settings={"retrain.pairs": pairs})
    return {"points": split.points(model.fit(*split.train, *split.valid).predict_proba(split.test.X))}


def compare_pairs() -> None:
    """The fit without pairs is made on the first split only."""
    results, rows = Results("pairs"), []

    def figure(record: Record | None, name: str) -> str:
        return f"{record[name]:.1f}" if record else NO_FIGURE

    for table, seeds in PAIRED.items():
        for seed in seeds:
            key = {"table": table, "split": seed}
            on = results.run(key | {"pairs": True}, partial(measure_pairs, table, seed, True))
            off = None if seed else results.run(key | {"pairs": False}, partial(measure_pairs, table, seed, False))
            peer = next(iter(Results("peers").records(**key, method="catboost")), None)
            points = (figure(record, "points") for record in (off, on, peer))
            rows.append([table, seed, *points, figure(off, "cpu_seconds"), figure(on, "cpu_seconds")])
    header = ["Table", "Split", "Without pairs", "With pairs", "CatBoost", "CPU seconds without", "CPU seconds with"]
    write_block(page_beside(__file__), "pairs", markdown_table(header, rows))


def compare_texts() -> None:
    results = Results("text")
    for table in TEXTS:
        for seed in tables.SPLITS:
            for method in METHODS:
                results.run({"table": table, "split": seed, "method": method}, partial(measure, table, seed, method))

    def points(table: str, method: str) -> str:
        return mean_and_deviation([record["points"] for record in results.records(table=table, method=method)], 1)

    rows = ([table, column, *(points(table, method) for method in METHODS)] for table, column in TEXTS.items())
    write_block(page_beside(__file__), "text", markdown_table(["Table", "Column", *METHODS.values()], rows))


if __name__ == "__main__":
    compare_texts()
    compare_pairs()
