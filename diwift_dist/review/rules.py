"""The routing tree as rules that a person can follow, in the table's own units and category names."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, groupby

import numpy as np
from numpy.typing import NDArray

from diwift_dist.amounts import amount
from diwift_dist.disclosure import withheld
from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.tree import LevelSplit, ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.tables.encoder import LARGEST_CELL, Column
from diwift_dist.tables.kinds.number import listed
from diwift_dist.tables.rows import Cells

_OR_MISSING = "is missing, or"  # it comes first, where no "not" or "none of" can seem to cover it
NO_THRESHOLD = 1e30
"""A threshold this far out only tells missing cells from the rest."""


@dataclass(frozen=True)
class Range:
    """The cells of a number or date above `low` and up to `high`, both standardised, and perhaps the missing ones."""

    low: float = -np.inf
    high: float = np.inf
    missing: bool = True

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high), self.missing and other.missing)

    def phrase(self, column: Column) -> str:
        """Such as "> 30 and <= 45", or "is missing, or is > 30"."""
        return self._with_special(column) if column.special_values else self._in_order(column)

    def _with_special(self, column: Column) -> str:
        """Such as "is -9, or is <= 30 (but not -8)". It names a code that is left out if the bounds would admit it."""
        inside = (self.low < column.special_cells) & (column.special_cells <= self.high)
        codes = np.array(column.special_values)
        options = ["is missing"] * self.missing
        if inside.any():
            options.append(f"is {'one of ' if inside.sum() > 1 else ''}{listed(codes[inside])}")
        if max(self.low, -LARGEST_CELL) < self.high:
            bounds = Range(self.low if self.low >= -LARGEST_CELL else -np.inf, self.high, missing=False)
            text, as_numbers = bounds._in_order(column), column.standardised(codes).astype(np.float32)
            if (left_out := ~inside & (bounds.low < as_numbers) & (as_numbers <= bounds.high)).any():
                text += f" (but not {listed(codes[left_out])})"
            elif np.isinf([bounds.low, bounds.high]).all():
                return "is anything" if self.missing else text
            text = text.replace("is not missing", "is any number")
            options.append(f"is {text.removeprefix('is ')}" if options else text)
        return ", or ".join(options) or "is impossible"

    def _in_order(self, column: Column) -> str:
        if self.low >= self.high:
            return "is missing" if self.missing else "is impossible"
        above, up_to = ("is after", "on or before") if column.temporal else (">", "<=")
        if column.scored:
            above, up_to = "is scored >", "scored <="
        bounds = [
            f"{relation} {boundary_text(column, bound)}"
            for relation, bound in ((above, self.low), (up_to, self.high))
            if np.isfinite(bound)
        ]
        if not bounds:
            return "is anything" if self.missing else "is not missing"
        text = " and ".join(bounds)
        if self.missing:
            return f"{_OR_MISSING} is {text.removeprefix('is ')}"
        return f"is {text}" if text.startswith(("on", "scored")) else text


@dataclass(frozen=True)
class Levels:
    """The cells of a category with one of these codes, and perhaps the missing ones. Code 0 is any unlisted value."""

    codes: frozenset[int]
    missing: bool = True

    def __and__(self, other: "Levels") -> "Levels":
        return replace(self, codes=self.codes & other.codes, missing=self.missing and other.missing)

    def phrase(self, column: Column) -> str:
        """Such as 'is one of "a", "b"'. A set that holds unseen values is given by what it leaves out."""
        if not self.codes:
            return "is missing" if self.missing else "is impossible"
        negated = 0 in self.codes
        names = [quoted(level) for code, level in enumerate(column.levels, 1) if (code in self.codes) != negated]
        if not names:
            return "is anything" if self.missing else "is not missing"
        if len(names) == 1:
            text = f"is not {names[0]}" if negated else f"is {names[0]}"
        else:
            text = f"is {'none' if negated else 'one'} of {', '.join(names)}"
        if self.missing:
            return f"{_OR_MISSING} {text}"
        return f"is present and {text}" if negated else text


def condition_text(subject: str, values: Range | Levels, column: Column) -> str:
    """One with an "or" is in brackets, so that it reads one way beside the conditions that "and" joins to it."""
    phrase = values.phrase(column)
    return f"({subject} {phrase})" if ", or is " in phrase else f"{subject} {phrase}"


def side_of(split: ThresholdSplit | LevelSplit, column: Column, right: bool) -> Range | Levels:
    """The cells that go right, or left."""
    missing = split.missing_right == right
    if isinstance(split, LevelSplit):
        levels = frozenset(split.levels)
        return Levels(frozenset(code for code in range(len(column.levels) + 1) if (code in levels) == right), missing)
    bound = split.threshold if abs(split.threshold) < NO_THRESHOLD else np.copysign(np.inf, split.threshold)
    return Range(low=bound, missing=missing) if right else Range(high=bound, missing=missing)


def boundary_text(column: Column, threshold: float) -> str:
    """The shortest number or date whose cell is this very threshold, so that the text and the model split alike."""
    cell = np.float32(threshold)
    value = float(column.values(np.array([cell]))[0])
    return column.value_text(next((each for each in column.roundings(value) if column.cell_of(each) == cell), value))


def quoted(text: str) -> str:
    """On one line, whatever it holds."""
    return json.dumps(text, ensure_ascii=False)


def label(name: str) -> str:
    """A column's name, in quotes if it could otherwise be taken for part of a rule."""
    return name if re.fullmatch(r"(?!(and|or|not|nothing)$)[\w.\-/%][\w.\-/%()]*", name) else quoted(name)


