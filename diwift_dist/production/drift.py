"""How far a batch differs from the rows that a model was judged on: in its values, and in the columns read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat
from scipy.stats import chi2

from diwift_dist.config.section import Section
from diwift_dist.model import Model
from diwift_dist.pipeline.scoring import Summary, histogram
from diwift_dist.tables.rows import Cells

PROFILE = "profile.json"
_BINS = 10
_FALSE_ALARM_RATE = 0.01  # for a whole batch, however many columns it has


class DriftLimits(Section):
    max_psi: NonNegativeFloat = 0.2
    """A column's values have drifted above this population stability index."""
    max_read_change: NonNegativeFloat = 0.1
    """A column's use has drifted when the share of rows that read it moves by more than this."""


@dataclass(frozen=True)
class Profile:
    """Counts for each column that the model needs. A column's last bin holds its missing cells."""

    edges: dict[str, list[float]]
    counts: dict[str, NDArray[np.int64]]
    reads: dict[str, int]
    rows: int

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
        named = dict(zip(model.encoder.names, zip(cells.T, model.masks(cells).T, strict=True), strict=True))
        counts = {name: histogram(named[name][0], cuts) for name, cuts in edges.items()}
        return cls(edges, counts, {name: int(named[name][1].sum()) for name in edges}, len(cells))

    def to_json(self) -> dict[str, Any]:
        counts = {name: values.tolist() for name, values in self.counts.items()}
        return {"format_version": 1, "rows": self.rows, "edges": self.edges, "counts": counts, "reads": self.reads}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Profile":
        counts = {name: np.array(values) for name, values in saved["counts"].items()}
        return cls(saved["edges"], counts, saved["reads"], saved["rows"])


def drift(baseline: Profile, batch: Summary, limits: DriftLimits) -> list[dict[str, Any]]:
    """A record for each column, the most changed first. A flag needs a change both large and beyond chance."""
    level = _FALSE_ALARM_RATE / (2 * max(len(baseline.edges), 1))
    records = []
    for name in baseline.edges if batch.rows else ():
        counts = baseline.counts[name], batch.histograms[name]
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
                "input_drift": psi > limits.max_psi and _chance(*counts) < level,
                "read_drift": abs(now - before) > limits.max_read_change and _chance(*reads) < level,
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
