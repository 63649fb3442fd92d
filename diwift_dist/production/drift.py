"""How far a batch differs from the rows that a model was judged on: in its values, and in the columns read."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field, NonNegativeFloat, ValidationError
from scipy.stats import chi2_contingency

from diwift_dist.config.section import Section
from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.predict.table import Summary, histogram
from diwift_dist.runs.registry import PROFILE
from diwift_dist.storage import Location
from diwift_dist.tables.encoder import ordinary
from diwift_dist.tables.rows import Cells

_BINS = 10
_FALSE_ALARM_RATE = 0.01  # for a whole batch, however many columns it has


class DriftLimits(Section):
    max_psi: NonNegativeFloat = 0.2
    """A column's values have drifted above this population stability index."""
    max_read_change: float = Field(default=0.1, ge=0, le=1)
    """A column's use has drifted when the share of rows that read it moves by more than this."""


class Profile(BaseModel):
    """A run's profile.json, for each column that the model needs.

    edges: the bins' upper edges, in the model's coding. counts: rows in each bin, then above the last, then missing.
    reads: rows for which the column is read.
    """

    format_version: int = 1
    rows: int
    edges: dict[str, list[float]]
    counts: dict[str, list[int]]
    reads: dict[str, int]

    @classmethod
    def of(cls, model: Model, cells: Cells) -> "Profile":
        profile, needed = cls(rows=len(cells), edges={}, counts={}, reads={}), set(model.needed_columns)
        for column, values, read in zip(model.encoder.columns, cells.T, model.masks(cells).T, strict=True):
            if column.name not in needed:
                continue
            known = values[~np.isnan(ordinary(values))]
            if column.categorical:  # unseen, each of the commonest levels, and the rest
                edges = np.arange(min(len(column.levels), 2 * _BINS)) + 0.5
            else:
                quantiles = np.quantile(known, np.arange(1, _BINS) / _BINS, method="lower") if len(known) else []
                edges = np.union1d(quantiles, column.special_cells)
            profile.edges[column.name], profile.reads[column.name] = edges.tolist(), int(read.sum())
            profile.counts[column.name] = histogram(values, edges.tolist()).tolist()
        return profile

    @classmethod
    def read(cls, run: Location) -> "Profile":
        try:
            return cls.model_validate_json((run / PROFILE).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise InputError(f"{run / PROFILE} is missing or damaged; retrain, or roll back to another run") from None

    def write(self, run: Location) -> None:
        (run / PROFILE).write_json(self.model_dump(mode="json"))

    @property
    def significance(self) -> float:
        """The level for each of a batch's tests."""
        return _FALSE_ALARM_RATE / (2 * max(len(self.edges), 1))


@dataclass(frozen=True)
class ColumnDrift:
    """Shares are of rows, in the profile and in the batch. A flag needs a change both large and beyond chance."""

    column: str
    psi: float
    missing_before: float
    missing_now: float
    read_before: float
    read_now: float
    input_drift: bool
    read_drift: bool

    @property
    def drifted(self) -> bool:
        return self.input_drift or self.read_drift


def drift(profile: Profile, batch: Summary, limits: DriftLimits) -> list[ColumnDrift]:
    """For each column, the most changed first."""
    found = []
    for name in profile.edges if batch.rows else ():
        counts = profile.counts[name], batch.histograms[name]
        reads = [[side.reads[name], side.rows - side.reads[name]] for side in (profile, batch)]
        before, now = profile.reads[name] / profile.rows, batch.reads[name] / batch.rows
        psi = population_stability_index(*counts)
        found.append(
            ColumnDrift(
                column=name,
                psi=psi,
                missing_before=counts[0][-1] / profile.rows,
                missing_now=int(counts[1][-1]) / batch.rows,
                read_before=before,
                read_now=now,
                input_drift=psi > limits.max_psi and _p_value(*counts) < profile.significance,
                read_drift=abs(now - before) > limits.max_read_change and _p_value(*reads) < profile.significance,
            )
        )
    return sorted(found, key=lambda column: (not column.drifted, -column.psi))


def changed_columns(profile: Profile, model: Model, cells: Cells, max_psi: float) -> dict[str, float]:
    """The population stability index of each column that is above the limit, for cells in `model`'s coding."""
    named = dict(zip(model.encoder.names, cells.T, strict=True))
    batch = Summary(len(cells), histograms={name: histogram(named[name], cuts) for name, cuts in profile.edges.items()})
    return {
        found.column: found.psi for found in drift(profile, batch, DriftLimits(max_psi=max_psi)) if found.input_drift
    }


def population_stability_index(before: ArrayLike, now: ArrayLike) -> float:
    """sum (q - p) log(q / p) over the bins in use. Half a row is added to each, so that an empty one stays finite."""
    p, q = ((counts + 0.5) / (counts + 0.5).sum() for counts in _used_bins(before, now))
    return float(((q - p) * np.log(q / p)).sum())


def _p_value(before: ArrayLike, now: ArrayLike) -> float:
    """Of Pearson's test that both sets of counts come from one distribution."""
    return float(chi2_contingency(_used_bins(before, now), correction=False).pvalue)


def _used_bins(before: ArrayLike, now: ArrayLike) -> np.ndarray:
    counts = np.array([before, now])
    return counts[:, counts.any(axis=0)]
