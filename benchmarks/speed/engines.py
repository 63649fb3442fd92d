"""What a second Ray worker gains, and what the embedded engines cost. These are wall times."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import run_overhead, scale
from benchmarks.results import Results
from benchmarks.speed.bench import Bench, Figures
from diwift_dist.executor import Executor, SerialExecutor, ShardedJob, ShardGroup
from diwift_dist.pipeline.fit import Pretrained, pretrain_network
from diwift_dist.pipeline.influence import cell_influence
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.ingest.from_files import ingest, open_dataset

_QUICK_ROWS = 20_000


@dataclass
class _Stopwatch(SerialExecutor):
    """Trains on `engine`, and notes how long that took with and without the start of its workers."""

    engine: Executor
    figures: Figures = field(default_factory=dict)

    def train(self, job: ShardedJob, shards: int) -> dict[str, Tensor]:
        def timed_job(group: ShardGroup) -> dict[str, Tensor]:
            group.gather([torch.zeros(1) for _ in group.shards])  # waits for the last worker to start
            start = time.perf_counter()
            return job(group) | {"seconds": torch.tensor(time.perf_counter() - start)}

        start = time.perf_counter()
        state = self.engine.train(timed_job, shards)
        self.figures = {"seconds": time.perf_counter() - start, "step_seconds": float(state["seconds"])}
        return state


def workers(bench: Bench) -> None:
    case = scale.Case(_QUICK_ROWS) if bench.quick else scale.CASES["2.85M"]
    networks: list[Pretrained] = []
    with ExitStack() as stack:

        @cache
        def started() -> tuple[Executor, Dataset]:
            from diwift_dist.distributed.engine import ray_engine

            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="diwift-speed-")))
            table, shards = folder / "table.parquet", Location.of(folder / "shards")
            settings = bench.settings.updated({"workers": 2, "data.tables": [str(table)], "data.target": "label"})
            scale.write_table(case, table)
            engine = stack.enter_context(ray_engine(settings, Location.of(folder)))
            ingest(settings.data, settings.seed, shards, engine)
            return engine, open_dataset(shards)

        def pretraining(count: int, _: int) -> Figures:
            """One pass over the training rows, shared between the workers."""
            engine, data = started()
            steps, stopwatch = len(data.train) // (count * bench.settings.network.batch_size), _Stopwatch(engine)
            settings = bench.settings.updated({"workers": count, "pretrain.steps": steps, "effort": 1})
            networks.append(pretrain_network(data, settings, stopwatch))
            return stopwatch.figures | {"steps": steps}

        def influence(count: int, _: int) -> Figures:
            engine, data = started()
            if not networks:
                pretraining(1, 0)
            settings, start = bench.settings.updated({"workers": count}), time.perf_counter()
            rows = sum(len(ids) for ids, _ in cell_influence(networks[0], data, settings, engine))
            return {"seconds": time.perf_counter() - start, "rows": rows}

        for work, measure in (("pretrain workers", pretraining), ("influence workers", influence)):
            bench.race(work, {"two": partial(measure, 2), "one": partial(measure, 1)}, 1)


def overhead(bench: Bench) -> None:
    """The runs are those of `benchmarks.run_overhead`, and neither command repeats the other's."""
    kept = Results("run_overhead", bench.results.path.parent)

    def run(engine: str, repeat: int) -> Figures:
        key: dict[str, Any] = {"engine": engine, "workers": 1, "repeat": repeat}
        record = kept.run(key, partial(run_overhead.measure, engine, 1))
        if record is None:
            raise RuntimeError("Another process is timing the same run")
        return {"seconds": record["seconds"]}

    bench.race("run", {engine: partial(run, engine) for engine in ("ray", "local")}, 1)
