"""What the parts of the speed benchmark share: tables, fitted models, the clock and the kept repeats."""

import platform
import re
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from joblib import cpu_count

from benchmarks import datasets
from benchmarks.results import Results
from diwift_dist.config import Settings
from diwift_dist.pipeline.fit import Pretrained, pretrain_network
from diwift_dist.tables.dataset import Dataset

Result = TypeVar("Result")
Figures = dict[str, Any]
Split = tuple[pd.DataFrame, pd.Series]

_QUICK_ROWS = 2500
_QUICK_EFFORT = 0.03


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """In CPU seconds, which on one thread are the wall time of a quiet machine."""
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def hardware() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return f"{cpu_count()} cores of {found[1] if found else platform.processor()} ({platform.machine()})"


def splits(table: datasets.Table) -> dict[str, Split]:
    groups = table.frame.groupby("split")
    return {str(name): (rows.drop(columns=["label", "split"]), rows["label"]) for name, rows in groups}


@dataclass
class Bench:
    results: Results
    quick: bool = False
    repeats: int | None = None  # in place of each part's own number
    pydvl_python: Path | None = None
    models: dict[tuple[str, str], Any] = field(default_factory=dict)  # by table and contender

    @property
    def effort(self) -> float:
        return _QUICK_EFFORT if self.quick else 1.0

    @property
    def settings(self) -> Settings:
        return Settings(effort=self.effort)

    def table(self, name: str) -> datasets.Table:
        table = datasets.load(name, given_split=True)
        if not self.quick:
            return table
        by_class = table.frame.sample(frac=1, random_state=0).groupby("label")
        return datasets.Table(by_class.head(_QUICK_ROWS // 2).reset_index(drop=True))

    @cached_property
    def adult(self) -> tuple[Dataset, Pretrained]:
        data = self.table("adult").dataset()
        return data, pretrain_network(data, self.settings)

    def race(self, work: str, contenders: Mapping[str, Callable[[int], Figures]], repeats: int) -> None:
        """Each contender in turn, and again. It is given the repeat's number, and returns at least "seconds"."""
        for repeat in range(self.repeats or (1 if self.quick else repeats)):
            for name, contender in contenders.items():
                key = {"work": work, "contender": name, "repeat": repeat}
                record = self.results.run(key, lambda c=contender, r=repeat: c(r) | {"hardware": hardware()})
                print(record, file=sys.stderr, flush=True)
