"""What a model does when some columns cannot be had.

A vendor that it would miss has a fallback: a selector and a predictor that were fitted without that vendor. Any other
column that is down is cut out of the routes. The predictor also trains on subsets of each route's cells, so it still
answers from what is left, and a calibration takes out the bias of that answer.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from diwift_dist.model.predictors import Blend
from diwift_dist.model.saved import ReviewRecord, Saved, by_kind
from diwift_dist.model.selectors import SELECTORS, Selector
from diwift_dist.model.tree import Tree
from diwift_dist.tables.rows import Masks


@dataclass(frozen=True)
class Calibration:
    """A scale and an intercept [outputs] for a predictor, for when these columns are cut out of its routes."""

    columns: list[int]
    scale: float
    intercept: list[float]


def calibrated(predictor: Blend, calibrations: Sequence[Calibration], down: Masks) -> Blend:
    """Under the first calibration whose columns are all down. They are listed from the greatest loss downwards."""
    if (one := next((one for one in calibrations if down[one.columns].all()), None)) is None:
        return predictor
    intercept = one.scale * predictor.intercept + np.array(one.intercept, np.float32)
    return Blend(predictor.heads, one.scale * predictor.weights, intercept)


@dataclass(frozen=True, eq=False)
class Fallback:
    """The parts of a model that was fitted without one group of the cost table, whose index is `group`.

    Its `review` holds no policy, since the model's own apply.
    """

    group: int
    selector: Selector
    predictor: Blend
    threshold: float | None
    review: ReviewRecord
    calibrations: tuple[Calibration, ...] = ()

    def to_saved(self) -> Saved:
        parts = {name: getattr(self, name).to_saved() for name in ("selector", "predictor", "review")}
        calibrations = list(map(asdict, self.calibrations))
        return {"group": self.group, "threshold": self.threshold, "calibrations": calibrations, **parts}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Fallback":
        selector, predictor = by_kind(SELECTORS, saved["selector"]), Blend.from_saved(saved["predictor"])
        review = ReviewRecord.from_saved(saved["review"])
        return cls(saved["group"], selector, predictor, saved["threshold"], review, _calibrations(saved))


@dataclass(frozen=True, eq=False)
class Fallbacks:
    """fitted: from the vendor that is missed most downwards. capped: whether every row's cost has a bound.
    calibrations: those of the model's own predictor.

    Under a cap, a fallback reads all that a row can have bought before its vendor failed. Cutting columns out keeps a
    row on a route that it was already paying for. So the cap holds if the first vendor to fail picks the fallback.
    """

    fitted: tuple[Fallback, ...] = ()
    capped: bool = False
    calibrations: tuple[Calibration, ...] = ()

    def choose(self, groups_down: Sequence[int | None]) -> Fallback | None:
        """From what is down, in the order of failing: each a whole group's index, or else None."""
        eligible = groups_down[:1] if self.capped else groups_down
        return next((one for one in self.fitted if one.group in eligible), None)

    def to_saved(self) -> Saved:
        fitted, calibrations = [one.to_saved() for one in self.fitted], list(map(asdict, self.calibrations))
        return {"fitted": fitted, "capped": self.capped, "calibrations": calibrations}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Fallbacks":
        return cls(tuple(map(Fallback.from_saved, saved["fitted"])), saved["capped"], _calibrations(saved))


def _calibrations(saved: Saved) -> tuple[Calibration, ...]:
    return tuple(Calibration(**one) for one in saved.get("calibrations", ()))


def with_measures(record: ReviewRecord, measured: ReviewRecord) -> ReviewRecord:
    """One record's policies, with what another measured of its own columns and routes."""
    names = ("plausible", "usual", "route_rows", "route_scores")
    return replace(record, **{name: getattr(measured, name) for name in names})


def cut_out(selector: Selector, down: Masks, route_rows: Sequence[int]) -> Tree:
    """The same routes without these columns. At a split that needs one, every row takes the side that most rows took.

    A selector that is no tree cannot route without all its inputs, so every row then reads all that is left.
    """
    if not isinstance(tree := selector, Tree):
        return Tree.leaf(selector.needed & ~down)
    sizes = tree.node_sizes(route_rows)

    def from_node(node: int) -> Tree:
        split, sides = tree.splits[node], tree.children[node]
        if split is None:
            return Tree.leaf(tree.reads[node] & ~down)
        if down[list(split.columns)].any():
            return from_node(sides[sizes[sides].argmax()])
        return Tree.branch(split, *map(from_node, sides))

    return from_node(0)
