"""The ingest stage alone, on Ray: how its time grows with the rows and falls with the workers."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import psutil

from benchmarks.pages import markdown_table
from benchmarks.results import Record
from benchmarks.scale.memory import SAMPLE_SECONDS, machine, megabytes
from diwift_dist.config import Settings
from diwift_dist.executor import Executor, Item, Result, SerialExecutor
from diwift_dist.runs.stages import FolderStages
from diwift_dist.runs.tracking import ingested
from diwift_dist.seeds import derive_seed
from diwift_dist.storage import Location
from diwift_dist.synthetic import generate
from diwift_dist.tables.io.files import table_writer
from diwift_dist.tables.limits import block_rows

COLUMNS = 30


class Timed(SerialExecutor):
    """Another executor's jobs, with the seconds spent waiting for them."""

    def __init__(self, executor: Executor) -> None:
        self.executor, self.waited = executor, 0.0

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], *, uses_device: bool = False
    ) -> list[Result]:
        start = time.perf_counter()
        results = self.executor.map(function, items)
        self.waited += (time.perf_counter() - start) * (len(items) > 1)  # a lone job runs in the driver
        return results


def write_table(rows: int, path: Path) -> None:
    """syn3, padded with noise columns."""
    step = block_rows(COLUMNS)
    with table_writer(Location.of(path)) as writer:
        for start in range(0, rows, step):
            known = generate("syn3", derive_seed(0, "scale", start), min(step, rows - start), COLUMNS)
            writer.write(known.table.drop(columns="split").round(6))


def measure(table: Path, rows: int, workers: int) -> Record:
    """In a driver of its own, so that the memory is the ingest's alone. The table is written if it is not there."""
    if not table.exists():
        write_table(rows, table)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        driver = pool.submit(_own_id).result()
        running, peaks = pool.submit(_ingest, table, workers), (0.0, 0.0)
        while not wait([running], SAMPLE_SECONDS).done:
            own, largest = megabytes(psutil.Process(driver))
            peaks = max(peaks[0], own), max(peaks[1], largest)
        return {**running.result(), "driver": peaks[0], "largest": peaks[1], "machine": machine()}


def _own_id() -> int:
    return psutil.Process().pid


def _start_worker(_: int) -> None:
    """Importing this module is the point; the pause keeps one worker from taking every such job."""
    time.sleep(1)


def _ingest(table: Path, workers: int) -> Record:
    from diwift_dist.distributed.engine import ray_engine

    settings = Settings().updated({"data.tables": [str(table)], "data.target": "label", "engine.cpus": workers})
    with tempfile.TemporaryDirectory(dir=table.parent) as out, ray_engine(settings, Location.of(out)) as executor:
        executor.map(_start_worker, range(2 * workers))
        timed, start = Timed(executor), time.perf_counter()
        data = ingested(settings, FolderStages(Location.of(out) / "stages"), timed)
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "driver_seconds": seconds - timed.waited, "dataset": data.key}


def page_block(records: list[Record]) -> str:
    runs = {(record["rows"], record["workers"]): record for record in records}

    def ratio(numerator: Record | None, denominator: Record | None) -> str:
        if numerator is None or denominator is None or numerator is denominator:
            return ""
        return f"{numerator['seconds'] / denominator['seconds']:.2f}"

    header = [
        "Rows",
        "Workers",
        "Seconds",
        "Time over a tenth's",
        "Speed over one worker's",
        "In the driver",
        "Peak MB",
    ]
    lines = [
        [
            f"{rows:,}",
            workers,
            f"{run['seconds']:.1f}",
            ratio(run, runs.get((rows // 10, workers))),
            ratio(runs.get((rows, 1)), run),
            f"{run['driver_seconds'] / run['seconds']:.0%}",
            "{driver:,.0f} / {largest:,.0f}".format(**run),
        ]
        for (rows, workers), run in sorted(runs.items())
    ]
    return f"{markdown_table(header, lines)}\n\nMeasured on {'; '.join(sorted({run['machine'] for run in records}))}."
