"""Time and memory as tables grow: `python -m benchmarks.scale`.

"ingest" times that stage alone. Every other case is a whole run. A finished measurement is kept.
"""

import argparse
import tempfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from benchmarks.pages import page_beside, write_block
from benchmarks.results import FOLDER, Record, Results
from benchmarks.scale import ingest, runs
from benchmarks.scale.tables import Case, write_table

INGEST_ROWS = [500_000, 5_000_000]


def measure_ingest(options: argparse.Namespace) -> None:
    results, sizes = Results("scale_ingest", options.results), options.rows or INGEST_ROWS
    if options.again:
        results.discard(lambda record: record["rows"] in sizes)
    for rows in sizes:
        with tempfile.TemporaryDirectory(prefix="diwift-scale-", dir=options.scratch) as folder:
            for workers in options.workers or [1, 2]:
                results.run({"rows": rows, "workers": workers}, partial(_ingest, rows, workers, Path(folder)))
                write_block(options.page, "ingest", ingest.page_block(results.records()))
    print(ingest.page_block(results.records()))


def _ingest(rows: int, workers: int, folder: Path) -> Record:
    if not (table := folder / "table.parquet").exists():
        write_table(Case(rows), table)
    return ingest.measure(table, workers)


def measure_runs(names: list[str], options: argparse.Namespace) -> None:
    results, shown, workers = Results("scale", options.results), [], max(options.workers or [2])
    setup = {"engine": options.engine, "workers": workers}
    full = [asdict(case) for case in runs.CASES.values()]
    for name in names:
        case = replace(runs.CASES[name], rows=options.rows[0]) if options.rows else runs.CASES[name]
        key = {"case": asdict(case), **setup, "settings": options.set}
        if options.again:
            results.discard(results.records(**key).__contains__)
        shown.append(
            results.run(key, partial(runs.measure, case, options.engine, workers, options.set, options.scratch))
        )
        if kept := [record for record in results.records(**setup, settings=[]) if record["case"] in full]:
            write_block(options.page, "scale", runs.page_block(kept))
    print(runs.page_block([record for record in shown if record]))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["ingest"], help=f"any of ingest, {', '.join(runs.CASES)}")
    parser.add_argument("--rows", type=int, nargs="+", help="the sizes to ingest; or a trial size for whole runs")
    parser.add_argument("--workers", type=int, nargs="+", help="default: 1 2; a whole run takes the most")
    parser.add_argument("--engine", choices=["ray", "local"], default="ray", help="of whole runs")
    parser.add_argument("--set", action="append", default=[], help="a setting for whole runs; the page leaves them out")
    parser.add_argument("--again", action="store_true", help="measure even what is kept")
    parser.add_argument("--scratch", type=Path, help="where the tables go; ten million rows need 7 GB")
    parser.add_argument("--results", type=Path, default=FOLDER)
    parser.add_argument("--page", type=Path, default=page_beside(__file__))
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - {"ingest", *runs.CASES}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if "ingest" in options.cases:
        measure_ingest(options)
    if names := [name for name in options.cases if name != "ingest"]:
        measure_runs(names, options)


if __name__ == "__main__":
    main()
