"""The routing tree as rules that a person can follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from diwift_dist.amounts import amount
from diwift_dist.disclosure import withheld
from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.tree import LevelSplit, ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.review.conditions import Levels, Range, condition_text, label, points_table, scorecard_names, side_of
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.rows import Cells
from diwift_dist.tasks import Regression

Scorecards = dict[str, dict[str, list[tuple[str, int]]]]
"""For each scorecard and each of its columns, the points that each range or set of values earns."""
Step = tuple[int, bool]
"""A node, and whether the route goes right there."""

_POINTS = Column("points", "number")


@dataclass(frozen=True)
class Route:
    """One leaf of the tree. Routes are numbered from 1, in the order of the nodes; a row meets all the conditions."""

    number: int
    conditions: list[str]
    columns: list[str]
    cost: float


def routes(model: Model) -> list[Route]:
    tree = tree_of(model)
    score_names = scorecard_names(tree)
    return [
        Route(
            number,
            _conditions(model, path, score_names),
            list(compress(model.encoder.names, tree.reads[leaf])),
            float(model.calls.route_costs[number - 1]),
        )
        for number, (leaf, path) in enumerate(paths(tree).items(), 1)
    ]


def tree_of(model: Model) -> Tree:
    if not isinstance(model.selector, Tree):
        raise InputError("This model's selector is a network, which has no rules; the default selector is a tree")
    return model.selector


def paths(tree: Tree) -> dict[int, list[Step]]:
    """The steps from the root to each leaf, in the order of the nodes."""
    found: dict[int, list[Step]] = {0: []}
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        above = found.pop(node)
        found |= {child: [*above, (node, bool(side))] for side, child in enumerate(tree.children[node].tolist())}
    return dict(sorted(found.items()))


def routes_taken(model: Model, cells: Cells) -> NDArray[np.int64]:
    """Each row's place in `routes`, or zero throughout where the selector is no tree."""
    tree = model.selector
    if not isinstance(tree, Tree):
        return np.zeros(len(cells), np.int64)
    return (np.cumsum(tree.is_leaf) - 1)[tree.leaves(cells)]


def rules_text(model: Model, rows: Sequence[int], scores: Sequence[float | None], rows_name: str) -> str:
    """`rows` and `scores` have an entry for each route, or are empty where nothing was measured."""
    blocks, hidden = [], withheld(rows)  # a model that 0.2.1 saved has a score for every route
    for route in routes(model):
        facts = [f"cost {amount(route.cost)}"]
        if rows:
            count, score = rows[route.number - 1], scores[route.number - 1]
            facts.insert(0, f"{count:,} of {sum(rows):,} {rows_name} ({count / max(sum(rows), 1):.1%})")
            if score is not None and not hidden[route.number - 1]:
                facts.append(f"MAE {amount(score)}" if isinstance(model.task, Regression) else f"accuracy {score:.1%}")
        tests = [f"  {'and ' if at else 'if  '} {text}" for at, text in enumerate(route.conditions)] or ["  always"]
        read = ", ".join(map(label, route.columns)) or "nothing"
        blocks.append("\n".join([f"Route {route.number}: {', '.join(facts)}", *tests, f"  read {read}"]))
    for name, points in scorecards(model).items():
        lines = [
            f"  {label(column)} {phrase}: {earned:+d}"
            for column, entries in points.items()
            for phrase, earned in entries
        ]
        blocks.append("\n".join([f"{name} is the sum of these points:", *lines]))
    return "\n\n".join(blocks)


def scorecards(model: Model) -> Scorecards:
    if not isinstance(model.selector, Tree):
        return {}
    splits = {name: model.selector.splits[node] for node, name in scorecard_names(model.selector).items()}
    columns = model.encoder.columns
    return {
        name: {columns[at].name: points_table(split, at, columns[at]) for at in split.columns}
        for name, split in splits.items()
        if isinstance(split, ScorecardSplit)
    }


def _conditions(model: Model, path: Sequence[Step], score_names: dict[int, str]) -> list[str]:
    """All the tests of one column, or of one score, become one condition."""
    tree, columns = tree_of(model), model.encoder.columns
    allowed: dict[int | str, Range | Levels] = {}
    subject: int | str
    for node, right in path:
        split = tree.splits[node]
        if isinstance(split, ThresholdSplit | LevelSplit):
            subject, side = split.column, side_of(split, columns[split.column], right)
        else:
            assert isinstance(split, ScorecardSplit)
            subject = score_names[node]
            side = Range(low=split.threshold, missing=False) if right else Range(high=split.threshold, missing=False)
        allowed[subject] = allowed[subject] & side if subject in allowed else side  # type: ignore[operator]
    return [
        condition_text(subject, values, _POINTS)
        if isinstance(subject, str)
        else condition_text(label(columns[subject].name), values, columns[subject])
        for subject, values in allowed.items()
    ]
