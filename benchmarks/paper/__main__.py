"""Fit whatever is not yet kept, then redraw the page from everything that is."""

import argparse
import logging
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.pages import page_beside
from benchmarks.paper.kept import Kept
from benchmarks.paper.page import redraw
from benchmarks.paper.runner import BENCHMARKED, complete
from benchmarks.paper.studies import STUDIES, Run, plan
from benchmarks.results import FOLDER, Results
from diwift_dist.config import Settings
from diwift_dist.errors import DiwiftError


def _arguments(argv: list[str] | None) -> argparse.Namespace:
    tables = sorted({run.table for runs in STUDIES.values() for run in runs})
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    for flag, names in (("--studies", STUDIES), ("--tables", tables), ("--methods", BENCHMARKED)):
        listed = ", ".join(names)
        parser.add_argument(flag, nargs="+", default=[], choices=list(names), metavar="NAME", help=f"only: {listed}")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="only the first N of 3; 0 just redraws")
    parser.add_argument("--discard", action="store_true", help="forget these runs of --methods, and stop")
    parser.add_argument("--results", type=Path, default=FOLDER, metavar="DIR", help="default: benchmarks/results")
    parser.add_argument("--page", type=Path, default=page_beside(__file__), metavar="FILE", help="the page to redraw")
    arguments = parser.parse_args(argv)
    if arguments.discard and not arguments.methods:
        parser.error("--discard needs --methods")
    return arguments


def _attempt(run: Run, results: Results) -> bool:
    """One run's failure does not cost the others their turn."""
    name = f"{run.table} {run.method} seed {run.seed}"
    try:
        record = complete(run, results, Settings())
    except DiwiftError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return False
    shown = "AUC {auc:.4f} on {columns_per_row:.1f} columns, {cpu_seconds:.0f} s"
    print(f"{name}: {shown.format(**record) if record else 'left to another process'}", flush=True)
    return True


def main(argv: list[str] | None = None) -> int:
    arguments = _arguments(argv)
    results = Results("paper", arguments.results)
    runs = plan(arguments.studies, arguments.tables, arguments.methods, arguments.seeds)
    if arguments.discard:
        sweeps = [Run(run.table, "sweep", 0) for run in runs if run.method == "paper-tuned"]
        results.discard(lambda record: any(asdict(run).items() <= record.items() for run in runs + sweeps))
        return 0
    failed = [run for run in runs if not results.records(**asdict(run)) and not _attempt(run, results)]
    redraw(Kept(results.records()), arguments.page)
    return 1 if failed else 0


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each fit's notices about its table
    sys.exit(main())
