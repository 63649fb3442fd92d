"""Fit whatever is not yet kept, then redraw docs/benchmarks.md from everything that is."""

import argparse
import sys
from pathlib import Path

from benchmarks.pages import DOCS
from benchmarks.results import FOLDER, Results
from benchmarks.selection.kept import Kept
from benchmarks.selection.page import redraw
from benchmarks.selection.runner import BENCHMARKED, complete
from benchmarks.selection.studies import STUDIES, Run, plan
from diwift_dist.config import Settings
from diwift_dist.errors import DiwiftError


def _arguments(argv: list[str] | None) -> argparse.Namespace:
    tables = sorted({run.table for runs in STUDIES.values() for run in runs})
    parser = argparse.ArgumentParser(prog="python -m benchmarks.selection", description=__doc__)
    for flag, names in (("--study", STUDIES), ("--table", tables), ("--method", ["ours", "peers", *BENCHMARKED])):
        listed = ", ".join(names)
        parser.add_argument(flag, nargs="+", default=[], choices=list(names), metavar="NAME", help=f"only: {listed}")
    parser.add_argument("--seeds", type=int, metavar="N", help="only the first N seeds; 0 just redraws the page")
    parser.add_argument(
        "--discard-ours",
        action="store_true",
        help="forget the routed and No-selection results (of --table, or of all tables), and stop",
    )
    parser.add_argument("--list", action="store_true", help="name the runs that are still missing, and stop")
    parser.add_argument("--results", type=Path, default=FOLDER, metavar="DIR", help="default: benchmarks/results")
    parser.add_argument("--docs", type=Path, default=DOCS, metavar="DIR", help="default: docs")
    return parser.parse_args(argv)


def _describe(run: Run) -> str:
    return f"{run.table} {run.method} seed {run.seed}" + (f" at {run.columns} columns" if run.columns else "")


def _attempt(run: Run, results: Results) -> bool:
    """One run's failure does not cost the others their turn."""
    if not BENCHMARKED[run.method].is_installed:
        print(f"{_describe(run)}: skipped; it needs the baselines extra", file=sys.stderr)
        return True
    try:
        record = complete(run, results, Settings())
    except DiwiftError as error:
        print(f"{_describe(run)}: {error}", file=sys.stderr)
        return False
    shown = ("auc", "columns_per_row", "tpr", "fdr", "cpu_seconds")
    outcome = record and ", ".join(f"{name} {record[name]:.4g}" for name in shown if name in record)
    print(f"{_describe(run)}: {outcome or 'left to another process'}", flush=True)
    return True


def main(argv: list[str] | None = None) -> int:
    arguments = _arguments(argv)
    results = Results("selection", arguments.results)
    if arguments.discard_ours:
        results.discard(lambda kept: Run.of(kept).is_ours and kept["table"] in (arguments.table or [kept["table"]]))
        return 0

    def missing() -> list[Run]:
        done = set(map(Run.of, results.records()))
        wanted = plan(arguments.study, arguments.table, arguments.method, arguments.seeds)
        return [run for run in wanted if run not in done]

    if arguments.list:
        print(*map(_describe, missing()), sep="\n")
        return 0
    failed = [run for run in missing() if not _attempt(run, results)]
    redraw(Kept(results.records()), arguments.docs)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
