"""A model with vendors down, beside one that was fitted without them. Columns are dealt to four sources, one free."""

import argparse
import itertools
import logging
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.pages import markdown_table, write_block
from benchmarks.results import FOLDER, Record, Results
from benchmarks.suite import tables
from diwift_dist import DIWIFTClassifier

TABLES = ("hmeq", "telco_churn", "magic")
VENDORS = ("a", "b", "c")
_ROWS = 6000


def measure(name: str, seed: int) -> Record:
    frame = tables.read(name)
    split = tables.divide(frame.sample(min(_ROWS, len(frame)), random_state=0), "binary", seed)
    source = np.random.default_rng(seed).permutation(split.width) % 4
    groups = np.array(["free", *VENDORS])[source]
    costs = pd.DataFrame({"column": split.train.X.columns, "cost": 0, "group": groups, "group_cost": source})

    def fit(kept: np.ndarray, fallbacks: int) -> DIWIFTClassifier:
        model = DIWIFTClassifier(costs=costs[kept], max_cost=4, settings={"selection.fallbacks": fallbacks})
        return model.fit(split.train.X.loc[:, kept], split.train.y, split.valid.X.loc[:, kept], split.valid.y)

    start = time.process_time()
    model, (X, y), outages = fit(source >= 0, len(VENDORS)), split.test, []
    seconds, usual = [time.process_time() - start], model.predict_proba(X)[:, 1].mean()
    for down in itertools.chain(*(itertools.combinations(VENDORS, count) for count in (1, 2, 3))):
        probabilities, kept = model.predict_proba(X, unavailable=down), ~np.isin(groups, down)
        rate = probabilities[:, 1].mean()
        found = {"down": len(down), "rate_error": 100 * (rate - y.mean()), "shift": 100 * (rate - usual)}
        if len(down) == 1:
            start, without = time.process_time(), fit(kept, 0)
            seconds.append(time.process_time() - start)
            found["gap"] = split.points(probabilities) - split.points(without.predict_proba(X.loc[:, kept]))
        outages.append(found)
    return {"outages": outages, "fallbacks": len(model.model_.fallbacks.fitted), "seconds": seconds}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.outages", description=__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES, metavar="NAME")
    parser.add_argument("--splits", nargs="+", type=int, default=tables.SPLITS, metavar="N")
    arguments, results = parser.parse_args(argv), Results("outages", FOLDER)
    for seed, name in itertools.product(arguments.splits, arguments.tables):
        results.run({"table": name, "split": seed}, partial(measure, name, seed))
    lines = []
    for down, runs in pd.DataFrame([one for record in results.records() for one in record["outages"]]).groupby("down"):
        gaps, errors = runs["gap"].dropna(), (runs[name].abs() for name in ("rate_error", "shift"))
        gap = f"{gaps.mean():+.1f} (worst {gaps.min():+.1f})" if len(gaps) else ""
        lines.append([down, len(runs), gap, *(f"{each.mean():.1f} (worst {each.max():.1f})" for each in errors)])
    header = ["Vendors down", "Cases", "Points ahead of a fit without it"]
    header += ["Mean probability's distance from the true rate", "And from its value with none down"]
    print(table := markdown_table(header, lines))
    write_block(Path(__file__).with_name("README.md"), "outages", table)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main()
