"""A real `diwift run` and `diwift predict` on each table, stage by stage."""

import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks.pages import markdown_table
from benchmarks.results import Record
from benchmarks.scale.memory import SAMPLE_SECONDS, machine, megabytes
from benchmarks.scale.tables import Case, draw, write_table
from diwift_dist.seeds import derive_seed
from diwift_dist.storage import Location
from diwift_dist.synthetic import recovery

FRESH_ROWS = 20_000
_STAGE_LINE = re.compile(r"^(\w+): (started|done in)")
_OUTSIDE = "start and end"


CASES = {
    "285k": Case(285_000),
    "2.85M": Case(2_850_000),
    "10M": Case(10_000_000),
    "2.85M-csv": Case(2_850_000, format="csv"),
    "wide": Case(100_000, columns=1000),
    "levels": Case(1_000_000, levels=100_000),
}


def watch(arguments: list[str], stage: str) -> dict[str, dict[str, float]]:
    """Run `diwift`, and give each stage's seconds, the driver's CPU seconds, and peak resident memory in MB."""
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
    driver, last, cpu = psutil.Process(process.pid), time.perf_counter(), 0.0
    try:
        while process.poll() is None:
            time.sleep(SAMPLE_SECONDS)
            figures = stages.setdefault(current, dict.fromkeys(("seconds", "driver_cpu", "driver", "largest"), 0.0))
            own, largest = megabytes(driver)
            with suppress(psutil.Error):
                total = sum(driver.cpu_times()[:2])
                figures["driver_cpu"], cpu = figures["driver_cpu"] + total - cpu, total
            now = time.perf_counter()
            figures["seconds"], last = figures["seconds"] + now - last, now
            figures["driver"], figures["largest"] = max(figures["driver"], own), max(figures["largest"], largest)
    finally:
        process.terminate()
        process.wait()
    reader.join(5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return stages


def accuracy(case: Case, run: Path) -> dict[str, Any]:
    """On fresh rows, the same for every case of one width, so that differences are the models' own."""
    from diwift_dist.model.format import load_model
    from diwift_dist.tasks.metrics import classification_metrics

    model, known = load_model(Location.of(run)), draw(case, FRESH_ROWS, derive_seed(0, "scale", "fresh"))
    probabilities, masks = model.predict_with_mask(model.encoder.encode(known.table).cells)
    labels = known.table["label"].to_numpy()
    auc, ceiling = (classification_metrics(labels, scores)["auc"] for scores in (probabilities, known.probabilities))
    tpr, fdr = recovery(pd.DataFrame(masks, columns=model.encoder.names), known)
    return {"auc": auc, "ceiling": ceiling, "tpr": tpr, "fdr": fdr}


def measure(case: Case, engine: str, workers: int, assignments: list[str], scratch: Path | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="diwift-scale-", dir=scratch) as name:
        table, run, out = (Path(name, part) for part in (f"table.{case.format}", "run", "predictions.parquet"))
        write_table(case, table)
        options = ["--engine", engine, "--workers", str(workers), *(f"--set={text}" for text in assignments)]
        stages = watch(["run", str(table), "--target", "label", "--out", str(run), "--verbose", *options], _OUTSIDE)
        shutil.rmtree(run / "stages")
        stages |= watch(
            ["predict", str(run), str(table), "--out", str(out), "--no-reasons", "--engine", engine], "predict"
        )
        return {"stages": stages, **accuracy(case, run), "machine": machine(), "commit": _commit()}


def _commit() -> str:
    return subprocess.check_output(
        ["git", "rev-parse", "--short", "HEAD"], cwd=Path(__file__).parent, text=True
    ).strip()


def page_block(records: list[Record]) -> str:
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

    def driver_share(stages: dict[str, dict[str, float]]) -> str:
        return f"{sum(figures['driver_cpu'] for figures in stages.values()) / whole(stages)['seconds']:.0%}"

    rows = [[name, *(cell(record["stages"].get(name)) for record in records)] for name in names]
    rows.append(["**all**", *(cell(whole(record["stages"])) for record in records)])
    if all("driver_cpu" in figures for record in records for figures in record["stages"].values()):
        rows.append(["Share in the driver", *(driver_share(record["stages"]) for record in records)])
    rows.append(["AUC (ceiling)", *(f"{record['auc']:.4f} ({record['ceiling']:.4f})" for record in records)])
    rows.append(["TPR / FDR", *(f"{record['tpr']:.1f} / {record['fdr']:.1f}" for record in records)])
    setups = sorted(
        {
            "{machine}, at commit {commit}, `--engine {engine} --workers {workers}`".format(**record)
            for record in records
        }
    )
    return f"{markdown_table(['Stage', *titles], rows)}\n\nMeasured on {'; '.join(setups)}."
