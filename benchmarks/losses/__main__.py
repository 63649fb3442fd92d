"""Fit what is missing of the skewed tables, and print the comparison. Several processes may share the work."""

import argparse
import itertools
import logging
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.losses import measure
from benchmarks.losses.cases import CASES
from benchmarks.pages import NO_FIGURE, markdown_table, page_beside, write_block
from benchmarks.results import FOLDER, Results
from benchmarks.suite.tables import SPLITS

SETTINGS = ("default", "budget")


def run(results: Results, name: str, seed: int, setting: str) -> None:
    case, at_budget = CASES[name], setting == "budget"
    split, key = case.load(seed), {"case": name, "split": seed, "setting": setting}
    methods = {"diwift": partial(measure.ours, case, split, seed), "lightgbm": partial(measure.boosted, case, split)}
    for method, compute in methods.items():
        if record := results.run(key | {"method": method}, partial(compute, at_budget)):
            print(*key.values(), method, f"{record['points']:.2f} points in {record['cpu_seconds']} s", flush=True)


def accuracy(runs: pd.DataFrame) -> str:
    rows = []
    for name, own in _by_case(runs):
        row = [f"`{name}`", CASES[name].title, own["split"].nunique()]
        for setting in SETTINGS:
            paired = own[own["setting"] == setting].pivot(index="split", columns="method", values=["points", "columns"])
            if len(paired := paired.dropna()) == 0 or paired.shape[1] < 4:
                row += [NO_FIGURE] * 3
                continue
            points, columns = paired["points"].mean(), paired["columns"].mean()
            row += [f"{points[method]:.2f} ({columns[method]:.1f})" for method in ("diwift", "lightgbm")]
            row.append(f"{points['diwift'] - points['lightgbm']:+.2f}")
        ours = own[(own["method"] == "diwift") & (own["setting"] == "default")]
        total = f"{ours['total'].mean():.3f} ± {ours['total_error'].mean():.3f}"
        rows.append([*row, NO_FIGURE if CASES[name].quantile or ours.empty else total])
    header = ["Default", "LightGBM, all columns", "Lead", "At the budget", "LightGBM, fixed columns", "Lead"]
    return markdown_table(["Table", "Loss", "Splits", *header, "Predicted / true total"], rows)


def intervals(runs: pd.DataFrame) -> str:
    def coverages(found: pd.DataFrame, kind: str) -> np.ndarray:
        return 100 * np.hstack([[], *found.get(kind, pd.Series()).dropna()])

    def span(values: np.ndarray) -> str:
        return f"{values.min():.0f} to {values.max():.0f}" if len(values) else NO_FIGURE

    def near(found: pd.DataFrame) -> str:
        values = np.hstack([coverages(found, kind) for kind in kinds])
        return f"{(np.abs(values - 100 * measure.COVERAGE) <= 5 + 1e-9).sum()} of {len(values)}"

    rows, kinds = [], ("route", "fifth", "group")
    for name, own in _by_case(runs[(runs["method"] == "diwift") & (runs["setting"] == "default")]):
        ours, peer = (pd.DataFrame(own[key].tolist()) for key in ("intervals", "peer_intervals"))
        overall = [f"{100 * found['coverage'].mean():.1f}" for found in (ours, peer)]
        width = f"{ours['width'].mean() / peer['width'].mean():.2f}"
        spans = [span(coverages(ours, kind)) for kind in kinds]
        rows.append([f"`{name}`", overall[0], *spans, near(ours), width, overall[1], near(peer)])
    header = ["Coverage", "By route", "By fifth", "By group", "Within 5 points", "Width / LightGBM's"]
    return markdown_table(["Table", *header, "LightGBM's coverage", "LightGBM within 5 points"], rows)


def _by_case(runs: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return [(name, own) for name in CASES if len(own := runs[runs["case"] == name])]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.losses", description=__doc__)
    parser.add_argument("--tables", nargs="*", choices=CASES, default=list(CASES), metavar="NAME")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--splits", nargs="+", type=int, default=SPLITS, metavar="N")
    parser.add_argument("--results", type=Path, default=FOLDER, metavar="DIR", help="elsewhere, the page is left alone")
    arguments = parser.parse_args(argv)
    results = Results("losses", arguments.results)
    for seed, name, setting in itertools.product(arguments.splits, arguments.tables, arguments.settings):
        run(results, name, seed, setting)
    for block in (accuracy, intervals) if (records := results.records()) else ():
        print(text := block(pd.DataFrame(records)), end="\n\n")
        if arguments.results == FOLDER:
            write_block(page_beside(__file__), block.__name__, text)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each fit's notices about its table
    warnings.simplefilter("ignore")
    main()
