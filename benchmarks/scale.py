"""Time, memory and accuracy as tables grow: `python -m benchmarks.scale`.

Each case is a real `diwift run` and `diwift predict` on a generated table. A finished case is kept, and an
interrupted one starts again from its table.
"""

import argparse
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from joblib import cpu_count

from benchmarks.pages import DOCS, markdown_table, write_block
from benchmarks.results import FOLDER, Record, Results
from diwift_dist.seeds import derive_seed
from diwift_dist.storage import Location
from diwift_dist.synthetic import Synthetic, generate, recovery
from diwift_dist.tables.io.writer import table_writer
from diwift_dist.tables.limits import block_rows

FRESH_ROWS = 20_000
_SAMPLE_SECONDS = 0.25
_STAGE_LINE = re.compile(r"^(\w+): (started|done in)")
_OUTSIDE = "start and end"


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int = 30
    levels: int = 0  # of one more column, which is noise
    format: str = "parquet"

    @property
    def title(self) -> str:
        levels = f", {self.levels:,} levels" if self.levels else ""
        return f"{self.rows:,} x {self.columns:,}{levels}, {'CSV' if self.format == 'csv' else 'Parquet'}"


CASES = {
    "285k": Case(285_000),
    "2.85M": Case(2_850_000),
    "10M": Case(10_000_000),
    "2.85M-csv": Case(2_850_000, format="csv"),
    "wide": Case(100_000, columns=1000),
    "levels": Case(1_000_000, levels=100_000),
}


