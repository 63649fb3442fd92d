"""Measure what is not yet kept, then redraw the page from all that is."""

import argparse
import itertools
import json
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.datasets import load
from benchmarks.pages import page_beside
from benchmarks.results import FOLDER, Record, Results
from benchmarks.stability import page, retrains, rfe
from benchmarks.suite.tables import CLASSIFICATION
from diwift_dist.config.method import DEFAULT_TRIALS

PARTS = ("previous", "change", "halves", "front", "sweep", "rfe")


def sweep(table: str, seed: int) -> Record:
    """The whole command, engines included. Its wall time means something only on an idle machine."""
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "table.parquet"), Path(folder, "run")
        load(table, seed).frame.to_parquet(file)
        command = [sys.executable, "-m", "diwift_dist", "run", file, "--target", "label", "--split-column", "split"]
        start = time.perf_counter()
        subprocess.run([*command, "--tune", str(DEFAULT_TRIALS), "--seed", str(seed), "--out", out], check=True)
        seconds, metrics = time.perf_counter() - start, json.loads((out / "metrics.json").read_text())
    return {"wall_seconds": seconds, "test": metrics["test"], "tuning": metrics["tuning"]}


def jobs(part: str, arguments: argparse.Namespace) -> Iterator[tuple[Record, Callable[..., Record]]]:
    """Each run's key, which is also its arguments, and its function."""
    seeds, changes = range(arguments.seeds), {"effort": arguments.effort}
    if part == "sweep":
        yield {"table": "bank", "seed": 0}, sweep
    elif part == "rfe":
        yield from rfe.jobs(arguments.seeds)
    elif part == "change":
        for seed, (before, after) in itertools.product(seeds, retrains.CHANGES):
            yield {"before": before, "after": after, "seed": seed}, partial(retrains.after_a_change, changes)
    else:
        function, tables = {
            "previous": (partial(retrains.with_previous, changes), retrains.TABLES),
            "halves": (partial(retrains.on_halves, changes, retrains.HALVES_ALPHAS), retrains.HALVES_TABLES),
            "front": (partial(retrains.on_halves, changes, retrains.FRONT_ALPHAS), retrains.FRONT_TABLES),
        }[part]
        for seed, table, setting in itertools.product(seeds, arguments.tables or tables, arguments.settings):
            yield {"table": table, "setting": setting, "seed": seed}, function


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stability", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; or page, to run nothing")
    parser.add_argument("--tables", nargs="+", choices=CLASSIFICATION, metavar="NAME")
    parser.add_argument("--settings", nargs="+", default=["budget", "default"], choices=retrains.SETTINGS)
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="the first N splits; default: 1")
    parser.add_argument("--again", action="store_true", help="replace the kept results of these runs")
    parser.add_argument("--effort", type=float, default=1.0, help="less than 1 for a trial; needs --results")
    parser.add_argument("--results", type=Path, metavar="DIR", help="keep them here, and print instead of redrawing")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.parts) - {*PARTS, "page"}:
        parser.error(f"there is no part {unknown.pop()}")
    if arguments.effort != 1 and not arguments.results:
        parser.error("--effort needs --results, so that the page keeps to the default settings")
    results = Results("stability", arguments.results or FOLDER)
    for part in (name for name in PARTS if name in (arguments.parts or PARTS)):
        for key, function in jobs(part, arguments):
            place = {"part": part, **key}
            if arguments.again:
                results.discard(lambda record, place=place: place.items() <= record.items())
            if record := results.run(place, partial(function, **key)):
                print(*place.values(), f"{record['cpu_seconds']} CPU s", flush=True)
    if arguments.results:
        print(*filter(None, page.blocks(results).values()), sep="\n\n")
    else:
        page.redraw(results, page_beside(__file__))


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each fit's notices about its table
    main()
