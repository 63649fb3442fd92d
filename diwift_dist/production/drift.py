"""How far a batch differs from the rows that a model was judged on: in the cells read, and in what it made of them.

A cell that is not read plays no part, so a log, in which it is empty, compares as the whole rows would.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import sqrt
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, Field, NonNegativeFloat, ValidationError
from scipy.special import ndtr
from scipy.stats import chi2_contingency

from diwift_dist.arrays import Float64s
from diwift_dist.config.section import Section
from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.model import Model
from diwift_dist.predict.histograms import Histograms, histogram, scores_of
from diwift_dist.predict.table import Summary
from diwift_dist.production.table_sample import table_of
from diwift_dist.runs.registry import PROFILE
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset, uniform_rows
from diwift_dist.tables.encoder import ordinary
from diwift_dist.tables.rows import Cells, is_unfetched
from diwift_dist.tables.scorable import scorable

_BINS = 10
_FALSE_ALARM_RATE = 0.01  # for a whole batch, however many columns it has
_PROFILED_CELLS = 20_000_000
_RATE_FACTOR = 2.0  # a rare decision's rate has drifted when it moves by this factor, however few points that is


class DriftLimits(Section):
    max_psi: NonNegativeFloat = 0.2
    """A column's read cells, the score or the routes have drifted above this population stability index."""
    max_read_change: float = Field(default=0.1, ge=0, le=1)
    """A column's use has drifted when the share of rows that read it moves by more than this."""
    max_rate_change: float = Field(default=0.05, ge=0, le=1)
    """The decisions have drifted when the share of one moves by more than this, or doubles or halves."""
    max_fee_change: NonNegativeFloat = 0.1
    """The fees have drifted when their mean moves by more than this share of what it was."""


