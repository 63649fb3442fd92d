"""Requests a second of `diwift api` over real HTTP, with a promotion in the middle of the load."""

import asyncio
import itertools
import json
import logging
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from benchmarks.pages import markdown_table, write_block
from benchmarks.suite import prices, tables
from diwift_dist import DIWIFTClassifier
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.verdict import Verdict
from diwift_dist.storage import Location

_SECONDS, _CALLERS = 6.0, 16


def promote(registry: ModelRegistry, model: Path) -> None:
    name = registry.begin(model.name.rjust(16, "0"))
    shutil.copytree(model, (registry.run(name) / "model").path)
    registry.conclude(Verdict(outcome="promoted", run=name, compared_with=registry.state().run, reasons=[]))


async def load(url: str, rows: list[dict], reasons: bool, counts: Counter) -> None:
    """Each caller takes one row after another from nothing known to its decision."""
    queue, end = itertools.cycle(rows), time.monotonic() + _SECONDS

    async def caller(session: aiohttp.ClientSession) -> None:
        while time.monotonic() < end:
            row, question, answer = next(queue), {"known": {}, "reasons": reasons}, {"done": False}
            while answer.get("done") is False:
                async with session.post(f"{url}/decide", json=question) as response:
                    answer = await response.json()
                counts.update(requests=1, decisions=answer.get("done", 0), failed=response.status != 200)
                counts["switched"] += question.setdefault("model", answer.get("model")) != answer.get("model")
                question["known"] |= {column: row[column] for column in answer.get("fetch", ())}
            counts[f"model {answer.get('model')}"] += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(caller(session) for _ in range(_CALLERS)))


def measure(registry: ModelRegistry, successor: Path, rows: list[dict], reasons: bool) -> list[object]:
    command = [sys.executable, "-m", "diwift_dist", "api", str(registry.home), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        url, process, counts = service.stdout.readline().split()[-1], psutil.Process(service.pid), Counter()

        async def run() -> None:
            asyncio.get_running_loop().call_later(_SECONDS / 3, promote, registry, successor)
            await load(url, rows, reasons, counts)

        before = sum(process.cpu_times()[:2])
        try:
            asyncio.run(run())
            cpu = sum(process.cpu_times()[:2]) - before
        finally:
            service.terminate()
    rates = [counts["requests"] / _SECONDS, counts["requests"] / cpu, counts["decisions"] / cpu]
    models = sum(name.startswith("model ") for name in counts)
    return [
        "Yes" if reasons else "No",
        *(f"{rate:,.0f}" for rate in rates),
        models,
        counts["failed"] + counts["switched"],
    ]


def main() -> None:
    split = tables.load("hmeq")
    priced, rows = prices.load("hmeq", split.train.X.columns, 0), json.loads(split.test.X.to_json(orient="records"))
    with tempfile.TemporaryDirectory() as scratch:
        models = [Path(scratch, str(seed)) for seed in range(3)]
        for seed, folder in enumerate(models):
            estimator = DIWIFTClassifier(
                costs=priced.table,
                max_cost=prices.COST_SHARE * priced.full,
                random_state=seed,
                settings={"selection.fallbacks": 0},
            )
            estimator.fit(*split.train, *split.valid).save(folder)
        promote(registry := ModelRegistry(Location.of(Path(scratch, "home"))), models[0])
        lines = [
            measure(registry, model, rows, reasons) for model, reasons in zip(models[1:], (True, False), strict=True)
        ]
    header = ["Reasons", "Requests a second", "Per CPU second", "Decisions per CPU second", "Models seen", "Failed"]
    print(table := markdown_table(header, lines))
    write_block(Path(__file__).with_name("README.md"), "service", table)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main()
