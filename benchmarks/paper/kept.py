"""Questions to the kept results."""

from dataclasses import dataclass

import numpy as np

from benchmarks.pages import NO_FIGURE
from benchmarks.results import Record


@dataclass(frozen=True)
class Kept:
    records: list[Record]

    def runs(self, table: str, method: str, columns: int | None = None) -> list[Record]:
        key = table, method, columns
        found = [record for record in self.records if (record["table"], record["method"], record["columns"]) == key]
        return sorted(found, key=lambda record: record["seed"])

    def values(self, table: str, method: str, figure: str = "auc") -> list[float]:
        return [record[figure] for record in self.runs(table, method) if record.get(figure) is not None]

    def difference(self, table: str, method: str, other: str) -> str:
        """In AUC, with its standard error, over the seeds that both have; a seed fixes the split."""
        theirs = {record["seed"]: record["auc"] for record in self.runs(table, other)}
        gaps = [
            record["auc"] - theirs[record["seed"]] for record in self.runs(table, method) if record["seed"] in theirs
        ]
        if not gaps:
            return NO_FIGURE
        error = f" ± {np.std(gaps, ddof=1) / np.sqrt(len(gaps)):.4f}" if len(gaps) > 1 else ""
        return f"{np.mean(gaps):+.4f}{error} ({len(gaps)})"
