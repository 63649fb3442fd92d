"""Counts of what a model read and answered, which add up over blocks. Drift compares two sets of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.model import Model
from diwift_dist.model.tree import Tree
from diwift_dist.review.rules import routes_taken
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tasks import Classification

Edges = Mapping[str, Sequence[float]]


def histogram(cells: NDArray, edges: Sequence[float], weights: Float64s | None = None) -> NDArray:
    """Cells up to each edge, then those above the last, then the missing ones."""
    bins = np.where(np.isnan(cells), len(edges) + 1, np.searchsorted(edges, cells))
    return np.bincount(bins, weights, len(edges) + 2)


def scores_of(predictions: Float64s) -> Float64s:
    """[rows]: the number, or the probability of the second of two classes, or of the likeliest of several."""
    return predictions[:, -1] if predictions.shape[1] <= 2 else predictions.max(axis=1)


@dataclass(frozen=True)
class Histograms:
    """columns: by name, of the cells that were read.

    answers: "score", a histogram; "decision", by class; "route", by route; and "fees", their total and that of their
    squares. Each is there only if the model has such a thing.
    """

    columns: dict[str, NDArray] = field(default_factory=dict)
    answers: dict[str, NDArray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: Model,
        cells: Cells,
        predictions: Float64s,
        masks: Masks,
        edges: Edges,
        score_edges: Sequence[float],
        weights: Float64s | None = None,
    ) -> "Histograms":
        weights = np.ones(len(cells)) if weights is None else weights
        columns = {
            name: histogram(cells[masks[:, at], at], edges[name], weights[masks[:, at]])
            for at, name in enumerate(model.encoder.names)
            if name in edges
        }
        answers = {"score": histogram(scores_of(predictions), score_edges, weights)}
        if isinstance(model.task, Classification):
            answers["decision"] = np.bincount(model.decide(predictions, cells), weights, len(model.encoder.classes))
        if isinstance(model.selector, Tree) and (routes := int(model.selector.is_leaf.sum())) > 1:
            answers["route"] = np.bincount(routes_taken(model, cells), weights, routes)
        if model.costs is not None:
            fees = model.calls.cost(cells, masks)
            answers["fees"] = np.array([weights @ fees, weights @ fees**2])
        return cls(columns, answers)

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(_added(self.columns, other.columns), _added(self.answers, other.answers))


def _added(first: Mapping[str, NDArray], second: Mapping[str, NDArray]) -> dict[str, NDArray]:
    return {**first, **{name: first.get(name, 0) + counts for name, counts in second.items()}}
