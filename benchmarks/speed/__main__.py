"""Time fitting beside TabNet and scoring beside LightGBM, on one thread, and redraw the page."""

import argparse
import logging
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.pages import markdown_table, page_beside, write_block
from benchmarks.results import FOLDER, Record, Results
from benchmarks.speed import timings
from benchmarks.suite import tables
from diwift_dist.network.runtime import one_thread

_TITLES = {
    "frame": "Rows from a DataFrame, with their masks",
    "array": "Rows from a coded array, with their masks",
    "one": "`predict_one`, on one row",
    "explain": "`explain`, beside TreeSHAP",
}


def _fits(results: Results) -> str:
    rows = [
        [
            own["table"],
            *(f"{record['seconds']:.1f}" for record in (own, peer)),
            f"{peer['seconds'] / own['seconds']:.1f}",
            *(f"{record['points']:.1f}" for record in (own, peer)),
        ]
        for own in results.records(method="diwift")
        for peer in results.records(method="tabnet", table=own["table"])
    ]
    return markdown_table(["Table", "Our seconds", "TabNet's", "Ratio", "Our D² points", "TabNet's"], rows)


def _scoring(records: list[Record]) -> str:
    rows = [
        [record["table"], title, f"{1e6 * own:,.1f}", f"{1e6 * peer:,.1f}", f"{peer / own:.1f}"]
        for record in records
        for work, title in _TITLES.items()
        for own, peer in [record["scoring"][work]]
    ]
    trees = "; ".join(f"{record['trees']} on {record['table']}" for record in records)
    table = markdown_table(["Table", "Work", "Our µs a row", "LightGBM's", "Ratio"], rows)
    return f"{table}\n\nLightGBM's trees: {trees}. Measured on {records[0]['hardware']}."


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--tables", nargs="+", default=["adult", "bank"], choices=tables.CLASSIFICATION, metavar="NAME")
    parser.add_argument("--again", action="store_true", help="time ours anew; TabNet's fits stay")
    parser.add_argument("--results", type=Path, default=FOLDER, metavar="DIR", help="default: benchmarks/results")
    parser.add_argument("--page", type=Path, default=page_beside(__file__), metavar="FILE", help="the page to redraw")
    arguments = parser.parse_args(argv)
    results = Results("speed", arguments.results)
    if arguments.again:
        results.discard(lambda record: record["method"] == "diwift")
    with threadpool_limits(1), one_thread():
        for table in arguments.tables:
            split = tables.load(table)
            for method, measure in (("diwift", timings.diwift), ("tabnet", timings.tabnet)):
                print(results.run({"table": table, "method": method}, partial(measure, split)), flush=True)
    write_block(arguments.page, "fit", _fits(results))
    write_block(arguments.page, "scoring", _scoring(results.records(method="diwift")))


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each fit's notices about its table
    main()
