"""What embedded Ray and Prefect add to `diwift run` on Adult, in seconds and memory. Run it on an idle machine.

python -m benchmarks.run_overhead [REPEATS]    results go to benchmarks/results/run_overhead.jsonl
"""

import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import datasets
from benchmarks.drivers import Driver
from benchmarks.pages import markdown_table, page_beside, write_block
from benchmarks.results import Results
from benchmarks.servers import private_variables

FLAGS = ["--target", "label", "--split-column", "split", "--max-columns", "8", "--out", "run"]
SETUPS = [(engine, workers) for workers in (1, 2) for engine in ("local", "ray")]


def measure(engine: str, workers: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, load = Path(scratch), os.getloadavg()[0]
        datasets.load("adult", 0, given_split=True).frame.to_parquet(folder / "adult.parquet")
        arguments = ["run", "adult.parquet", *FLAGS, "--engine", engine, "--workers", workers]
        driver = Driver(arguments, private_variables(folder / "prefect"), folder)
        assert driver.finish() == 0, "".join(driver.lines)
    return {"seconds": driver.seconds, "peak_gb": driver.peak_bytes / 1e9, "load_before": load}


def main(repeats: int) -> None:
    results = Results("run_overhead")
    for repeat in range(repeats):
        for engine, workers in SETUPS:
            results.run({"engine": engine, "workers": workers, "repeat": repeat}, partial(measure, engine, workers))
    rows = []
    for engine, workers in SETUPS:
        records = results.records(engine=engine, workers=workers)
        seconds, peak = statistics.median(each["seconds"] for each in records), max(each["peak_gb"] for each in records)
        rows.append([f"`--engine {engine} --workers {workers}`", f"{seconds:.0f}", f"{peak:.1f}", len(records)])
    table = markdown_table(
        [f"Adult, on {os.cpu_count()} cores", "Seconds (median)", "Peak GB, all processes", "Runs"], rows
    )
    write_block(page_beside(__file__), "overhead", table)
    print(table)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
