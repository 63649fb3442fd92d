"""The SQL export in DuckDB beside Python, in CPU seconds on one thread, with a category of 400 levels.

python -m benchmarks.speed.exports    results go to benchmarks/results/exports.jsonl
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.pages import markdown_table, page_beside, write_block
from benchmarks.results import Results
from diwift_dist import DIWIFTClassifier

LEVELS, TRAINING_ROWS, ROWS = 400, 6000, 48_000
TITLES = {"python": "`predict_proba`", "duckdb": "`--dialect duckdb`", "portable": "No dialect"}


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure() -> dict[str, float]:
    rng, count = np.random.default_rng(0), TRAINING_ROWS + ROWS
    shops, (a, b) = rng.integers(LEVELS, size=count), rng.normal(size=(2, count))
    X = pd.DataFrame({"shop": [f"shop {at}" for at in shops], "a": a, "b": b, "plan": rng.choice(list("xyz"), count)})
    y = rng.normal(size=LEVELS)[shops] + a + a * b + (X["plan"] == "x") > rng.logistic(size=count)
    model, rows = (
        DIWIFTClassifier(settings={"effort": 0.2}).fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS]),
        X[TRAINING_ROWS:],
    )
    with threadpool_limits(1):
        found = {"python": min(seconds(partial(model.predict_proba, rows)) for _ in range(3))}
    with duckdb.connect(config={"threads": 1}) as database, tempfile.TemporaryDirectory() as folder:
        database.from_df(rows).create("input")
        for name, dialect in (("duckdb", "duckdb"), ("portable", None)):
            model.export(path := Path(folder, "model.sql"), "sql", dialect=dialect)
            found[name] = seconds(lambda: database.execute(path.read_text("utf-8")).df())
    return found


def main() -> None:
    results = Results("exports")
    results.run({"rows": ROWS}, measure)
    (record,) = results.records(rows=ROWS)
    rows = [[title, f"{record[key]:.2f}", f"{record[key] / record['python']:.1f}"] for key, title in TITLES.items()]
    table = markdown_table([f"{ROWS:,} rows", "Seconds", "Times Python's"], rows)
    write_block(page_beside(__file__), "exports", table)
    print(table)


if __name__ == "__main__":
    main()
