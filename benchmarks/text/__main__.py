"""Free text beside TF-IDF with a linear model: `python -m benchmarks.text`."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error

from benchmarks.pages import markdown_table, mean_and_deviation, page_beside, write_block
from benchmarks.results import Record, Results
from benchmarks.suite import tables
from diwift_dist import DIWIFTClassifier, DIWIFTRegressor
from diwift_dist.network.runtime import one_thread

TEXTS = {"bird_strikes": "remarks", "employee_salaries": "employee_position_title"}
METHODS = {
    "tfidf": "TF-IDF, text alone",
    "alone": "DIWIFT, text alone",
    "without": "DIWIFT, no text",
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
    kept = {"alone": frame[[column, "label"]], "without": frame.drop(columns=column)}.get(method, frame)
    split, numeric = tables.divide(kept, entry.task, seed), entry.task == "regression"
    if method == "tfidf":
        return {"points": split.points(tfidf(split, column))}
    model = (DIWIFTRegressor if numeric else DIWIFTClassifier)(text=[column] * (method != "without"), random_state=seed)
    model.fit(*split.train, *split.valid)
    return {"points": split.points((model.predict if numeric else model.predict_proba)(split.test.X))}


def main() -> None:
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
    main()
