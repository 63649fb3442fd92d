"""Accuracy, time and memory as tables grow: `python -m benchmarks.scale`. A finished measurement is kept."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.pages import page_beside, write_block
from benchmarks.results import FOLDER, Record, Results
from benchmarks.scale import accuracy, boosters, ingest, runs
from benchmarks.scale.worlds import WORLDS


def measure_accuracy(results: Results, options: argparse.Namespace) -> None:
    for table in options.tables or [*WORLDS, accuracy.CREDIT]:
        real = table == accuracy.CREDIT
        sizes, seeds = ([0], [0, 1, 2]) if real else (options.rows or [200_000, 2_000_000], [options.seed])
        for rows, seed, method in product(sizes, seeds, options.methods):
            key = {"table": table, "rows": rows, "seed": seed, "method": method}
            results.run(key, partial(accuracy.measure, *key.values()))


def measure_boosters(results: Results, options: argparse.Namespace) -> None:
    for way in boosters.WAYS:
        if way != boosters.RAY_TRAIN or options.ray_train:
            results.run({"way": way, "seed": options.seed}, partial(boosters.measure, way, options.seed))


def measure_runs(results: Results, options: argparse.Namespace) -> None:
    for table, rows, workers in product(options.tables or ["levels"], options.rows or [2_000_000], options.workers):
        key = {"table": table, "rows": rows, "seed": options.seed, "workers": workers}
        results.run(key, partial(runs.measure, *key.values(), options.scratch))


def measure_ingest(results: Results, options: argparse.Namespace) -> None:
    for rows in options.rows or [500_000, 5_000_000]:
        with tempfile.TemporaryDirectory(prefix="diwift-scale-", dir=options.scratch) as folder:
            for workers in options.workers:
                table = Path(folder, "table.parquet")
                results.run({"rows": rows, "workers": workers}, partial(ingest.measure, table, rows, workers))


STUDIES = {"accuracy": measure_accuracy, "boosters": measure_boosters, "runs": measure_runs, "ingest": measure_ingest}
BLOCKS: dict[str, tuple[str, Callable[[list[Record]], str]]] = {
    "accuracy": ("accuracy", accuracy.page_block),
    "boosters": ("boosters", boosters.page_block),
    "runs": ("runs", runs.page_block),
    "estimates": ("runs", runs.estimates_block),
    "ingest": ("ingest", ingest.page_block),
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*STUDIES, "page"], help="page only redraws the tables")
    parser.add_argument("--tables", nargs="+", choices=[*WORLDS, accuracy.CREDIT])
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--methods", nargs="+", choices=accuracy.METHODS, default=list(accuracy.METHODS))
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seed", type=int, default=1, help="of the generated rules; the method was designed on 0")
    parser.add_argument("--ray-train", action="store_true", help="also Ray Train's LightGBM, which opens a port to all")
    parser.add_argument("--scratch", type=Path, help="where the tables go; ten million rows need 8 GB")
    parser.add_argument("--results", type=Path, default=FOLDER)
    parser.add_argument("--page", type=Path, default=page_beside(__file__))
    options = parser.parse_args(arguments)
    if options.study in STUDIES:
        STUDIES[options.study](Results(f"scale_{options.study}", options.results), options)
    for name, (study, block) in BLOCKS.items():
        if records := Results(f"scale_{study}", options.results).records():
            write_block(options.page, name, block(records))


if __name__ == "__main__":
    main()