class Profile(BaseModel):
    """A run's profile.json. Where rows have unequal weights, counts are those of an even sample that tells as much.

    edges: for each column that the model needs, its bins' upper edges, in the model's coding.
    counts: its read cells in each bin, then above the last, then missing. In format 1 they are all its cells.
    reads: rows for which the column is read. score_edges, answers: as in `Histograms`; format 1 has neither.
    """

    format_version: int = 2
    rows: int
    edges: dict[str, list[float]]
    counts: dict[str, list[int]]
    reads: dict[str, int]
    score_edges: list[float] = []
    answers: dict[str, list[float]] = {}

    @classmethod
    def of(cls, model: Model, cells: Cells, weights: Float64s | None = None) -> "Profile":
        weights = np.ones(len(cells)) if weights is None else weights / weights.min()
        predictions, masks = model.predict_with_mask(cells)
        edges, needed = {}, set(model.needed_columns)
        for column, values, read in zip(model.encoder.columns, cells.T, masks.T, strict=True):
            if column.name in needed and column.categorical:  # unseen, each of the commonest levels, and the rest
                edges[column.name] = (np.arange(min(len(column.levels), 2 * _BINS)) + 0.5).tolist()
            elif column.name in needed:
                edges[column.name] = np.union1d(_deciles(ordinary(values[read])), column.special_cells).tolist()
        score_edges = _deciles(scores_of(predictions)).tolist()
        totals, squares = (
            Histograms.of(model, cells, predictions, masks, edges, score_edges, each) for each in (weights, weights**2)
        )
        rows = round(weights.sum() / _design_effect(totals.answers["score"], squares.answers["score"]))
        counts = {name: _as_even(total, squares.columns[name]) for name, total in totals.columns.items()}
        answers = {name: _as_even(total, squares.answers[name]) for name, total in totals.answers.items()}
        if "fees" in answers:
            answers["fees"] = totals.answers["fees"] * rows / weights.sum()
        return cls(
            rows=rows,
            edges=edges,
            counts={name: each.tolist() for name, each in counts.items()},
            reads={name: round(rows * total.sum() / weights.sum()) for name, total in totals.columns.items()},
            score_edges=score_edges,
            answers={name: each.tolist() for name, each in answers.items()},
        )

    @classmethod
    def of_table(cls, model: Model, data: Dataset) -> "Profile":
        """From its test rows. Each counts once, whatever its weight, as each row of a batch does."""
        assert data.test is not None  # splits by id and by time always have one
        rows = uniform_rows(data.test, _PROFILED_CELLS // len(data.encoder.names), seed=0)
        kept = scorable(replace(rows, weights=np.ones_like(rows.weights)), model.masks(rows.cells))
        return cls.of(model, kept.cells, kept.weights.astype(np.float64)) if len(kept) else cls.of(model, rows.cells)

    @classmethod
    def read(cls, run: Location, model: Model | None = None) -> "Profile":
        """Given the run's model, one of format 1 is made anew if the run has kept its table."""
        try:
            profile = cls.model_validate_json((run / PROFILE).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise InputError(f"{run / PROFILE} is missing or damaged; retrain, or roll back to another run") from None
        if profile.format_version == 1 and model is not None:
            with suppress(DiwiftError):
                return cls.of_table(model, table_of(run))
        return profile

    def write(self, run: Location) -> None:
        (run / PROFILE).write_json(self.model_dump(mode="json"))

    @property
    def significance(self) -> float:
        """The level for each of a batch's tests."""
        return _FALSE_ALARM_RATE / max(2 * len(self.edges) + len(self.answers), 1)


def _deciles(values: NDArray) -> NDArray:
    known = values[~np.isnan(values)]
    return np.unique(np.quantile(known, np.arange(1, _BINS) / _BINS, method="lower")) if len(known) else known


def _design_effect(totals: Float64s, squares: Float64s) -> float:
    """By how much unequal weights raise a count's variance, in the bin where they do so most."""
    return float((squares / totals.clip(min=1e-300)).max(initial=1.0))


def _as_even(totals: Float64s, squares: Float64s) -> NDArray:
    return np.rint(totals / _design_effect(totals, squares)).astype(np.int64)


@dataclass(frozen=True)
class ColumnDrift:
    """`read_` shares are of rows, and `missing_` ones of the cells read, in the profile and in the batch.

    A flag needs a change both large and beyond chance. psi is None where the two sides' cells cannot be compared.
    """

    column: str
    psi: float | None
    missing_before: float | None
    missing_now: float | None
    read_before: float
    read_now: float
    input_drift: bool
    read_drift: bool

    @property
    def drifted(self) -> bool:
        return self.input_drift or self.read_drift


@dataclass(frozen=True)
class AnswerDrift:
    """The score and the routes have a `psi`. `before` and `now` are the mean fee, or the share of the class `of`."""

    name: Literal["score", "decision", "route", "fees"]
    drifted: bool
    psi: float | None = None
    before: float | None = None
    now: float | None = None
    of: str | None = None


def drift(profile: Profile, batch: Summary, limits: DriftLimits) -> list[ColumnDrift]:
    """For each column, the most changed first."""
    found = []
    for name in profile.edges if batch.rows else ():
        counts = np.array(profile.counts[name]), batch.histograms.columns[name]
        reads = [[side.reads[name], side.rows - side.reads[name]] for side in (profile, batch)]
        before, now = profile.reads[name] / profile.rows, batch.reads[name] / batch.rows
        comparable = all(map(np.any, counts)) and (profile.format_version > 1 or before == 1)
        psi = population_stability_index(*counts) if comparable else None
        missing_before, missing_now = (float(each[-1] / each.sum()) if comparable else None for each in counts)
        found.append(
            ColumnDrift(
                column=name,
                psi=psi,
                missing_before=missing_before,
                missing_now=missing_now,
                read_before=before,
                read_now=now,
                input_drift=psi is not None and psi > limits.max_psi and _p_value(*counts) < profile.significance,
                read_drift=abs(now - before) > limits.max_read_change and _p_value(*reads) < profile.significance,
            )
        )
    return sorted(found, key=lambda column: (not column.drifted, -(column.psi or 0)))


def answer_drift(profile: Profile, model: Model, batch: Summary, limits: DriftLimits) -> list[AnswerDrift]:
    """Of the score, the routes, the decisions and the fees, as far as the model and its profile have them."""
    if not batch.rows:
        return []
    found, level = [], profile.significance
    pairs = {name: (np.array(counts), batch.histograms.answers[name]) for name, counts in profile.answers.items()}
    for name in ("score", "route"):
        if name in pairs:
            psi = population_stability_index(*pairs[name])
            found.append(AnswerDrift(name, psi > limits.max_psi and _p_value(*pairs[name]) < level, psi))
    if "decision" in pairs:
        before, now = (counts / counts.sum() for counts in pairs["decision"])
        large = np.abs(now - before) > limits.max_rate_change
        large |= np.maximum(now, before) > _RATE_FACTOR * np.minimum(now, before)
        at = model.review.positive if len(now) == 2 else int(np.abs(now - before).argmax())
        drifted = bool(large.any()) and _p_value(*pairs["decision"]) < level
        label = str(model.encoder.classes.tolist()[at])
        found.append(AnswerDrift("decision", drifted, None, float(before[at]), float(now[at]), label))
    if "fees" in pairs:
        (before, before_square), (now, now_square) = pairs["fees"][0] / profile.rows, pairs["fees"][1] / batch.rows
        variance = max(before_square - before**2, now_square - now**2, 1e-12 * before_square, 1e-300)
        errors = abs(now - before) / sqrt(variance * (1 / profile.rows + 1 / batch.rows))
        drifted = abs(now - before) > limits.max_fee_change * before and 2 * ndtr(-errors) < level
        found.append(AnswerDrift("fees", bool(drifted), None, float(before), float(now)))
    return found


def changed_columns(profile: Profile, model: Model, cells: Cells, max_psi: float) -> dict[str, float]:
    """The population stability index of each column that is above the limit, for cells in `model`'s coding."""
    found = {}
    for name, values, read in zip(model.encoder.names, cells.T, model.masks(cells).T, strict=True):
        values = values[read] if profile.format_version > 1 else values
        if name in profile.edges and len(values) and any(profile.counts[name]) and not is_unfetched(values).any():
            counts = profile.counts[name], histogram(values, profile.edges[name])
            if (psi := population_stability_index(*counts)) > max_psi and _p_value(*counts) < profile.significance:
                found[name] = psi
    return found


def population_stability_index(before: ArrayLike, now: ArrayLike) -> float:
    """sum (q - p) log(q / p) over the bins in use. Half a row is added to each, so that an empty one stays finite."""
    p, q = ((counts + 0.5) / (counts + 0.5).sum() for counts in _used_bins(before, now))
    return float(((q - p) * np.log(q / p)).sum())


def _p_value(before: ArrayLike, now: ArrayLike) -> float:
    """That both sets of counts come from one distribution. Pearson's test and the G-test must agree, since in sparse
    bins each raises false alarms where the other does not."""
    counts = _used_bins(before, now)
    return max(float(chi2_contingency(counts, False, test).pvalue) for test in ("pearson", "log-likelihood"))


def _used_bins(before: ArrayLike, now: ArrayLike) -> np.ndarray:
    counts = np.array([before, now])
    return counts[:, counts.any(axis=0)]
