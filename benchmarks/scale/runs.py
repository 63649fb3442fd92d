"""A real `diwift run` on Ray, stage by stage, and the times that follow for other clusters and tables."""

import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.pages import NO_FIGURE, markdown_table
from benchmarks.results import Record
from benchmarks.scale import accuracy
from benchmarks.scale.memory import SAMPLE_SECONDS, machine, megabytes
from benchmarks.scale.worlds import BLOCK_ROWS, generate, generate_block
from diwift_dist import load
from diwift_dist.fit.boost import MOST_PARTS, part_count
from diwift_dist.storage import Location
from diwift_dist.tables.io.files import table_writer

_STAGE_LINE = re.compile(r"^(\w+): (started|done in)")
_OUTSIDE = "start and end"
_FIGURES = ("seconds", "driver_cpu", "workers_cpu", "driver", "largest")
_QUIET = 1.1  # the most CPU time that the whole machine may spend, over the run's own, for a wall time to count
_WHOLE_TABLE_STAGES = ("ingest", "pretrain", "evaluate")

Stages = Mapping[str, Mapping[str, float]]


def write_table(world: str, rows: int, seed: int, path: Path) -> None:
    """The training and validation rows of `accuracy.Splits`, and a twentieth as many test rows."""
    with table_writer(Location.of(path)) as writer:
        for part, size in {"train": rows * 4 // 5, "valid": rows // 5, "test": rows // 20}.items():
            for block, start in enumerate(range(0, size, BLOCK_ROWS)):
                drawn = generate_block(world, seed, part, block, min(BLOCK_ROWS, size - start))
                as_text = dict.fromkeys(drawn.table.select_dtypes("category"), str)
                writer.write(drawn.table.astype(as_text).assign(label=drawn.labels, split=part))


def watch(arguments: list[str]) -> Stages:
    """Run `diwift`, and give each stage's seconds, CPU seconds in the driver and below it, and peak memory in MB."""
    process = subprocess.Popen([sys.executable, "-m", "diwift_dist", *arguments], stderr=subprocess.PIPE, text=True)
    current, stages, spent = _OUTSIDE, dict[str, dict[str, float]](), dict[int, float]()

    def follow(lines: Iterator[str]) -> None:
        nonlocal current
        for line in lines:
            print(line, end="", file=sys.stderr)
            if found := _STAGE_LINE.match(line):
                current = found[1] if found[2] == "started" else _OUTSIDE

    reader = threading.Thread(target=follow, args=[process.stderr], daemon=True)
    reader.start()
    driver, last = psutil.Process(process.pid), time.perf_counter()
    try:
        while process.poll() is None:
            time.sleep(SAMPLE_SECONDS)
            figures = stages.setdefault(current, dict.fromkeys(_FIGURES, 0.0))
            own, largest = megabytes(driver)
            with suppress(psutil.Error):
                for one in (driver, *driver.children(recursive=True)):
                    total = sum(one.cpu_times()[:2])
                    figures["driver_cpu" if one is driver else "workers_cpu"] += total - spent.get(one.pid, 0.0)
                    spent[one.pid] = total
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


def measure(world: str, rows: int, seed: int, workers: int, scratch: Path | None) -> Record:
    with tempfile.TemporaryDirectory(prefix="diwift-scale-", dir=scratch) as name:
        table, run = Path(name, "table.parquet"), Path(name, "run")
        write_table(world, rows, seed, table)
        options = ["--workers", str(workers), f"--set=engine.cpus={workers}", "--seed", str(seed), "--verbose"]
        before = _machine_cpu_seconds()
        stages = watch(["run", str(table), "--target", "label", "--split-column", "split", "--out", str(run), *options])
        own = _total(stages, "driver_cpu") + _total(stages, "workers_cpu")
        quiet = _machine_cpu_seconds() - before < _QUIET * own
        model, test = load(run), generate(world, seed, "test", accuracy.TEST_ROWS)
        found = accuracy.points(model.predict_proba(test.table)[:, 1], test.chances)
        scores = {"points": found, "cells": model.select(test.table).to_numpy().mean()}
        metrics = Location.of(run / "metrics.json").read_json()
        rows_used = {name: metrics[name] for name in ("rows_used", "boosting")}
        return {"stages": stages, **scores, **rows_used, "quiet": quiet, "machine": machine()}


def _machine_cpu_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def _total(stages: Stages, name: str) -> float:
    return (max if name in ("driver", "largest") else sum)(figures[name] for figures in stages.values())


def page_block(records: Sequence[Record]) -> str:
    records = sorted(records, key=lambda record: (record["table"], record["rows"], record["workers"]))
    names = dict.fromkeys(name for record in records for name in record["stages"])

    def cell(figures: Mapping[str, float] | None) -> str:
        return "{driver_cpu:,.0f} + {workers_cpu:,.0f}".format(**figures) if figures else ""

    def driver_share(total: Mapping[str, float], record: Record) -> str:
        return f"{total['driver_cpu'] / (total['driver_cpu'] + total['workers_cpu'] / record['workers']):.0%}"

    totals = [{name: _total(record["stages"], name) for name in _FIGURES} for record in records]
    rows = [[name, *(cell(record["stages"].get(name)) for record in records)] for name in names]
    rows += [
        ["**All**", *map(cell, totals)],
        ["Share in the driver", *map(driver_share, totals, records)],
        [
            "Wall seconds",
            *(
                f"{total['seconds']:,.0f}" if record["quiet"] else NO_FIGURE
                for total, record in zip(totals, records, strict=True)
            ),
        ],
        ["Peak MB: driver, largest process", *("{driver:,.0f}; {largest:,.0f}".format(**total) for total in totals)],
        ["Points", *(f"{record['points']:.2f}" for record in records)],
        ["Cells read", *(f"{record['cells']:.0%}" for record in records)],
    ]
    titles = ["{table}, {rows:,} rows, `--workers {workers}`".format(**record) for record in records]
    return f"{markdown_table(['Stage', *titles], rows)}\n\nMeasured on {records[0]['machine']}."


def estimated_seconds(record: Record, rows: int, workers: int) -> float:
    """The driver's time stays, and that of the workers divides among as many as a stage can use."""
    growth, total, last = rows / record["rows"], 0.0, record["boosting"][-1]
    boosted = min(last["rows"] * growth, MOST_PARTS * last["rows"] / last["parts"])
    for name, figures in record["stages"].items():
        driver, spread, at_once = figures["driver_cpu"], figures["workers_cpu"], min(workers, record["workers"])
        if name in _WHOLE_TABLE_STAGES:
            driver, spread, at_once = driver * (growth if name == "ingest" else 1), spread * growth, workers
        elif name == "boost":
            spread *= boosted / last["rows"]
            at_once = min(workers, part_count(round(boosted), last["rows"] // last["parts"], workers))
        total += driver + spread / at_once
    return total


def estimates_block(records: Sequence[Record]) -> str:
    largest, clusters = max(records, key=lambda record: (record["rows"], record["workers"])), (2, 8, 64)
    lines = [
        [f"{rows:,}", *(f"{estimated_seconds(largest, rows, workers) / 60:,.0f}" for workers in clusters)]
        for rows in (largest["rows"], 1_000_000_000)
    ]
    return markdown_table(["Rows", *(f"Estimated minutes on {workers} workers" for workers in clusters)], lines)
