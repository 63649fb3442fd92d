"""Questions to the kept results."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.results import Record
from benchmarks.selection.studies import usual_bound


@dataclass(frozen=True)
class Difference:
    """Between two methods, over the seeds that both have; a seed fixes the split."""

    values: list[float]

    @property
    def mean(self) -> float:
        return float(np.mean(self.values))

    @property
    def standard_error(self) -> float:
        """Zero for one seed, so that a single run earns no allowance."""
        return float(np.std(self.values, ddof=1) / np.sqrt(len(self.values))) if len(self.values) > 1 else 0.0

    def __str__(self) -> str:
        if not self.values:
            return "not run"
        error = f" ± {self.standard_error:.4f}" if len(self.values) > 1 else ""
        return f"{self.mean:+.4f}{error} ({len(self.values)})"


@dataclass(frozen=True)
class Kept:
    records: list[Record]

    def runs(self, table: str, method: str, columns: int | None = None) -> list[Record]:
        key = table, method, columns or usual_bound(table, method)
        found = [record for record in self.records if (record["table"], record["method"], record["columns"]) == key]
        return sorted(found, key=lambda record: record["seed"])

    def values(self, table: str, method: str, figure: str = "auc") -> list[Any]:
        return [record[figure] for record in self.runs(table, method) if record.get(figure) is not None]

    def difference(self, table: str, method: str, other: str, figure: str = "auc") -> Difference:
        theirs = {record["seed"]: record[figure] for record in self.runs(table, other)}
        return Difference([r[figure] - theirs[r["seed"]] for r in self.runs(table, method) if r["seed"] in theirs])
