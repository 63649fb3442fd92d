"""What a model does when some columns cannot be had.

The vendors that it calls most each have a fallback: a selector and a predictor that were fitted without that vendor.
Any other column that is down is cut out of the routes. The predictor also trains on subsets of each route's cells, so
it still answers from what is left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from diwift_dist.model.predictors import Blend
from diwift_dist.model.saved import ReviewRecord, Saved, by_kind
from diwift_dist.model.selectors import SELECTORS, Selector
from diwift_dist.model.tree import Tree
from diwift_dist.tables.rows import Masks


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

    def to_saved(self) -> Saved:
        parts = {name: getattr(self, name).to_saved() for name in ("selector", "predictor", "review")}
        return {"group": self.group, "threshold": self.threshold, **parts}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Fallback":
        selector, predictor = by_kind(SELECTORS, saved["selector"]), Blend.from_saved(saved["predictor"])
        return cls(saved["group"], selector, predictor, saved["threshold"], ReviewRecord.from_saved(saved["review"]))


@dataclass(frozen=True, eq=False)
class Fallbacks:
    """fitted: from the vendor that most rows call downwards. capped: whether every row's cost has a bound.

    Under a cap, a fallback reads all that a row can have bought before its vendor failed. Cutting columns out keeps a
    row on a route that it was already paying for. So the cap holds if the first vendor to fail picks the fallback.
    """

    fitted: tuple[Fallback, ...] = ()
    capped: bool = False

    def choose(self, groups_down: Sequence[int | None]) -> Fallback | None:
        """From what is down, in the order of failing: each a whole group's index, or else None."""
        eligible = groups_down[:1] if self.capped else groups_down
        return next((one for one in self.fitted if one.group in eligible), None)

    def to_saved(self) -> Saved:
        return {"fitted": [one.to_saved() for one in self.fitted], "capped": self.capped}

    @classmethod
    def from_saved(cls, saved: Saved) -> "Fallbacks":
        return cls(tuple(map(Fallback.from_saved, saved["fitted"])), saved["capped"])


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
