"""Fit what is missing of the profit benchmark, and print its tables. Several processes may share the work."""

import argparse
import itertools
import logging
import warnings
from pathlib import Path

from benchmarks.pages import page_beside, write_block
from benchmarks.profit import markets, measure, page
from benchmarks.results import FOLDER, Results
from benchmarks.suite.tables import SPLITS

TABLES = (*markets.REAL, *markets.DEALT)
README = Path(__file__).parents[2] / "README.md"
TIMED_TABLE, TIMED_FEE, TIMED_VENDORS = "spambase", 0.03, (3, 20)


def run(results: Results, table: str, split: int) -> None:
    record = results.run({"table": table, "split": split}, lambda: measure.compare(markets.market(table, split), split))
    print(table, split, record and record["cpu_seconds"], flush=True)


def time_fit(results: Results, vendors: int) -> None:
    key = {"table": TIMED_TABLE, "vendors": vendors}
    results.run(key, lambda: measure.fit_time(markets.dealt(TIMED_TABLE, 0, vendors), 0, TIMED_FEE))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profit", description=__doc__)
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=TABLES, metavar="NAME")
    parser.add_argument("--splits", nargs="+", type=int, default=SPLITS, metavar="N")
    parser.add_argument("--vendors", nargs="*", type=int, default=TIMED_VENDORS, metavar="N", help="of timed fits")
    parser.add_argument("--results", type=Path, default=FOLDER, metavar="DIR", help="elsewhere, the page is left alone")
    arguments = parser.parse_args(argv)
    results, timings = Results("profit", arguments.results), Results("profit_time", arguments.results)
    for table, split in itertools.product(arguments.tables, arguments.splits):
        run(results, table, split)
    for vendors in arguments.vendors:
        time_fit(timings, vendors)
    runs = page.runs_of(records := results.records())
    blocks = {
        "summary": page.summary(runs),
        "precise": page.summary(page.precise(runs)),
        "checks": page.checks(records, runs, timings.records()),
        "dealt": page.by_table(runs, real=False),
        "real": page.by_table(runs, real=True),
    }
    for name, text in blocks.items():
        print(text, end="\n\n")
        if arguments.results == FOLDER:
            write_block(page_beside(__file__), name, text)
    if arguments.results == FOLDER:
        write_block(README, "profit", page.headline(runs))


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each fit's notices about its table
    warnings.simplefilter("ignore")
    main()
