"""Fit what is missing of the rough tables, and print the comparison. Several processes may share the work."""

import argparse
import itertools
import logging
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.pages import markdown_table, page_beside, write_block
from benchmarks.results import FOLDER, Results
from benchmarks.rough import measure
from benchmarks.rough.variants import COPIES, DEPENDENT, SMALL, VARIANTS, WITHOUT_COPIES
from benchmarks.suite import tables

TABLES = ("adult", "german_credit", "hmeq", "student_dropout", "taiwan_default")
_METHODS = {"diwift": measure.default_fit, "logistic": measure.logistic_regression, "run": measure.whole_run}


def run(results: Results, name: str, variant: str, split: int) -> None:
    frame = tables.read(name)
    table = tables.Part(frame.drop(columns="label"), pd.factorize(frame["label"], sort=True)[0])
    if tables.TABLES[name].task != "binary" and variant in (*DEPENDENT, "few-positives"):
        return
    if (rough := VARIANTS[variant](table, np.random.default_rng(split))) is None:
        return
    for method in ["run"] if variant in DEPENDENT else ["diwift"] if variant in COPIES else ["diwift", "logistic"]:
        key = {"table": name, "variant": variant, "split": split, "method": method}
        print(results.run(key, partial(_METHODS[method], rough, split)), flush=True)


def comparison(runs: pd.DataFrame) -> str:
    """Three tables: against logistic regression, against the fit without copies, and reported against real."""

    def of(variant: str, method: str) -> pd.DataFrame:
        return runs[(runs["variant"] == variant) & (runs["method"] == method)].set_index(["table", "split"])

    def gap(differences: pd.Series) -> str:
        by_table = differences.dropna().groupby("table").mean()
        return f"{by_table.mean():+.1f} (worst table {by_table.min():+.1f})"

    small, copies, dependent = [], [], []
    for variant in filter(set(runs["variant"]).__contains__, VARIANTS):
        ours, peer, whole = (of(variant, method) for method in _METHODS)
        if variant in SMALL:
            blind = ours["columns"] == 0
            missed = (blind & peer["signal"].eq(True)).sum()
            small.append([variant, len(ours), gap(ours["points"] - peer["points"]), blind.sum(), missed])
        elif variant in COPIES:
            plain = of(WITHOUT_COPIES, "diwift")
            more = (ours["columns"] - plain["columns"]).mean()
            copies.append([variant, len(ours), gap(ours["points"] - plain["points"]), f"{more:+.1f}"])
        else:
            inside = sum(
                bool(row.interval) and row.interval[0] <= row.fresh <= row.interval[1] for row in whole.itertuples()
            )
            dependent.append(
                [variant, len(whole), f"{whole['reported'].mean():.3f}", f"{whole['fresh'].mean():.3f}", inside]
            )
    parts = [
        (["Points ahead of logistic regression", "Read nothing", "Of those, where it finds signal"], small),
        (["Points ahead of the fit without copies", "More columns read"], copies),
        (["Reported AUC", "AUC on fresh rows", "Fresh AUC within the reported interval"], dependent),
    ]
    return "\n\n".join(markdown_table(["Variant", "Fits", *header], rows) for header, rows in parts if rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rough", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables.CLASSIFICATION, default=TABLES, metavar="NAME")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--splits", nargs="+", type=int, default=tables.SPLITS, metavar="N")
    parser.add_argument("--results", type=Path, default=FOLDER, metavar="DIR", help="elsewhere, the page is left alone")
    arguments = parser.parse_args(argv)
    results = Results("rough", arguments.results)
    for split, name, variant in itertools.product(arguments.splits, arguments.tables, arguments.variants):
        run(results, name, variant, split)
    print(text := comparison(pd.DataFrame(results.records())))
    if arguments.results == FOLDER:
        write_block(page_beside(__file__), "rough", text)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each fit's notices about its table
    warnings.simplefilter("ignore")
    main()