def scorecard_names(tree: Tree) -> dict[int, str]:
    """For each node that splits on a scorecard. Nodes that add up the same points share a name."""
    numbers: dict[object, int] = {}
    return {
        node: f"Score {numbers.setdefault((split.conditions, split.points), len(numbers) + 1)}"
        for node, split in enumerate(tree.splits)
        if isinstance(split, ScorecardSplit)
    }


def points_earned(split: ScorecardSplit, at: int, values: Cells) -> NDArray[np.int64]:
    """What each of some cells of one column adds to the score."""
    cells = np.broadcast_to(values[:, None], (len(values), at + 1))
    earned = np.zeros(len(values), np.int64)
    for condition, points in zip(split.conditions, split.points, strict=True):
        if condition.column == at:
            earned += points * condition.goes_right(cells)
    return earned


def telling_cells(split: ScorecardSplit, at: int, column: Column) -> Cells:
    """A cell for each category or for each range between thresholds, ascending, and then a missing one."""
    if column.categorical:
        return np.array([*range(len(column.levels) + 1), np.nan], np.float32)
    thresholds = {one.threshold for one in split.conditions if one.column == at and isinstance(one, ThresholdSplit)}
    return np.array(
        [*sorted(each for each in thresholds if abs(each) < NO_THRESHOLD), NO_THRESHOLD, np.nan], np.float32
    )


def points_table(split: ScorecardSplit, at: int, column: Column) -> list[tuple[str, int]]:
    """Disjoint ranges or sets of one column's values, with their points. Those that earn none are left out."""
    cells = telling_cells(split, at, column)
    *earned, when_missing = points_earned(split, at, cells).tolist()
    entries: list[tuple[Range | Levels, int]] = []
    if column.categorical:
        for points in sorted(set(earned)):
            entries.append((Levels(frozenset(np.flatnonzero(np.equal(earned, points)).tolist()), False), points))
    else:
        low, highs = -np.inf, [*cells[:-2].tolist(), np.inf]
        for points, alike in groupby(zip(earned, highs, strict=True), key=lambda pair: pair[0]):
            *_, (_, high) = alike
            entries.append((Range(low, high, False), points))
            low = high
    phrases = [(values.phrase(column), points) for values, points in entries]
    return [(phrase, points) for phrase, points in (*phrases, ("is missing", when_missing)) if points]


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
                facts.append(model.task.route_score_text(score))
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