def draw(case: Case, rows: int, seed: int, first_row: int = 0) -> Synthetic:
    known = generate("syn3", seed, rows, case.columns)
    table = known.table.drop(columns="split")
    if case.levels:  # every other row takes the next level in turn, so that all occur; the rest favour a few
        positions = first_row + np.arange(rows)
        codes = np.where(positions % 2, positions // 2, np.random.default_rng(seed).zipf(1.3, rows)) % case.levels
        table["shop"] = "s" + pd.Series(codes).astype(str)
    return replace(known, table=table)


def write_table(case: Case, path: Path) -> None:
    step = block_rows(case.columns)
    with table_writer(Location.of(path)) as writer:
        for start in range(0, case.rows, step):
            writer.write(draw(case, min(step, case.rows - start), derive_seed(0, "scale", start), start).table.round(6))


def watch(arguments: list[str], stage: str) -> dict[str, dict[str, float]]:
    """Run `diwift`, and give each stage's seconds and peak resident memory in MB. Stages are read from its messages."""
    process = subprocess.Popen([sys.executable, "-m", "diwift_dist", *arguments], stderr=subprocess.PIPE, text=True)
    current, stages = stage, dict[str, dict[str, float]]()

    def follow(lines: Iterator[str]) -> None:
        nonlocal current
        for line in lines:
            print(line, end="", file=sys.stderr)
            if found := _STAGE_LINE.match(line):
                current = found[1] if found[2] == "started" else stage

    reader = threading.Thread(target=follow, args=[process.stderr], daemon=True)
    reader.start()
    driver, last = psutil.Process(process.pid), time.perf_counter()
    try:
        while process.poll() is None:
            time.sleep(_SAMPLE_SECONDS)
            figures = stages.setdefault(current, dict.fromkeys(("seconds", "driver", "largest"), 0.0))
            sizes = [_megabytes(driver)]
            with suppress(psutil.Error):
                sizes += map(_megabytes, driver.children(recursive=True))
            now = time.perf_counter()
            figures["seconds"], last = figures["seconds"] + now - last, now
            figures["driver"], figures["largest"] = max(figures["driver"], sizes[0]), max(figures["largest"], *sizes)
    finally:
        process.terminate()
        process.wait()
    reader.join(5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return stages


def _megabytes(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return process.memory_info().rss / 1e6
    return 0.0


def accuracy(case: Case, run: Path) -> dict[str, Any]:
    """On fresh rows, the same for every case of one width, so that differences are the models' own."""
    from diwift_dist.evaluation.metrics import classification_metrics
    from diwift_dist.runs.model_format import load_model

    model, known = load_model(Location.of(run)), draw(case, FRESH_ROWS, derive_seed(0, "scale", "fresh"))
    probabilities, masks = model.score(model.encoder.encode(known.table).cells)
    labels = known.table["label"].to_numpy()
    auc, ceiling = (classification_metrics(labels, scores)["auc"] for scores in (probabilities, known.probabilities))
    tpr, fdr = recovery(pd.DataFrame(masks, columns=model.encoder.names), known)
    return {"auc": auc, "ceiling": ceiling, "tpr": tpr, "fdr": fdr}


def measure(case: Case, engine: str, workers: int, assignments: list[str], scratch: Path | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="diwift-scale-", dir=scratch) as name:
        table, run, out = (Path(name, part) for part in (f"table.{case.format}", "run", "predictions.parquet"))
        write_table(case, table)
        options = ["--engine", engine, "--workers", str(workers), *(f"--set={text}" for text in assignments)]
        stages = watch(["run", str(table), "--target", "label", "--out", str(run), *options], _OUTSIDE)
        shutil.rmtree(run / "stages")
        stages |= watch(
            ["predict", str(run), str(table), "--out", str(out), "--no-reasons", "--engine", engine], "predict"
        )
        machine = f"{cpu_count()} cores"
        return {"stages": stages, **accuracy(case, run), "machine": f"{machine}, {platform.machine()}"}


def tables(records: list[Record]) -> str:
    if not records:
        return "Not run yet."
    records = sorted(records, key=lambda record: [record["case"][name] for name in ("columns", "levels", "rows")])
    titles = [Case(**record["case"]).title for record in records]
    names = list(dict.fromkeys(name for record in records for name in record["stages"]))

    def cell(figures: dict[str, float] | None) -> str:
        return "{seconds:,.0f} s, {driver:,.0f} / {largest:,.0f} MB".format(**figures) if figures else ""

    def whole(stages: dict[str, dict[str, float]]) -> dict[str, float]:
        peaks = {name: max(figures[name] for figures in stages.values()) for name in ("driver", "largest")}
        return {"seconds": sum(figures["seconds"] for figures in stages.values()), **peaks}

    rows = [[name, *(cell(record["stages"].get(name)) for record in records)] for name in names]
    rows.append(["**all**", *(cell(whole(record["stages"])) for record in records)])
    rows.append(["AUC (ceiling)", *(f"{record['auc']:.4f} ({record['ceiling']:.4f})" for record in records)])
    rows.append(["TPR / FDR", *(f"{record['tpr']:.1f} / {record['fdr']:.1f}" for record in records)])
    setups = sorted(
        {f"{record['machine']}, `--engine {record['engine']} --workers {record['workers']}`" for record in records}
    )
    return f"{markdown_table(['Stage', *titles], rows)}\n\nMeasured on {'; '.join(setups)}."


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"any of {', '.join(CASES)}")
    parser.add_argument("--engine", choices=["ray", "local"], default="ray")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rows", type=int, help="a trial with this many rows in each case; the page leaves it out")
    parser.add_argument("--set", action="append", default=[], help="a setting for the runs; the page leaves them out")
    parser.add_argument("--scratch", type=Path, help="where the tables go; ten million rows need 10 GB")
    parser.add_argument("--results", type=Path, default=FOLDER)
    parser.add_argument("--page", type=Path, default=DOCS / "scale.md")
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    results, shown = Results("scale", options.results), []
    setup = {"engine": options.engine, "workers": options.workers}
    for name in options.cases:
        case = replace(CASES[name], rows=options.rows or CASES[name].rows)
        key = {"case": asdict(case), **setup, "settings": options.set}
        shown.append(
            results.run(key, partial(measure, case, options.engine, options.workers, options.set, options.scratch))
        )
        full = [asdict(case) for case in CASES.values()]
        if kept := [record for record in results.records(**setup, settings=[]) if record["case"] in full]:
            write_block(options.page, "scale", tables(kept))
    print(tables([record for record in shown if record]))


if __name__ == "__main__":
    main()
