"""How far a batch differs from the rows that a model was judged on: in its values, and in the columns read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import chi2

from diwift_dist.model import Model
from diwift_dist.tables.rows import Cells

PROFILE = "profile.json"
_BINS = 10
_FALSE_ALARM_RATE = 0.01  # for a whole batch, however many columns it has


@dataclass
class Profile:
    """Counts for each column that the model needs. A column's last bin holds its missing cells."""

    edges: dict[str, list[float]]
    counts: dict[str, NDArray[np.int64]]
    reads: dict[str, int]
    rows: int = 0

    @classmethod
    def of(cls, model: Model, cells: Cells) -> "Profile":
        edges = {}
        for column, values in zip(model.encoder.columns, cells.T, strict=True):
            if column.name in model.needed_columns:
                known = values[~np.isnan(values)]
                if column.kind == "category":  # unseen, each of the commonest levels, and the rest
                    edges[column.name] = (np.arange(min(len(column.levels), 2 * _BINS)) + 0.5).tolist()
                else:
                    cuts = np.quantile(known, np.arange(1, _BINS) / _BINS, method="lower") if len(known) else []
                    edges[column.name] = np.unique(cuts).tolist()
        profile = cls.empty(edges)
        profile.add(model, cells)
        return profile

    @classmethod
    def empty(cls, edges: dict[str, list[float]]) -> "Profile":
        counts = {name: np.zeros(len(cuts) + 2, np.int64) for name, cuts in edges.items()}
        return cls(edges, counts, dict.fromkeys(edges, 0))

    def add(self, model: Model, cells: Cells) -> None:
        self.rows += len(cells)
        for name, values, read in zip(model.encoder.names, cells.T, model.masks(cells).T, strict=True):
            if name in self.edges:
                size = len(self.counts[name])
                bins = np.where(np.isnan(values), size - 1, np.searchsorted(self.edges[name], values))
                self.counts[name] += np.bincount(bins, minlength=size)
                self.reads[name] += int(read.sum())

    def to_json(self) -> dict[str, Any]:
        counts = {name: values.tolist() for name, values in self.counts.items()}
        return {"format_version": 1, "rows": self.rows, "edges": self.edges, "counts": counts, "reads": self.reads}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Profile":
        counts = {name: np.array(values) for name, values in saved["counts"].items()}
        return cls(saved["edges"], counts, saved["reads"], saved["rows"])


def drift(baseline: Profile, batch: Profile, max_psi: float, max_read_change: float) -> list[dict[str, Any]]:
    """A record for each column, the most changed first. A flag needs a change both large and beyond chance."""
    level = _FALSE_ALARM_RATE / (2 * max(len(baseline.edges), 1))
    records = []
    for name in baseline.edges if batch.rows else ():
        counts = baseline.counts[name], batch.counts[name]
        reads = [np.array([side.reads[name], side.rows - side.reads[name]]) for side in (baseline, batch)]
        before, now = baseline.reads[name] / baseline.rows, batch.reads[name] / batch.rows
        psi = population_stability_index(*counts)
        records.append(
            {
                "column": name,
                "psi": psi,
                "missing_before": int(counts[0][-1]) / baseline.rows,
                "missing_now": int(counts[1][-1]) / batch.rows,
                "read_before": before,
                "read_now": now,
                "input_drift": psi > max_psi and _chance(*counts) < level,
                "read_drift": abs(now - before) > max_read_change and _chance(*reads) < level,
            }
        )
    return sorted(records, key=lambda record: (not (record["input_drift"] or record["read_drift"]), -record["psi"]))


def population_stability_index(before: NDArray[np.int64], now: NDArray[np.int64]) -> float:
    """sum (q - p) log(q / p) over the bins in use. Half a row is added to each, so that an empty one stays finite."""
    p, q = ((counts + 0.5) / (counts + 0.5).sum() for counts in _used_bins(before, now))
    return float(((q - p) * np.log(q / p)).sum())


def _chance(before: NDArray[np.int64], now: NDArray[np.int64]) -> float:
    """Pearson's p-value that both sets of counts come from one distribution."""
    counts = _used_bins(before, now)
    expected = np.outer(counts.sum(1), counts.sum(0) / counts.sum())
    return float(chi2.sf(((counts - expected) ** 2 / expected).sum(), max(counts.shape[1] - 1, 1)))


def _used_bins(before: NDArray[np.int64], now: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.stack([before, now])[:, before + now > 0]
